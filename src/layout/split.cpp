#include "layout/split.h"

#include <numeric>

namespace caravan::layout {

std::vector<LayerRange> ranges_from(const std::vector<int>& counts) {
  std::vector<LayerRange> ranges;
  ranges.reserve(counts.size());
  for (const int count : counts) ranges.push_back({ranges.empty() ? 0 : ranges.back().end(), count});
  return ranges;
}

std::vector<int> split_evenly(int layers, int chunks, int mtp_layers) {
  const int places = layers + mtp_layers;
  if (places / chunks < mtp_layers) return split_evenly(layers, chunks, mtp_layers - 1);
  std::vector<int> counts(chunks, places / chunks);
  // Later chunks hold fewer micro-batches in flight, so the extra layers go as late as they can.
  for (int i = 0; i < places % chunks; ++i) ++counts[chunks - 2 - i];
  counts.back() -= mtp_layers;
  return counts;
}

std::vector<int> split_by_work(const std::vector<double>& layers, double head, int chunks) {
  const double share = std::accumulate(layers.begin(), layers.end(), head) / chunks;
  std::vector<int> counts(chunks);
  double done = 0;
  int chunk = 0;
  for (const double work : layers) {
    ++counts[chunk];
    done += work;
    if (done > share * (chunk + 1) && chunk + 1 < chunks) ++chunk;
  }
  return counts;
}

}  // namespace caravan::layout
