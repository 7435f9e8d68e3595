#include "launch/torchtitan/arguments.h"

#include <algorithm>

#include "launch/torchtitan/model.h"
#include "layout/split.h"

namespace caravan::launch::torchtitan {
namespace {

using cluster::Precision;
using estimate::Problem;
using framework::ContextComm;
using framework::Dispatch;
using layout::Layout;

struct Arguments {
  std::vector<Argument> all;

  template <typename Value>
  void add(std::string_view name, const Value& value) {
    all.push_back({std::string(name), fmt::format("{}", value)});
  }
};

std::string python_list(std::vector<std::string> texts) {
  for (std::string& text : texts) text = python_text(text);
  return '[' + join(texts) + ']';
}

std::string modules_per_chunk(const estimate::Plan& plan) {
  const auto ranges = layout::ranges_from(plan.layers_per_chunk);
  std::vector<std::string> chunks;
  for (const layout::LayerRange& range : ranges) {
    std::vector<std::string> modules;
    if (&range == &ranges.front()) modules.emplace_back(R"("tok_embeddings")");
    if (range.count > 0) modules.push_back(fmt::format("*layer_names({}, {})", range.first, range.end()));
    if (&range == &ranges.back()) modules.emplace_back(R"("norm", "lm_head")");
    chunks.push_back('[' + join(modules) + ']');
  }
  return '[' + join(chunks) + ']';
}

void add_parallelism(const Problem& problem, const estimate::Plan& plan, Arguments& out) {
  const Layout& layout = plan.layout;
  const int dp = layout.dp(problem.job);
  const int replicas = layout.zero == 0 ? dp : layout.replicas(problem.job);
  // A degree of 1 says that nothing is to be sharded. Where that is only what the ranks come to, it is "the rest".
  const bool is_rest = replicas == dp && (layout.zero == 2 || (layout.zero == 3 && dp > 1));
  out.add("parallelism.data_parallel_replicate_degree", replicas);
  out.add("parallelism.data_parallel_shard_degree", is_rest ? -1 : dp / replicas);
  // In a pipeline the plan gathers weights once a step, as torchtitan does by default.
  out.add("parallelism.fsdp_reshard_after_forward", layout.zero == 3 ? "\"default\"" : "\"never\"");
  out.add("parallelism.tensor_parallel_degree", layout.tp);
  out.add("parallelism.enable_sequence_parallel", python_flag(layout.sequence_parallel || layout.tp == 1));
  out.add("parallelism.context_parallel_degree", layout.cp);
  if (layout.cp > 1 && estimate::context_comm_of(problem) != ContextComm::AllToAll)
    out.add("parallelism.context_parallel_load_balancer", "HeadTailCPLoadBalancer.Config()");
  out.add("parallelism.expert_parallel_degree", layout.ep);
  out.add("parallelism.pipeline_parallel_degree", layout.pp);
  if (layout.pp == 1) return;
  out.add("parallelism.pipeline_parallel_schedule", python_text(kSchedules.at(static_cast<int>(layout.schedule))));
  out.add("parallelism.num_pp_microbatches", layout.micro_batches(problem.job));
  out.add("parallelism.pipeline_parallel_module_fqns_per_model_part", modules_per_chunk(plan));
}

void add_training(const Problem& problem, const Layout& layout, Arguments& out) {
  out.add("training.max_context_length", problem.job.seq);
  out.add("training.num_tokens_per_microbatch_per_dp_rank", std::int64_t{layout.micro_batch} * problem.job.seq);
  out.add("training.num_tokens_per_train_step", problem.job.tokens_per_step());
  out.add("training.mixed_precision_param",
          problem.software.precision == Precision::Fp32 ? "\"float32\"" : "\"bfloat16\"");
  out.add("training.enable_cpu_offload", python_flag(layout.offloads(layout::Offload::Optimizer)));
  // Graphs rule out dropless routing and a free number of documents in a sequence.
  out.add("training.disable_cuda_graphs", "True");
}

std::string loss(const Problem& problem) {
  const int chunks = loss_chunks(problem.software);
  const auto whole = fmt::format("{}.Config(global_vocab_size=model.vocab_size)",
                                 problem.model.mtp_layers.empty() ? "loss.CrossEntropyLoss" : "flavors.MTPLoss");
  return chunks == 1 ? whole : fmt::format("loss.ChunkedLossWrapper.Config(num_chunks={}, loss_fn={})", chunks, whole);
}

/// It compiles functions, not layers. These are all that each package has.
std::string compiled_regions(const Problem& problem) {
  if (!estimate::compiles(problem)) return "[]";
  const Package package = package_of(problem.model);
  std::vector<std::string> regions{"loss", "fused_binary_activation"};
  if (package != Package::QwenHybrid) regions.emplace_back("rope");
  if (package != Package::Llama) regions.emplace_back("fp32_to_bf16_split");
  if (package == Package::DeepSeek) regions.insert(regions.end(), {"moe_aux_loss", "mla_qk"});
  if (package == Package::QwenHybrid)
    regions.insert(regions.end(), {"gated_rmsnorm", "offset_rmsnorm", "partial_rope", "shared_expert_gate"});
  return python_list(regions);
}

/// Quantized experts take their tokens in multiples of this.
constexpr int kPadding = 128;

void add_converters(const Problem& problem, Arguments& out) {
  const Precision precision = problem.software.precision;
  if (!cluster::is_quantized(precision)) return;
  // Routers, gates, the head and projections too narrow for a block of scales stay in bf16.
  std::vector<std::string> linears{"attention.wo"};
  const Package package = package_of(problem.model);
  if (package == Package::DeepSeek) {
    linears.insert(linears.end(), {"attention.wq", "wkv_b"});
    if (precision == Precision::Fp8) linears.emplace_back("wkv_a");
  } else if (package == Package::QwenHybrid) {
    linears.insert(linears.end(), {"attention.wq", "attention.wk", "attention.wv", "in_proj_q", "in_proj_k",
                                   "in_proj_v", "in_proj_z", "out_proj"});
  } else {
    linears.emplace_back("wqkv");
  }
  const auto* const moe = problem.model.find<model::Moe>();
  if (problem.model.find<model::Mlp>() != nullptr) linears.emplace_back("feed_forward.w");
  if (moe != nullptr && moe->shared_width > 0) linears.emplace_back("shared_experts.w");
  const std::string_view format = precision == Precision::Fp8 ? "MXFP8" : "NVFP4";
  out.add(fmt::format("{}LinearConverter", format), "fqns=" + python_list(linears));
  if (moe != nullptr)
    out.add(fmt::format("{}GroupedLinearConverter", format), fmt::format("pad_multiple={}", kPadding));
}

std::string context_attention(const Problem& problem, const Layout& layout) {
  const bool ulysses = estimate::context_comm_of(problem) == ContextComm::AllToAll;
  const Package package = package_of(problem.model);
  if (package == Package::DeepSeek)
    return fmt::format("mla.MLAAttention: cp_mla.{}", ulysses ? "UlyssesMLAAttention" : "AllGatherKVMLAFlexAttention");
  std::vector<std::string> kernels{uses_flex_attention(problem, layout) ? "Flex" : "Varlen"};
  if (package == Package::GptOss) kernels.emplace_back("SlidingWindowFlex");
  for (std::string& kernel : kernels)
    kernel = fmt::format("common.{0}InnerAttention: cp_attention.{1}{0}InnerAttention", kernel,
                         ulysses ? "Ulysses" : "AllGatherKV");
  return join(kernels);
}

std::string lora_modules(const std::vector<std::string>& targets) {
  std::vector<std::string> modules;
  for (const auto& [name, projections] : fused_modules()) {
    if (targets.empty() || std::ranges::count(targets, projections.front()) > 0) modules.emplace_back(name);
  }
  return python_list(modules);
}

void add_transforms(const Problem& problem, const Layout& layout, Arguments& out) {
  const framework::Software& software = problem.software;
  if (layout.cp > 1)
    out.add("ContextParallelTransform", fmt::format("inner_attention_map={{{}}}", context_attention(problem, layout)));
  if (estimate::overlaps_tensor(problem, layout))
    out.add("AsyncTensorParallelTransform", "enable_sequence_parallel=True, disable_inplace_wgrad_accum=True");
  const Dispatch dispatch = estimate::dispatch_of(problem, layout);
  if (layout.ep > 1 && (dispatch == Dispatch::DeepEp || dispatch == Dispatch::HybridEp)) {
    out.add("TokenDispatcherTransform",
            fmt::format("dispatcher=token_dispatcher.{}TokenDispatcher, num_max_tokens_per_rank={}{}",
                        dispatch == Dispatch::DeepEp ? "DeepEP" : "HybridEP",
                        std::int64_t{layout.micro_batch} * problem.job.seq / layout.cp / layout.tp,
                        cluster::is_quantized(software.precision)
                            ? fmt::format(R"(, kwargs={{"pad_multiple": {}}})", kPadding)
                            : ""));
  }
  if (software.method == framework::Method::Lora) {
    out.add("LoRATransform", fmt::format("rank={}, alpha={}, target_modules={}", software.lora_rank,
                                         2 * software.lora_rank, lora_modules(software.lora_targets)));
  }
}

}  // namespace

const std::vector<FusedModule>& fused_modules() {
  static const std::vector<FusedModule> kModules{{"wqkv", {"q_proj", "k_proj", "v_proj"}},
                                                 {"wo", {"o_proj"}},
                                                 {"w13", {"gate_proj", "up_proj"}},
                                                 {"w2", {"down_proj"}}};
  return kModules;
}

int loss_chunks(const framework::Software& software) { return software.logit_chunks(); }

std::vector<Argument> arguments(const Problem& problem, const estimate::Plan& plan) {
  constexpr std::string_view kRecomputation[] = {"None", "activation_remat.DefaultActivationRematConfig()",
                                                 "activation_remat.FullActivationRematConfig()"};
  Arguments out;
  add_parallelism(problem, plan, out);
  add_training(problem, plan.layout, out);
  out.add("activation_remat", kRecomputation[static_cast<int>(plan.layout.recompute)]);
  out.add("loss", loss(problem));
  out.add("model.local_compile_regions", compiled_regions(problem));
  out.add("AdamW.moment_dtype",
          problem.software.state_precision == framework::StatePrecision::Bf16 ? "\"bfloat16\"" : "\"parameter\"");
  add_converters(problem, out);
  add_transforms(problem, plan.layout, out);
  return std::move(out.all);
}

}  // namespace caravan::launch::torchtitan
