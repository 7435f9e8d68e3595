#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "importers/evidence/benchmarks.h"

namespace caravan::importers {

using cluster::CollectiveCurve;

std::vector<Format> cluster_formats() {
  return {nccl_json_format(), nccl_tests_format(), osu_format(),
          fio_format(),       gpu_matrix_format(), slurm_topology_format()};
}

Words untagged_words(std::string_view line) {
  Words words;
  words.reserve(16);
  const auto blank = [](char c) { return c == ' ' || c == '\t'; };
  for (const char* at = line.begin(); (at = std::find_if_not(at, line.end(), blank)) != line.end();) {
    std::string_view word(at, std::find_if(at, line.end(), blank));
    at = word.end();
    if (const std::size_t end = word.find(">:"); end != std::string_view::npos && word.find("<std") < end) {
      const std::size_t start = word.find('[');
      if (start > 0 && start < end) words.push_back(word.substr(0, start));
      word.remove_prefix(end + 2);
    }
    if (!word.empty()) words.push_back(word);
  }
  return words;
}

std::string_view word_after(const Words& words, std::string_view key) {
  const auto at = std::ranges::find_if(words, [&](std::string_view word) {
    return word == key || (word.ends_with(':') && word.substr(0, word.size() - 1) == key);
  });
  return words.end() - at > 1 ? at[1] : std::string_view();
}

std::optional<double> as_number(std::string_view word) {
  if (contains(word, ",")) {
    const auto number = importers::logs::take_number(word);
    return word.empty() ? number : std::nullopt;
  }
  double value = 0;
  const auto [end, error] = std::from_chars(word.begin(), word.end(), value);
  if (error != std::errc() || end != word.end() || !std::isfinite(value)) return {};
  return value;
}

bool reports_crash(std::string_view line) {
  // In order: nccl-tests and rccl-tests, NCCL, Open MPI, MPICH and Intel MPI, UCX, the loader and the shell.
  constexpr auto kPhrases = std::to_array<std::string_view>({"Test NCCL failure",
                                                             "Test CUDA failure",
                                                             "Test HIP failure",
                                                             "Test failure ",
                                                             "Test timeout (",
                                                             "Invalid number of GPUs",
                                                             "NET/IB : Got completion",
                                                             "NET/IB: Got completion",
                                                             "has lost communication with",
                                                             "exited on signal",
                                                             "exited with non-zero status",
                                                             "non-zero exit code",
                                                             "MPI_ABORT was invoked",
                                                             "Process received signal",
                                                             "BAD TERMINATION",
                                                             "Caught signal",
                                                             "error while loading shared libraries",
                                                             "Segmentation fault",
                                                             " Killed  ",
                                                             "(core dumped)"});
  return std::ranges::any_of(kPhrases, [&](std::string_view phrase) { return contains(line, phrase); }) ||
         contains(importers::logs::after(line, "srun: error: "), ": task");
}

void add_breakdown(Layer layer, std::string name, std::string detail, const LineReader& lines, Evidence& evidence) {
  add_verdict({.layer = layer,
               .name = std::move(name),
               .status = Status::Fail,
               .detail = std::move(detail),
               .qualifier = lines.name()},
              lines, evidence);
}

void Sweep::add(const CollectiveCurve::Point& point) {
  if (point.size < Bytes(1) || point.time < Seconds(1e-12) || point.bus < Bandwidth(0)) return;
  CollectiveCurve::Point& kept =
      points_.try_emplace(static_cast<int>(std::lround(64 * std::log2(point.size.value()))), point).first->second;
  const bool faster = point.bus > kept.bus || (point.bus == kept.bus && point.time < kept.time);
  if (faster == (keep_ == Keep::Fastest)) kept = point;
}

std::vector<CollectiveCurve::Point> Sweep::points() const {
  std::vector<CollectiveCurve::Point> points;
  points.reserve(points_.size());
  for (const auto& entry : points_) points.push_back(entry.second);
  return points;
}

void add_split_job(Evidence::SplitJob job, Evidence& evidence) {
  if (evidence.split_jobs.empty() || evidence.split_jobs.back() != job) evidence.split_jobs.push_back(std::move(job));
}

void add_curve(CollectiveCurve curve, std::vector<CollectiveCurve>& curves, const LineReader& lines,
               Evidence& evidence) {
  constexpr std::size_t kKeptApart = 1000;
  const auto same = std::find_if(curves.rbegin(), curves.rend(), [&](const CollectiveCurve& other) {
    return other.ranks == curve.ranks && other.nodes == curve.nodes && other.name == curve.name &&
           other.source == curve.source;
  });
  if (curves.size() < kKeptApart || same == curves.rend()) {
    if (curves.size() >= 10 * kKeptApart)
      throw InputError("{}: at most {} different tests can be read at once", lines.where(), 10 * kKeptApart);
    curves.push_back(std::move(curve));
    return;
  }
  add_warning(fmt::format("{}: past {} tests, repeats of one count as a single test, at their fastest", lines.name(),
                          kKeptApart),
              evidence);
  Sweep sweep;
  for (const auto& point : same->points) sweep.add(point);
  for (const auto& point : curve.points) sweep.add(point);
  same->points = sweep.points();
  same->wrong_values = std::max(same->wrong_values, curve.wrong_values);
}

}  // namespace caravan::importers
