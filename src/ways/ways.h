#pragma once

#include <array>

#include "base/report/output.h"
#include "scaling/priced_run.h"
#include "serving/deployment.h"

// `caravan ways`: what each way to a model for one task costs, once and for every request.
namespace caravan::ways {

enum class Kind { Retrieval, Tuning, Smaller, Distilling, Pretraining };
constexpr auto names(Kind /*tag*/) {
  return std::to_array<std::string_view>({"retrieval", "tuning", "smaller", "distilling", "pretraining"});
}

struct Way {
  Kind kind{};
  /// The one that is served.
  std::string model;
  std::int64_t prompt_tokens = 0;
  /// Why it is not possible; empty if it is.
  std::string obstacle;
  std::int64_t trained_tokens = 0;
  int training_gpus = 0;
  Seconds training_time;
  double training_usd = 0;
  serving::Deployment deployment;
  double request_usd = 0;

  double usd_for(double requests) const { return training_usd + requests * request_usd; }
};

/// One way is the cheapest from so many requests on, until the next.
struct Stretch {
  Kind kind{};
  double from_requests = 0;
};

struct Ways {
  std::string accelerator;
  std::int64_t requests = 0;
  /// Cheapest first, for that many requests; and those that are not possible.
  std::vector<Way> possible;
  std::vector<Way> rejected;
  std::vector<Stretch> cheapest;
  std::vector<std::string> assumed;
};

struct WaysRequest {
  std::string model;
  std::optional<std::string> smaller;
  std::string cluster;
  int context = 2048;
  std::optional<int> output_tokens;
  std::optional<Seconds> per_token = Seconds(0.05);
  std::int64_t requests = 100'000'000;
  std::vector<Kind> only;
  int retrieved_tokens = 4096;
  std::int64_t tuning_tokens = 100'000'000;
  std::int64_t distilling_tokens = 10'000'000'000;
  std::optional<std::int64_t> pretraining_tokens;
  goodput::TariffRequest tariff;
  Output output;
};
void list_settings(Settings& settings, WaysRequest& request);
Ways run_ways(const WaysRequest& request);

void list_columns(Columns<Ways>& columns);
void compose(Document& document, const Ways& ways);
std::string to_csv(const Ways& ways);

inline ExitCode exit_code(const Ways& ways) { return ways.possible.empty() ? ExitCode::NothingFits : ExitCode::Done; }

}  // namespace caravan::ways
