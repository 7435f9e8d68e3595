// The part of OperationEstimator that deals with GEMMs.
#include "estimate/operation_estimator.h"
#include "estimate/settled.h"
#include "estimate/torch_memory.h"

namespace caravan::estimate {
namespace {

using cluster::GemmShape;
using cluster::Precision;
using model::Operation;
using model::Split;
using schedule::Phase;

/// NF4 with its scales quantised too: 4.127 bits (arXiv 2305.14314).
constexpr Bytes kQuantized{4.127 / 8};

/// How quantizing compares with tensorwise fp8, which reads an operand once for its scale and once to cast it.
struct Quantizing {
  double passes = 1;
  double gemm_speed = 1;
};

/// The passes follow from what each recipe reads and writes. That Hopper applies blocks' scales outside its tensor
/// cores is known, and what it costs there is assumed; so is the cost of NVFP4's Hadamard transform.
Quantizing quantizing(const Problem& problem) {
  using framework::Fp8Recipe;
  if (problem.software.precision == Precision::Nvfp4) return {.passes = 1.5};
  const Fp8Recipe recipe = fp8_recipe_of(problem);
  if (recipe == Fp8Recipe::Tensorwise) return {};
  const bool scales_in_software = recipe == Fp8Recipe::Blockwise && !problem.cluster.accelerator.is_blackwell();
  return {.passes = 2.0 / 3, .gemm_speed = scales_in_software ? 0.85 : 1};
}

}  // namespace

GemmShape OperationEstimator::local_shape(const model::Matmul& work, const Operation& operation) const {
  const double cuts = operation.routed() ? layout_.etp : layout_.tp;
  const double in = static_cast<double>(work.in) / (work.split == Split::Input ? cuts : 1);
  const double out = static_cast<double>(work.out) / (work.split == Split::Output ? cuts : 1);
  if (!operation.routed()) {
    return {work.split == Split::None && layout_.sequence_parallel ? tokens_ / layout_.tp : tokens_, out, in};
  }
  const double rows = size(1, operation, true) / value_ * layout_.etp;
  const double busy_experts = std::min(static_cast<double>(operation.experts) / layout_.ep, rows);
  return {rows / busy_experts, out, in, busy_experts};
}

int OperationEstimator::add_adapters(const model::Matmul& work, const Operation& operation, Cost& cost,
                                     LocalParameters& local) const {
  const GemmShape shape = local_shape(work, operation);
  const std::vector<std::string>& targets = software_.lora_targets;
  const auto is_named = [&](std::string_view name) { return std::ranges::count(targets, name) > 0; };
  const auto is_adapted = [&](const model::Projection& projection) {
    if (operation.routed() && !design_.adapts_experts) return is_named(framework::kExpertsTarget);
    return targets.empty() || is_named(framework::kAllTargets) || is_named(projection.name);
  };
  const double rank = software_.lora_rank;
  const auto gemm = [&](double n, double k) { return gemm_time({shape.m, n, k, shape.count}, precision_); };
  int adapters = 0;
  double out = 0;
  for (const model::Projection& projection : work.projections) {
    if (!is_adapted(projection)) continue;
    ++adapters;
    out += shape.n * static_cast<double>(projection.out) / static_cast<double>(work.out);
  }
  if (adapters == 0) return 0;
  if (operation.routed() && design_.merges_expert_adapters) {
    // One adapter of their joint rank covers the projections. Its gradient follows from that of the whole weight.
    const Bytes weights = shape.count * shape.n * shape.k * value_;
    cost.forward[Phase::Forward] += memory_time(2 * weights, 1);
    cost.backward[Phase::Backward] +=
        gemm_time({shape.n, shape.k, shape.m, shape.count}, precision_) / speed_.expert_gemm +
        memory_time(2 * weights, 1);
    cost.saved += weights;
    cost.workspace += weights;
    cost.issue += speed_.operation;
    const double each = (design_.adapts_experts ? adapters : 1) * rank * (shape.k + shape.n);
    if (uses_parallelize(problem_, layout_)) {
      // PEFT keeps all experts' adapters in one tensor, which is gathered whole.
      cost.dense.trained += each * static_cast<double>(operation.experts);
    } else {
      local.trained += each;
    }
    return adapters;
  }
  // The adapters of one fused GEMM run together.
  const Seconds gemms = gemm(adapters * rank, shape.k) + gemm(out, rank);
  const auto add_into = [&](double width) { return memory_time(3 * shape.m * shape.count * width * value_, 1); };
  cost.forward[Phase::Forward] += gemms + add_into(out);
  cost.backward[Phase::Backward] += 2 * gemms + add_into(shape.k);
  cost.issue += speed_.operation;
  local.trained += rank * (adapters * shape.k + out);
  return adapters;
}

void OperationEstimator::add_autocast_copies(const model::Matmul& work, int adapters, Bytes input, Cost& cost) const {
  // Each projection that reads fp32 casts it for itself, and saves that. PEFT gives every adapter its input in fp32.
  const bool is_full = software_.method == framework::Method::Full;
  if (is_full ? work.split == Split::Input || work.projections.empty() : adapters == 0) return;
  const double copies = is_full ? static_cast<double>(work.projections.size()) : adapters;
  const bool has_original = work.projections.front().name == "o_proj";
  cost.saved = input * (copies + (has_original ? 1 : 0));
  cost.workspace += 2 * input;
}

void OperationEstimator::add_tensor_collectives(const model::Matmul& work, bool input_gathered, Cost& cost) const {
  const bool starts = work.split == Split::Output;
  if (layout_.tp == 1 || work.split == Split::None || (starts && work.shares_input && input_gathered)) return;
  // In units of one all-gather, which costs what a reduce-scatter does, and half an all-reduce.
  const Seconds one =
      fabric_.all_gather(grid_.tensor(), tokens_ * static_cast<double>(starts ? work.in : work.out) * value_);
  const bool gathers_again = software_.method == framework::Method::Full && gathers_input_again();
  double forward = starts ? 0 : 2;
  double backward = starts ? 2 : 0;
  if (layout_.sequence_parallel) {
    forward = 1;
    backward = starts && gathers_again ? 2 : 1;
  }
  const framework::Overlap& overlap = software_.framework.overlap;
  const double hidden = overlaps_tensor_ ? overlap.tensor : 0;
  cost.forward[Phase::TensorParallel] = exposed(forward * one, cost.forward[Phase::Forward], hidden);
  cost.backward[Phase::TensorParallel] = exposed(backward * one, cost.backward[Phase::Backward],
                                                 starts ? std::max(hidden, overlap.tensor_backward) : hidden);
  cost.issue += speed_.collective;
}

Bytes OperationEstimator::input_to_save(const model::Matmul& work, const Operation& operation, Bytes input) const {
  const bool fused = operation.routed() && design_.fused_experts;
  const bool recomputed = fused && (gathers_in_place() || work.split == Split::Input);
  if (work.shares_input || recomputed) return {};
  const bool scattered = !operation.routed() && work.split == Split::Output && gathers_input_again();
  const Bytes kept = scattered ? size(work.in, operation, false)
                     : fused   ? input * copied_share(work.in, operation)
                               : input;
  return work.projections.empty() ? kept : saved_input(kept);
}

/// A grouped GEMM has no room for a bias.
void OperationEstimator::add_expert_bias(Bytes output, bool quantized, Cost& cost) const {
  const double passes = speed_.expert_bias_passes * (quantized ? speed_.fp8_expert_passes : 1);
  cost.forward[Phase::Forward] += memory_time(2 * output, passes);
  cost.backward[Phase::Backward] += memory_time(output, passes);
}

void OperationEstimator::add_casts(Bytes input, Bytes output, double recipe_passes, Cost& cost) const {
  // Each operand is read once, and written in fp8 both ways round.
  const double passes = speed_.cast_passes * recipe_passes * (design_.fuses_casts ? 0.5 : 1);
  cost.forward[Phase::Forward] += memory_time(2 * input, passes);
  cost.backward[Phase::Backward] += memory_time(2 * output, passes);
}

Cost OperationEstimator::cost_of(const model::Matmul& work, const Operation& operation, bool input_gathered) const {
  const GemmShape shape = local_shape(work, operation);
  const auto [rows, out, in, count] = shape;
  const bool inner = !work.projections.empty();
  const Precision precision = operation.routed() && widening_ > 1 && device_.peak.contains(Precision::Fp32)
                                  ? Precision::Fp32
                              : inner ? software_.precision
                                      : precision_;
  const bool quantized = cluster::is_quantized(precision);
  const Quantizing recipe = quantized ? quantizing(problem_) : Quantizing();
  // Without a grouped GEMM, each expert has a kernel of its own. With one, its result is in bf16 and has to be added.
  const bool own_experts = own_gpu_kernels_ && operation.routed();
  const bool grouped = own_experts && device_.grouped_gemm && precision == Precision::Bf16;
  const bool one_by_one = operation.routed() && !groups_gemms(problem_);
  const double kernels = one_by_one || (own_experts && !grouped) ? shape.count : 1;
  double speed = speed_.gemm * recipe.gemm_speed * (operation.routed() ? speed_.expert_gemm : 1);
  if (operation.routed() && shape.count > kernels && device_.is_amd())
    speed *= software_.framework.libraries.rocm_grouped_gemm;
  const bool accumulates = design_.fused_accumulation && !grouped;
  const auto gemm = [&](double m, double n, double k) {
    return kernels * gemm_time({m, n, k, shape.count / kernels}, precision) / speed;
  };
  const double weights = count * in * out;
  const Bytes input = count * rows * in * value_;
  const Bytes output = count * rows * out * value_;

  Cost cost;
  if (operation.routed()) cost.routed_issue = count * (speed_.expert + (one_by_one ? speed_.operation : Seconds(0)));
  Seconds& forward = cost.forward[Phase::Forward];
  Seconds& backward = cost.backward[Phase::Backward];
  forward = gemm(rows, out, in);
  backward = gemm(rows, in, out);
  LocalParameters own = local_parameters((in + (work.bias ? 1 : 0)) * out);
  if (own.trained > 0) {
    // Adding to the stored gradient reads and writes it, which a fused GEMM does as it goes.
    const Bytes stored = 2 * weights * framework::state_bytes(software_).gradient;
    cost.weight_gradients = accumulates ? std::max(gemm(out, in, rows), memory_time(stored, 1))
                                        : gemm(out, in, rows) + memory_time(stored + weights * value_, 1);
    backward += cost.weight_gradients;
    const bool is_apart = grouped || (!design_.fused_experts && (!accumulates || !inner));
    if (is_apart && !design_.fsdp2) cost.workspace = weights * value_;
  }
  if (operation.routed() && work.bias) add_expert_bias(output, quantized, cost);
  if (quantized) add_casts(input, output, recipe.passes, cost);
  if (software_.method == framework::Method::Qlora && inner) {
    own.frozen = in * out * kQuantized;
    const Seconds unpack = memory_time(weights * (kQuantized + value_), speed_.dequantize_passes);
    forward += unpack;
    backward += unpack;
    cost.workspace = weights * value_;
  }
  const int adapters = software_.method != framework::Method::Full ? add_adapters(work, operation, cost, own) : 0;

  // Attention's backward pass needs its output, whether or not the next GEMM is trained.
  if (own.trained > 0 || (inner && work.projections.front().name == "o_proj"))
    cost.saved += input_to_save(work, operation, input);
  if (under_autocast_ && !operation.routed()) add_autocast_copies(work, adapters, input, cost);
  if (!operation.routed() || !design_.fused_experts || copies_routed_tokens())
    cost.workspace += inner ? input + output : input;

  if (operation.routed()) {
    cost.expert.add(own, static_cast<double>(operation.experts) / layout_.ep);
    return cost;
  }
  if (!work.tied) cost.dense = own;
  add_tensor_collectives(work, input_gathered, cost);
  return cost;
}

}  // namespace caravan::estimate
