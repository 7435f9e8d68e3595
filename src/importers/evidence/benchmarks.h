#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <vector>

#include "importers/evidence/format.h"

// The readers of benchmarks and topologies, and what they share.
namespace caravan::importers {

Format nccl_tests_format();
Format nccl_json_format();
Format osu_format();
Format fio_format();
Format gpu_matrix_format();
Format slurm_topology_format();

using Words = std::vector<std::string_view>;

/// The words of a line, without the tags that Open MPI puts before each piece of output: "[1,0]<stdout>:".
Words untagged_words(std::string_view line);

/// The word after `key`, or after `key` and a colon; empty if there is none.
std::string_view word_after(const Words& words, std::string_view key);

/// Nothing unless the whole word is a finite number, which may have a decimal comma or thousands commas.
std::optional<double> as_number(std::string_view word);

/// Whether nccl-tests, a launcher or the shell says in this line that a program died.
bool reports_crash(std::string_view line);

/// A benchmark that did not run to its end fails, under the name of the check that it would have given.
void add_breakdown(Layer layer, std::string name, std::string detail, const LineReader& lines, Evidence& evidence);

/// One run at each size. Sizes within about 1% count as one, which bounds the memory that a sweep takes.
class Sweep {
 public:
  enum class Keep { Fastest, Slowest };
  Sweep() = default;
  explicit Sweep(Keep keep) : keep_(keep) {}

  void add(const cluster::CollectiveCurve::Point& point);
  bool empty() const { return points_.empty(); }
  /// By size.
  std::vector<cluster::CollectiveCurve::Point> points() const;

 private:
  Keep keep_ = Keep::Fastest;
  std::map<int, cluster::CollectiveCurve::Point> points_;
};

/// A repeat of the last is not kept.
void add_split_job(Evidence::SplitJob job, Evidence& evidence);

/// Past a thousand curves, a repeated test is folded into its last run, so that a log of any length fits in memory.
void add_curve(cluster::CollectiveCurve curve, std::vector<cluster::CollectiveCurve>& curves, const LineReader& lines,
               Evidence& evidence);

}  // namespace caravan::importers
