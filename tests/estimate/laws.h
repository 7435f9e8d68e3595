#pragma once

#include <functional>
#include <string>
#include <vector>

#include "estimate/problem.h"

/// Random problems, and the frame in which the planner's laws are tried on them.
namespace caravan::laws {

/// Tries `law` on `cases` random cases. The count scales with `max_success` in RC_PARAMS, of which 100 is the usual.
bool holds(int cases, const std::function<void()>& law);
/// Fails the case unless `low` is at most `high`, but for rounding.
void require_ordered(double low, double high, const std::string& what);
void require_equal(double one, double other, const std::string& what);

/// From 0 to `count` - 1. Only within `holds`, like everything below.
int draw(int count);

template <typename T>
T one_of(const std::vector<T>& values) {
  return values[draw(static_cast<int>(values.size()))];
}
template <typename T, typename... More>
T pick(T first, More... more) {
  return one_of(std::vector<T>{first, more...});
}
/// Evenly spread over the orders of magnitude.
double between(double low, double high);

/// A model of any blocks, a cluster of up to four levels, a framework with its settings, and a job that has a layout.
estimate::Problem any_problem();
/// A legal one, which may be one that the search leaves out.
layout::Layout any_layout(const estimate::Problem& problem);
/// The same cluster, but one of its links has more bandwidth, less latency or a shorter gap.
cluster::Cluster with_a_faster_link(cluster::Cluster cluster);
/// The same cluster, with more memory on each GPU or each host.
cluster::Cluster with_more_memory(cluster::Cluster cluster);
/// Whether `--dispatch auto` turns from dedup to flat on `better`. It weighs only the all-to-all's time, so the copies
/// that fused experts then need may cost more than that gains.
bool gives_up_dedup(const estimate::Problem& problem, const cluster::Cluster& better, const layout::Layout& layout);
/// Sets the memory near what `layout` needs, so that it decides what fits.
void tighten_memory(estimate::Problem& problem, const layout::Layout& layout);

}  // namespace caravan::laws
