#include "estimate/torch_memory.h"

#include <algorithm>
#include <array>

#include "estimate/layer.h"
#include "estimate/settled.h"
#include "layout/grid.h"

namespace caravan::estimate {
namespace {

/// What is live at one point of a micro-batch, beside the weights and the optimizer's state.
struct Moment {
  /// The backward pass has been through the layers: the gradients exist, and what was saved is gone.
  bool is_late = false;
  Bytes logits;
  Bytes workspace;
  /// Copies of weights, and gradients that are not yet where they are stored.
  Bytes copies;
};
using Moments = std::array<Moment, 6>;

constexpr Bytes kFloat{4};

/// The sizes that the moments are made of.
struct Sizes {
  Sizes(const Problem& problem, const layout::Layout& layout, const Cost& rank)
      : value(cluster::value_size(cluster::outside_gemms(problem.software.precision))),
        is_full(problem.software.method == framework::Method::Full),
        is_tied(problem.model.tied_embeddings),
        accumulates(layout.micro_batches(problem.job) > 1),
        table(static_cast<double>(problem.model.vocabulary * problem.model.hidden) / layout.tp),
        trained_table(is_full ? table : 0),
        trained_dense(is_full ? rank.largest_dense / value : rank.dense.trained / problem.model.layer_count()),
        trained_expert(is_full ? rank.largest_expert / value : rank.expert.trained / problem.model.layer_count()) {}

  Bytes value;
  bool is_full;
  bool is_tied;
  bool accumulates;
  // Parameters of the embedding or the head, and of the largest layer.
  double table;
  double trained_table;
  double trained_dense;
  double trained_expert;
};

Moments under_fsdp2(const Problem& problem, const layout::Layout& layout, const Cost& rank) {
  const framework::Software& software = problem.software;
  const framework::Design& design = software.framework.design;
  const Sizes sizes(problem, layout, rank);
  const layout::Grid grid(layout, problem.job);
  const bool shards_dense = layout.zero >= 2 && grid.shards(grid.data()).size > 1;
  const bool shards_experts = layout.zero >= 2 && grid.shards(grid.expert_data()).size > 1;
  const Bytes message = framework::state_bytes(software).gradient_message();
  const Bytes gradient = design.fused_accumulation ? kFloat : sizes.value;

  const Bytes layer = rank.largest_dense + rank.largest_expert;
  const Bytes layer_gradients = sizes.trained_dense * gradient + sizes.trained_expert * sizes.value;
  // The input of a reduce-scatter is a copy, which lasts until the next one.
  const Bytes layer_message =
      ((shards_dense ? sizes.trained_dense : 0) + (shards_experts ? sizes.trained_expert : 0)) * message;
  const Bytes table = sizes.table * sizes.value;
  const Bytes table_gradient = sizes.trained_table * gradient;
  const Bytes table_message = shards_dense ? sizes.trained_table * message : Bytes(0);
  // A tied table stays gathered, with its gradient, until the embedding's is added.
  const Bytes tied = sizes.is_tied ? table + table_gradient : Bytes(0);

  // Stage 3 gathers a layer ahead. The others keep every weight until its backward pass.
  const bool reshards = layout.zero == 3;
  const Bytes next = (shards_dense ? rank.largest_dense : Bytes(0)) + (shards_experts ? rank.largest_expert : Bytes(0));
  const Bytes all = working_weights(rank.dense, software) + working_weights(rank.expert, software);
  const Bytes at_loss = reshards ? table + next : std::max(all, table);
  const Bytes at_layer = tied + (reshards ? layer + next : std::max(all - table, layer));

  // A loss in parts sums the head's gradient in fp32 while logits exist. One in chunks is a backward pass of its own.
  const bool is_tiled = design.loss_tile > Bytes(0) && fuses_loss(problem);
  const bool is_chunked = software.logit_chunks() > 1;
  const Bytes summed = is_tiled ? sizes.trained_table * (kFloat + sizes.value) : is_chunked ? table_gradient : Bytes(0);
  const Bytes head_message = sizes.is_tied ? Bytes(0) : table_message;
  const Bytes earlier_message = std::max(layer_message, is_chunked ? Bytes(0) : head_message);
  const Bytes in_last_layer = at_layer + earlier_message;
  const Bytes in_first_layer = tied + layer + next + layer_message;
  return {{{.logits = rank.logits, .copies = at_loss + summed},
           {.copies = at_loss + table_gradient + head_message},
           {.workspace = rank.workspace, .copies = in_last_layer},
           {.copies = in_last_layer + layer_gradients},
           {.is_late = true, .workspace = rank.workspace, .copies = in_first_layer + layer_gradients},
           {.is_late = true, .copies = tied + sizes.trained_table * 2 * sizes.value + table_message}}};
}

Moments under_ddp(const Problem& problem, const layout::Layout& layout, const Cost& rank) {
  const Sizes sizes(problem, layout, rank);
  // Autocast keeps its copies of the GEMMs' weights until the forward pass ends, and after that if they are saved.
  const double cast = std::max(0.0, rank.dense.trained - sizes.trained_table * (sizes.is_tied ? 1 : 2));
  const Bytes copies = sizes.value < kFloat ? cast * sizes.value : Bytes(0);
  const Bytes saved = layout.recompute == layout::Recompute::Full ? Bytes(0) : copies;
  const Bytes table_gradient = sizes.trained_table * kFloat;
  // A new gradient is a tensor of its own, which the first micro-batch keeps and the others add.
  const Bytes head = sizes.is_tied || !sizes.accumulates ? table_gradient : Bytes(0);
  const Bytes layer = (sizes.trained_dense + sizes.trained_expert) * sizes.value;
  const double tables = (sizes.is_tied ? 2 : 0) + (sizes.accumulates ? 1 : 0);
  return {{{.logits = rank.logits, .copies = copies},
           {.logits = rank.logits, .copies = saved + table_gradient},
           {.workspace = rank.workspace, .copies = saved + head + layer},
           {.is_late = true, .workspace = rank.workspace, .copies = (sizes.is_tied ? head : Bytes(0)) + layer},
           {.is_late = true, .copies = tables * table_gradient}}};
}

/// The optimizer frees the gradients, so a step's only micro-batch has their room until its backward pass makes them.
/// The state is reported whole all the same, and the short-lived tensors by what they take beyond it.
void count_beyond_gradients(StageMemory& memory) {
  const Bytes short_lived = memory.activations + memory.logits + memory.workspace + memory.gathered;
  const double beyond = short_lived > memory.gradients ? 1 - memory.gradients / short_lived : 0;
  for (Bytes* part : {&memory.activations, &memory.logits, &memory.workspace, &memory.gathered}) *part = *part * beyond;
}

/// Each of torchtitan's layers has its own table of angles in fp32: complex numbers, or in the families of Qwen3 and
/// gpt-oss a cosine and a sine for each dimension.
Bytes rotary_tables(const Problem& problem) {
  if (problem.software.framework.base != "torchtitan") return {};
  const model::Model& model = problem.model;
  const auto* const plain = model.find<model::Attention>();
  const auto* const latent = model.find<model::LatentAttention>();
  std::int64_t width = latent != nullptr ? latent->rotary_dim : 0;
  if (plain != nullptr) width = plain->head_dim * (plain->qk_norm || model.experts() > 0 ? 2 : 1);
  return static_cast<double>(width * model.layer_count()) * problem.job.seq * kFloat;
}

}  // namespace

Bytes allocator_slack(const framework::Footprint& footprint, const StageMemory& memory) {
  const Bytes short_lived = memory.activations + memory.logits + memory.workspace + memory.gathered;
  return footprint.slack * short_lived + footprint.state_slack * memory.state();
}

StageMemory at_peak_of_step(const Problem& problem, const layout::Layout& layout, const Cost& rank,
                            const StageMemory& whole) {
  const bool is_ddp = uses_ddp(problem, layout);
  StageMemory steady = whole;
  steady.logits = steady.workspace = steady.gathered = {};
  steady.buffers += rotary_tables(problem);
  // DDP copies the gradients into its buckets.
  if (is_ddp && layout.dp(problem.job) > 1) steady.buffers += whole.gradients;
  StageMemory peak;
  // The allocator has a pool for each stream, so gradients and gathered weights do not reuse what activations free.
  StageMemory pools = steady;
  for (const Moment& moment : is_ddp ? under_ddp(problem, layout, rank) : under_fsdp2(problem, layout, rank)) {
    StageMemory now = steady;
    now.logits = moment.logits;
    now.workspace = moment.workspace;
    now.gathered = moment.copies;
    if (moment.is_late) {
      now.activations = whole.activations / problem.model.layer_count();
    } else if (layout.micro_batches(problem.job) == 1) {
      count_beyond_gradients(now);
    }
    pools.workspace = std::max(pools.workspace, moment.logits + moment.workspace);
    pools.gathered = std::max(pools.gathered, moment.copies);
    if (now.allocated() >= peak.allocated()) peak = now;
  }
  peak.slack = pools.allocated() + allocator_slack(problem.software.framework.footprint, pools) - peak.allocated();
  return peak;
}

}  // namespace caravan::estimate
