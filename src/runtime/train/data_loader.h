#pragma once

#include <deque>
#include <future>

#include "data/dataset.h"
#include "runtime/nn/parameters.h"
#include "runtime/nn/segment.h"
#include "runtime/train/stream.h"

namespace caravan::train {

/// Reads a rank's micro-batches some steps ahead.
class DataLoader {
 public:
  struct Share {
    int seq = 0;
    int global_batch = 0;
    /// In sequences.
    int micro_batch = 0;
    /// This rank's place among the data-parallel ones.
    int position = 0;
    int ranks = 1;
    /// Its stretch of each sequence.
    nn::Share sequence;
    int mtp_layers = 0;
  };

  DataLoader(const data::Dataset& data, Share share, at::Device device) : data_(data), share_(share), device_(device) {}

  /// Steps count from 1. It starts to read the next ones.
  std::vector<nn::MicroBatch> take(int step);

  /// The validation data, in global batches that count from 0. The last is filled up with tokens that have no loss.
  /// A batch without any loss has a `token_weight` of 0.
  int validation_batches() const;
  std::vector<nn::MicroBatch> validation_batch(int index) const;

 private:
  using Batches = std::vector<nn::MicroBatch>;

  Batches read(int step) const;
  /// This rank's part of the global batch that starts with sample `first`.
  Batches assemble(std::int64_t first, std::int64_t counted_targets,
                   const std::function<data::Sample(std::int64_t)>& sample_at) const;
  Batches on_device(Batches batches) const;

  const data::Dataset& data_;
  Share share_;
  at::Device device_;
  /// The steps from `next_step_` on. Each keeps its own error until it is taken.
  int next_step_ = 0;
  std::deque<std::future<Batches>> ahead_;
  Stream reader_;
};

}  // namespace caravan::train
