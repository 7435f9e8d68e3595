#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/kernels/attention.h"
#include "runtime/kernels/routes.h"
#include "schedule/phases.h"

// A chunk is a list of segments, cut wherever ranks communicate. No autograd graph spans two of them: a forward pass
// returns its own backward pass, as a closure that holds what it saved.
namespace caravan::nn {

/// What one hop of a dispatch did, for the combine and the backward pass to retrace.
struct DispatchHop {
  kernels::Permutation copies;
  /// Rows, by member.
  std::vector<std::int64_t> sent;
  std::vector<std::int64_t> received;
};

/// What passes from one segment to the next. In the backward pass the same fields carry the gradients.
struct Flow {
  /// The residual stream of this rank's tokens. A segment replaces it and never writes into it, since closures may
  /// hold it.
  at::Tensor hidden;
  /// Inside a block: its input or its output. An output may wait here for the next block's norm to add it.
  at::Tensor rows;
  // How the rows are routed.
  at::Tensor weights;
  kernels::Routes routes;
  std::shared_ptr<const std::vector<DispatchHop>> dispatched;
  /// A few figures that the tensor-parallel ranks sum in place.
  at::Tensor sums;
  /// A block's input, while the rows pass through the first of two branches that read it.
  at::Tensor aside;
  /// Between a block's projection and its attention, in place of the rows: THK views, such as queries, keys and values.
  std::vector<at::Tensor> heads;
};

/// A rank's share of a step's figures. Summed over all ranks, the losses are means over the global batch.
struct Tally {
  at::Tensor cross_entropy;
  at::Tensor balance;
  /// By layer, how often each expert was chosen.
  std::map<int, at::Tensor> loads;
  /// The cross-entropy of the MTP layers, as a mean over them; and the divergence from a teacher.
  at::Tensor ahead;
  at::Tensor divergence;
};

/// What a teacher made of a micro-batch: its logits are the product of these two.
struct Lesson {
  at::Tensor x_TD;
  at::Tensor weight_VD;
};

struct MicroBatch {
  /// This context-parallel rank's part of each sequence. All of that, also under sequence parallelism.
  at::Tensor tokens_T;
  /// Negative where a token has no loss.
  at::Tensor targets_T;
  /// The place of its first sequence in the whole run, which seeds dropout.
  std::int64_t first_sample = 0;
  /// One over the number of targets with a loss in the global batch.
  double token_weight = 0;
  /// Of the whole sequences.
  kernels::Documents documents;
  /// False in an evaluation, which has no dropout and no backward pass.
  bool training = true;
  Tally* tally = nullptr;
  /// A row for each MTP layer, one token further on each time.
  at::Tensor later_tokens_LT;
  at::Tensor later_targets_LT;
  /// A teacher's head fills it, and its student's reads it.
  std::shared_ptr<Lesson> lesson;
};

/// Takes the weight gradients of a backward pass, because only the input gradients hold up the chunk before. Work that
/// waits keeps its tensors alive. Norms and the chunked loss bypass it: their kernels find both gradients in one pass.
class WeightQueue {
 public:
  void add(std::function<void()> work) { waiting_.push_back(std::move(work)); }
  bool empty() const { return waiting_.empty(); }

  /// Does all the work that waits, in the order in which it came.
  void run() {
    for (auto& work : waiting_) std::exchange(work, nullptr)();
    waiting_.clear();
  }

 private:
  std::vector<std::function<void()>> waiting_;
};

/// It is called once at most. It may be empty, if the gradients pass through unchanged.
using Backward = std::function<void(Flow& gradient, WeightQueue& later)>;

struct Segment {
  std::function<Backward(Flow& flow, const MicroBatch& batch)> forward;
  /// Set if it communicates. It may then run on another thread, and touches nothing but the flow.
  std::optional<schedule::Phase> traffic;
};
using Segments = std::vector<Segment>;

/// A layer, the embedding or the head: what is recomputed as one, and whose gradients are summed together.
struct Unit {
  /// Names its parameters' buckets.
  int id = 0;
  Segments segments;
  /// The segments after so many save only their common input, and run again just before their backward pass.
  std::size_t kept = 0;
  /// The head's forward pass may already add to its gradients, so both passes count as one use of its parameters.
  bool turns_around = false;
};
using Chunk = std::vector<Unit>;

}  // namespace caravan::nn
