#pragma once

#include <vector>

// Which layers go into which chunk of a pipeline.
namespace caravan::layout {

struct LayerRange {
  int first = 0;
  int count = 0;
  int end() const { return first + count; }
};

std::vector<LayerRange> ranges_from(const std::vector<int>& counts);

/// As evenly as can be. The first and last chunk, which also hold the embedding and the loss, are the last to get an
/// extra layer, and get none if there are too few. Each MTP layer takes a layer's place in the last chunk.
std::vector<int> split_evenly(int layers, int chunks, int mtp_layers = 0);

/// Each chunk takes layers until it has passed its share of the work, counting `head` more at the end.
std::vector<int> split_by_work(const std::vector<double>& layers, double head, int chunks);

}  // namespace caravan::layout
