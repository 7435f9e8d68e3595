#include "framework/rules.h"

#include <algorithm>
#include <numeric>

#include "base/math.h"
#include "base/names.h"
#include "layout/split.h"
#include "model/operations.h"

namespace caravan::framework {
namespace {

using Verdict = std::optional<std::string>;

template <typename T>
bool has(const std::vector<T>& values, T value) {
  return std::ranges::find(values, value) != values.end();
}

template <Named Enum>
Verdict unless_offered(const Framework& framework, std::string_view flag, const std::vector<Enum>& offered,
                       Enum value) {
  if (has(offered, value)) return std::nullopt;
  return fmt::format("{} has no {} {}; it has {}", framework.name, flag, name_of(value), join_names(offered));
}

}  // namespace

Rulebook::Rulebook(const layout::Job& job, const model::Model& model, const Framework& framework)
    : job_(job), model_(model), framework_(framework), experts_(model.experts()) {
  std::vector<model::Layer> seen;
  for (const model::Layer& layer : model.layers) {
    if (has(seen, layer)) continue;
    seen.push_back(layer);
    for (const model::Operation& operation : model::layer_operations(model, layer)) {
      if (const auto* core = std::get_if<model::CoreAttention>(&operation.work);
          core != nullptr && !core->splits_queries)
        heads_.push_back({core->heads, core->kv_heads});
      if (const auto* scan = std::get_if<model::Scan>(&operation.work)) heads_.push_back({scan->heads, scan->heads});
      const auto* matmul = std::get_if<model::Matmul>(&operation.work);
      if (matmul == nullptr || matmul->split != model::Split::Input) continue;
      std::int64_t& width = operation.routed() ? expert_width_ : dense_width_;
      width = std::gcd(width, matmul->in);
    }
  }
  if (const auto* delta = model.find<model::DeltaNet>()) heads_.push_back({delta->key_heads, delta->key_heads});
}

Verdict Rulebook::broken_by_context(const layout::Layout& layout) const {
  if (layout.cp == 1) return std::nullopt;
  // Each rank takes one early and one late piece, which evens out the work under a causal mask.
  if (job_.seq % (2 * layout.cp) != 0)
    return fmt::format("--seq {} is not a multiple of 2 x --cp {}", job_.seq, layout.cp);
  for (const Heads& heads : heads_) {
    if (!framework_.rules.trades_heads || heads.queries % (std::int64_t{layout.tp} * layout.cp) == 0) continue;
    return fmt::format("--tp {} x --cp {} does not divide a block's {} heads, which {} deals out to those ranks",
                       layout.tp, layout.cp, heads.queries, framework_.name);
  }
  return std::nullopt;
}

bool Rulebook::suits_heads(int tp) const {
  return std::ranges::all_of(heads_, [&](const Heads& heads) {
    const bool copied = framework_.rules.copies_kv_heads && tp % heads.kv == 0;
    return heads.queries % tp == 0 && (heads.kv % tp == 0 || copied);
  });
}

Verdict Rulebook::broken_by_degrees(const layout::Layout& layout) const {
  const int degrees[] = {layout.tp, layout.cp, layout.pp, layout.ep, layout.etp};
  for (const Axis axis : all_values<Axis>()) {
    if (degrees[static_cast<int>(axis)] == 1 || has(framework_.rules.axes, axis)) continue;
    return fmt::format("{} has no --{} above 1", framework_.name, name_of(axis));
  }
  if (job_.gpus % layout.pp != 0)
    return fmt::format("--pp {} does not divide the {}", layout.pp, counted(job_.gpus, "rank"));
  const int stage = job_.gpus / layout.pp;
  const auto ranks = [&] {
    return fmt::format("the {} of a stage ({} / --pp {})", counted(stage, "rank"), job_.gpus, layout.pp);
  };
  if (!suits_heads(layout.tp)) {
    std::vector<int> suitable = divisors(static_cast<int>(heads_.front().queries));
    std::erase_if(suitable, [&](int tp) { return !suits_heads(tp); });
    return fmt::format("--tp {} does not suit {} heads with {} for keys and values in {}; these do: {}", layout.tp,
                       heads_.front().queries, heads_.front().kv, framework_.name, join(suitable));
  }
  if (dense_width_ % layout.tp != 0) {
    return fmt::format("--tp {} does not divide the width of every layer; their common divisor is {}", layout.tp,
                       dense_width_);
  }
  if (stage % (std::int64_t{layout.tp} * layout.cp) != 0) {
    return fmt::format("--tp {} x --cp {} does not divide {}", layout.tp, layout.cp, ranks());
  }
  if (auto verdict = broken_by_context(layout)) return verdict;
  if (experts_ == 0 && (layout.ep > 1 || layout.etp > 1)) {
    return fmt::format("--{} needs experts, but the model has none", layout.ep > 1 ? "ep" : "etp");
  }
  if (experts_ > 0 && layout.ep < layout.tp && framework_.rules.experts_on_shards) {
    return fmt::format("{} needs --ep {} to be at least --tp {}", framework_.name, layout.ep, layout.tp);
  }
  if (experts_ % layout.ep != 0) {
    return fmt::format("--ep {} does not divide the {} experts; these do: {}", layout.ep, experts_,
                       join(divisors(experts_)));
  }
  if (expert_width_ % layout.etp != 0) {
    return fmt::format("--etp {} does not divide the experts' width of {}", layout.etp, expert_width_);
  }
  if (layout.etp > 1 && !framework_.rules.splits_experts_with_bias && model_.find<model::Moe>()->bias) {
    return fmt::format("{} needs --etp 1 for experts with a bias", framework_.name);
  }
  if (stage % (std::int64_t{layout.ep} * layout.etp) != 0) {
    return fmt::format("--ep {}{} does not divide {}", layout.ep,
                       layout.etp > 1 ? fmt::format(" x --etp {}", layout.etp) : "", ranks());
  }
  return std::nullopt;
}

Verdict Rulebook::broken_by_batch(const layout::Layout& layout) const {
  const int dp = layout.dp(job_);
  if (job_.global_batch % (std::int64_t{dp} * layout.micro_batch) != 0) {
    return fmt::format("--global-batch {} is not a multiple of {} x --micro-batch {}", job_.global_batch,
                       counted(dp, "data-parallel rank"), layout.micro_batch);
  }
  if (layout.sequence_parallel && job_.seq / layout.cp % layout.tp != 0) {
    return fmt::format("sequence parallelism needs --seq {} to be a multiple of --tp {} x --cp {}", job_.seq, layout.tp,
                       layout.cp);
  }
  if (layout.tp > 1 && !layout.sequence_parallel && framework_.rules.needs_sequence_parallel) {
    return fmt::format("{} needs sequence parallelism with --tp above 1", framework_.name);
  }
  if (layout.tp > 1 && !layout.sequence_parallel && experts_ > 0 && framework_.rules.moe_needs_sequence_parallel) {
    return fmt::format("{} needs sequence parallelism for experts with --tp above 1", framework_.name);
  }
  return std::nullopt;
}

Verdict Rulebook::broken_by_pipeline(const layout::Layout& layout) const {
  const Rules& rules = framework_.rules;
  if (auto verdict = unless_offered(framework_, "--schedule", rules.schedules, layout.schedule)) return verdict;
  const bool interleaved = layout.schedule == layout::ScheduleKind::Interleaved;
  const bool v_shaped = layout::is_v_shaped(layout.schedule);
  if (interleaved ? layout.vpp == 1 : layout.vpp != (v_shaped ? 2 : 1)) {
    return fmt::format("--schedule {} needs --vpp {}, not {}", name_of(layout.schedule),
                       interleaved ? "above 1"
                       : v_shaped  ? "2"
                                   : "1",
                       layout.vpp);
  }
  if (layout.schedule == layout::ScheduleKind::DualPipeV && layout.micro_batches(job_) < 2 * layout.pp) {
    return fmt::format("--schedule dualpipe-v needs 2 x --pp {} micro-batches, but there are {}", layout.pp,
                       layout.micro_batches(job_));
  }
  if (interleaved && rules.interleaves_full_pipelines_only && layout.micro_batches(job_) < layout.pp) {
    return fmt::format("{} interleaves only with --pp {} micro-batches or more, but there are {}", framework_.name,
                       layout.pp, layout.micro_batches(job_));
  }
  const int rounds = layout.micro_batches(job_) / layout.pp;
  if (rules.pytorch_schedules && (interleaved ? layout.micro_batches(job_) % std::max(rounds, 1) != 0
                                              : layout.schedule == layout::ScheduleKind::OneFOneB && rounds == 0)) {
    return fmt::format("{} cannot run --schedule {} with {} micro-batches on --pp {}", framework_.name,
                       name_of(layout.schedule), layout.micro_batches(job_), layout.pp);
  }
  if (layout.pp > 1 && !model_.mtp_layers.empty() && !rules.pipelines_mtp_layers) {
    return fmt::format("{} cannot pipeline multi-token prediction; --no-mtp leaves it out", framework_.name);
  }
  if (v_shaped && layout.pp == 1) return fmt::format("--schedule {} needs --pp above 1", name_of(layout.schedule));
  if (layout.vpp > 1 && layout.pp == 1) return fmt::format("--vpp {} needs --pp above 1", layout.vpp);
  const int layers = model_.layer_count();
  const std::int64_t most = layers + (rules.chunks_without_layers ? 2 + std::ssize(model_.mtp_layers) : 0);
  if (std::int64_t{layout.pp} * layout.vpp > most) {
    return fmt::format("--pp {}{} makes too many stages: the model has {}, which allows {}{}", layout.pp,
                       layout.vpp > 1 ? fmt::format(" x --vpp {}", layout.vpp) : "", counted(layers, "layer"), most,
                       most > layers ? " with the embedding and the loss on their own" : "");
  }
  if (layout.pp > 1 && model_.tied_embeddings && !rules.pipelines_tied_embeddings) {
    return fmt::format("{} cannot pipeline a model with tied embeddings", framework_.name);
  }
  return std::nullopt;
}

Verdict Rulebook::broken_by_shard_degree(const layout::Layout& layout) const {
  const int shards = layout.shard_degree;
  if (shards == 0) return std::nullopt;
  if (!framework_.rules.hybrid_shards) return fmt::format("{} has no --shard-degree", framework_.name);
  if (layout.zero == 0) return "--shard-degree needs --zero above 0";
  if (layout.order != layout::Order::PipelineLast) return "--shard-degree needs --order tp-dp-pp";
  if (layout.dp(job_) % shards != 0)
    return fmt::format("--shard-degree {} does not divide the {}", shards,
                       counted(layout.dp(job_), "data-parallel rank"));
  if (shards * layout.tp * layout.cp % (layout.ep * layout.etp) == 0) return std::nullopt;
  return fmt::format("--ep {} x --etp {} does not divide --shard-degree {} x --tp {} x --cp {}", layout.ep, layout.etp,
                     shards, layout.tp, layout.cp);
}

Verdict Rulebook::broken_by_memory_savers(const layout::Layout& layout) const {
  const Rules& rules = framework_.rules;
  if (!has(rules.zero_stages, layout.zero)) {
    return fmt::format("{} has no --zero {}; it has {}", framework_.name, layout.zero, join(rules.zero_stages));
  }
  if (auto verdict = broken_by_shard_degree(layout)) return verdict;
  if (layout.pp > 1 && layout.zero > rules.highest_zero_with_pipeline) {
    return fmt::format("{} pipelines only up to --zero {}", framework_.name, rules.highest_zero_with_pipeline);
  }
  if (layout.zero == 0 && rules.experts_on_shards && layout.tp * layout.cp % layout.ep != 0) {
    return fmt::format("{} spreads experts over data-parallel ranks only with --zero above 0", framework_.name);
  }
  if (layout.zero == 0 && layout.offloads(layout::Offload::Optimizer) && !rules.offloads_unsharded_optimizer) {
    return fmt::format("{} offloads the optimizer only with --zero above 0", framework_.name);
  }
  if (layout.zero == 3 && layout.ep > 1 && layout.tp * layout.cp > 1 && !rules.mixes_zero3_experts) {
    return fmt::format("{} takes --zero 3 with --ep only without --tp and --cp", framework_.name);
  }
  if (auto verdict = unless_offered(framework_, "--recompute", rules.recompute, layout.recompute)) return verdict;
  if (auto verdict = unless_offered(framework_, "--offload", rules.offload, layout.offload)) return verdict;
  if (layout.offloads(layout::Offload::Activations) && !rules.offloads_activations_with_pipeline &&
      (layout.pp > 1 || layout.recompute != layout::Recompute::None)) {
    return fmt::format("{} offloads activations only without a pipeline and without recomputation", framework_.name);
  }
  return std::nullopt;
}

Verdict Rulebook::broken_by_order(const layout::Layout& layout) const {
  if (layout.order == layout::Order::PipelineLast) return std::nullopt;
  if (!framework_.rules.reorders) return fmt::format("{} has no --order {}", framework_.name, name_of(layout.order));
  if (layout.cp == 1 && (experts_ == 0 || layout.ep * layout.etp == layout.tp)) return std::nullopt;
  return fmt::format("--order {} needs --cp 1, and with experts --ep x --etp equal to --tp", name_of(layout.order));
}

Verdict Rulebook::broken_by_chunks(const layout::Layout& layout) const {
  const Rules& rules = framework_.rules;
  std::vector<int> layers = layout.layers_per_chunk;
  const std::vector<int>& recomputed = layout.recomputed_per_chunk;
  for (const auto& [flag, size] : {std::pair{"layers", std::ssize(layers)}, {"recomputed", std::ssize(recomputed)}}) {
    if (size > 0 && size != layout.chunks())
      return fmt::format("--{}-per-chunk has {} counts, but --pp x --vpp is {}", flag, size, layout.chunks());
  }
  if (!layers.empty()) {
    const int sum = std::accumulate(layers.begin(), layers.end(), 0);
    if (sum != model_.layer_count())
      return fmt::format("--layers-per-chunk sums to {}, but the model has {}", sum,
                         counted(model_.layer_count(), "layer"));
    if (!rules.uneven_chunks)
      return fmt::format("{} splits the layers by itself, so has no --layers-per-chunk", framework_.name);
    if (!rules.chunks_without_layers && has(layers, 0))
      return fmt::format("{} needs a layer in every chunk", framework_.name);
  }
  if (recomputed.empty()) return std::nullopt;
  if (layout.recompute != layout::Recompute::Full) return "--recomputed-per-chunk needs --recompute full";
  if (rules.partial_recompute == PartialRecompute::None)
    return fmt::format("{} has no --recomputed-per-chunk", framework_.name);
  if (layers.empty())
    layers = layout::split_evenly(model_.layer_count(), layout.chunks(), static_cast<int>(model_.mtp_layers.size()));
  const int most = std::ranges::max(recomputed);
  for (std::size_t i = 0; i < layers.size(); ++i) {
    if (recomputed[i] > layers[i])
      return fmt::format("--recomputed-per-chunk asks for {} of chunk {}'s {}", recomputed[i], i,
                         counted(layers[i], "layer"));
    if (rules.partial_recompute == PartialRecompute::Uniform && recomputed[i] != std::min(most, layers[i])) {
      return fmt::format("{} recomputes the same number of layers in every chunk", framework_.name);
    }
  }
  return std::nullopt;
}

Verdict Rulebook::broken_by(const layout::Layout& layout) const {
  for (const auto rule :
       {&Rulebook::broken_by_degrees, &Rulebook::broken_by_batch, &Rulebook::broken_by_pipeline,
        &Rulebook::broken_by_order, &Rulebook::broken_by_memory_savers, &Rulebook::broken_by_chunks}) {
    if (auto verdict = (this->*rule)(layout)) return verdict;
  }
  return std::nullopt;
}

void Rulebook::require_legal(const layout::Layout& layout) const {
  if (const auto rule = broken_by(layout)) throw InputError("impossible layout: {}", *rule);
}

}  // namespace caravan::framework
