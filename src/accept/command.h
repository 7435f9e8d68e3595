#pragma once

#include <optional>
#include <string>
#include <vector>

#include "accept/report.h"
#include "accept/spec.h"
#include "base/report/output.h"
#include "plan/problem_request.h"
#include "run/ranks_request.h"

// `caravan accept`, but for the measurements of a live run, which are in runtime/accept/.
namespace caravan::accept {

/// One flipped bit on one rank, which a live run must find.
struct InjectedFault {
  enum class Part { Gemm, Memory };

  static constexpr std::string_view kTypeName = "InjectedFault";
  static InjectedFault parse(std::string_view text, std::string_view what);
  std::string text() const;

  bool operator==(const InjectedFault&) const = default;

  Part part = Part::Gemm;
  std::int64_t rank = 0;
};
constexpr auto names(InjectedFault::Part /*tag*/) { return std::to_array<std::string_view>({"gemm", "memory"}); }

struct LiveSettings : run::RankSettings {
  std::optional<std::string> storage;
  /// For each rank.
  std::optional<Bytes> memory_test;
  std::optional<Seconds> burn_in;
  bool drill = false;
  std::vector<InjectedFault> inject;
};
void list_settings(Settings& settings, LiveSettings& live);

struct Request {
  std::optional<std::string> cluster;
  std::optional<std::string> spec;
  std::vector<std::string> evidence;
  std::optional<std::string> baseline;
  Partial<LiveSettings> live;
  /// The job whose slowdown is predicted. It runs on the cluster above.
  plan::ProblemRequest job;
  std::optional<std::string> saved_plan;
  std::optional<std::string> result_file;
  std::optional<std::string> junit_file;
  Output output;
  std::vector<std::string> command_line;

  bool is_live() const { return evidence.empty(); }
};
void list_settings(Settings& settings, Request& request);

/// What a cluster is held against.
struct Criteria {
  std::optional<cluster::Cluster> cluster;
  Spec spec;
  std::optional<std::vector<Check>> baseline;
};
/// It also refuses a bad job, before any work is done.
Criteria load_criteria(const Request& request);

/// Applies the spec and the baseline, and predicts how much the faults slow the job.
Acceptance finish(Acceptance acceptance, const Request& request, const Criteria& criteria);
/// Writes the result and the JUnit report, where they are wanted.
void save(const Acceptance& acceptance, const Request& request);

/// For a request that is not live.
Acceptance run_accept(const Request& request);

}  // namespace caravan::accept
