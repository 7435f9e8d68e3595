#pragma once

#include <algorithm>
#include <vector>

#include "runtime/probe/survey.h"
#include "runtime/train/backend.h"

// The parts of a survey, and what they share.
namespace caravan::probe {

using Index = std::int64_t;

struct SurveyContext {
  SurveyContext(train::Backend& backend, const SurveyOptions& options);

  bool on_cpu() const { return backend.computes_on_cpu(); }
  at::Tensor filled(at::IntArrayRef shape) const;
  /// Returns when the device has done all that it was given.
  void finish() const;
  /// The values in the largest buffer.
  Index most_values() const { return 8 * side * side; }

  train::Backend& backend;
  const SurveyOptions& options;
  comm::Group world;
  Index side;
  std::vector<std::string> hosts;
  /// The ranks of each host.
  std::vector<std::vector<int>> nodes;
};

/// Of an even number of values, the higher middle one.
template <typename T>
T median(std::vector<T> values) {
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

std::vector<cluster::Survey::Pair> measure_pairs(const SurveyContext& context);
/// It takes four nodes.
double measure_oversubscription(const SurveyContext& context);
std::vector<cluster::CollectiveCurve> measure_collectives(const SurveyContext& context);

}  // namespace caravan::probe
