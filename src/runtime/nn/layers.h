#pragma once

#include <deque>
#include <string>

#include "model/model.h"
#include "runtime/kernels/norm.h"
#include "runtime/kernels/path.h"
#include "runtime/kernels/rope.h"
#include "runtime/nn/linear.h"
#include "runtime/nn/model_args.h"
#include "runtime/nn/parameters.h"
#include "runtime/nn/segment.h"

// Each function here declares a block's parameters, under Hugging Face's names, and returns the segments that use them.
// Under tensor parallelism a rank has a share of the tokens between blocks, and a share of the width inside them.
namespace caravan::nn {

class ExpertBank;

/// The trainer's segments, which are all the communication that layers need. Each is empty if its group is one rank.
struct Exchanges {
  /// From this rank's tokens' rows to those of all tensor-parallel ranks.
  Segment gather;
  /// Sums all tokens' rows over those ranks, and keeps this rank's.
  Segment scatter;
  /// Sums the flow's `sums` over them, in the forward pass alone.
  Segment sum;
  /// Rows to their experts' ranks, and back.
  Segment dispatch;
  Segment combine;
  /// From this context-parallel rank's tokens with all heads, to all tokens with its share of each row; and back.
  Segment to_heads;
  Segment to_tokens;
  /// As `sum`, over those ranks.
  Segment sum_sequences;
};

/// What all the layers of a rank share. The parameters and the banks must outlive the segments.
struct Context {
  const model::Model& model;
  const ModelArgs& model_args;
  Parameters& parameters;
  /// Gains one for each layer with experts.
  std::deque<ExpertBank>& banks;
  kernels::Path path{};
  at::Device device = at::kCPU;
  int seq = 0;
  /// Losses are means over this many sequences, so gradients need only be summed over the ranks.
  int global_batch = 1;
  /// Tokens whose logits exist at a time.
  int loss_chunk = 1;
  std::uint64_t seed = 0;

  /// This rank's place among the tensor-parallel, the expert-parallel and the expert-tensor-parallel ranks.
  Share tensor;
  Share expert;
  Share expert_tensor;
  /// For copies of experts, on each rank.
  int redundant_experts = 0;
  Exchanges exchanges;

  /// Its place among the ranks that each have a stretch of every sequence.
  Share sequence;

  /// For that stretch.
  kernels::Rope rope;

  /// "model.layers.3.SUFFIX". The numbers go on into the MTP layers.
  std::string in_layer(int layer, std::string_view suffix) const;
};

/// An RMS norm with its weight.
class Norm {
 public:
  /// With an `epsilon` it is a plain one, whatever the config says of its norms.
  Norm(const Context& context, const std::string& name, std::int64_t width, std::optional<float> epsilon = {});

  /// A `residual` is first added to x, in place.
  at::Tensor forward(const at::Tensor& x, const at::Tensor& residual = {}) const {
    return kernel().forward(x, residual);
  }
  /// Replaces `dy` by the gradient of x, plus `residual` if that is given, and returns it.
  at::Tensor backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& residual = {}) const;
  kernels::RmsNorm kernel() const { return {path_, weight_->value, epsilon_, weight_->gradient, offset_}; }

 private:
  kernels::Path path_;
  float epsilon_;
  float offset_;
  const Parameter* weight_;
};

/// Starts a block: the rows become the normalised hidden states. Rows that the block before has left are added first.
Segment normalize(const Context& context, const std::string& name);
/// The rows pass through `linear`.
Segment project(const Linear& linear);
/// Multiplies the rows. Empty for 1.
Segment scale(double factor);
/// Ends a block that no other follows at once: the rows are added to the hidden states.
Segment add_to_residual();

// These leave their output in the rows.
Segments attention(const Context& context, int layer, const model::Attention& block);
Segments attention(const Context& context, int layer, const model::LatentAttention& block);
Segments attention(const Context& context, int layer, const model::DeltaNet& block);
Segments feed_forward(const Context& context, int layer, const model::Mlp& block);
Segments feed_forward(const Context& context, int layer, const model::Moe& block);

inline void extend(Segments& segments, Segments more) { std::ranges::move(more, std::back_inserter(segments)); }

}  // namespace caravan::nn
