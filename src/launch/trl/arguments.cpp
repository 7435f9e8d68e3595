#include "launch/trl/arguments.h"

#include <algorithm>

#include "launch/deepspeed/config.h"

namespace caravan::launch::trl {
namespace {

using cluster::Precision;
using estimate::Problem;
using estimate::Refusal;
using framework::Method;
using framework::Optimizer;
using framework::Software;
using framework::StatePrecision;
using layout::Layout;
using layout::Offload;

std::string flag(bool value) { return std::string(python_flag(value)); }

std::string compute_type(const Software& software) {
  return python_text(software.precision == Precision::Bf16   ? "bfloat16"
                     : software.precision == Precision::Fp16 ? "float16"
                                                             : "float32");
}

std::string optimizer_name(const Software& software, const Layout& layout) {
  if (software.optimizer == Optimizer::Sgd) return "sgd";
  if (software.state_precision != StatePrecision::Int8) return "adamw_torch_fused";
  // torchao's takes the sharded tensors of FSDP2.
  return layout.zero >= 2 ? "adamw_torch_8bit" : "adamw_bnb_8bit";
}

std::vector<Argument> settings(const Problem& problem, const Layout& layout) {
  const Software& software = problem.software;
  std::vector<Argument> all{{"max_length", std::to_string(problem.job.seq)},
                            {"per_device_train_batch_size", std::to_string(layout.micro_batch)},
                            {"gradient_accumulation_steps", std::to_string(layout.micro_batches(problem.job))},
                            {"gradient_checkpointing", flag(layout.recompute == layout::Recompute::Full)},
                            {"activation_offloading", flag(layout.offloads(Offload::Activations))},
                            {"bf16", flag(software.precision == Precision::Bf16)},
                            {"fp16", flag(software.precision == Precision::Fp16)},
                            {"torch_compile", flag(estimate::compiles(problem))},
                            {"optim", python_text(optimizer_name(software, layout))}};
  if (software.optimizer == Optimizer::Sgd) all.push_back({"optim_args", R"("momentum=0.9")"});
  if (uses_fsdp(layout)) {
    // Otherwise every rank keeps whole gradients until the last micro-batch.
    all.push_back({"accelerator_config", R"({"gradient_accumulation_kwargs": {"sync_each_batch": True}})"});
    all.push_back({"fsdp", "True"});
  }
  return all;
}

std::vector<Argument> loading(const Problem& problem, const Layout& layout) {
  const Software& software = problem.software;
  // DeepSpeed makes its own fp32 copy of the trained weights.
  const bool is_master = software.method == Method::Full && !uses_deepspeed(layout);
  const bool is_eager = software.attention == framework::AttentionKernel::Eager;
  std::vector<Argument> all{{"dtype", is_master ? R"("float32")" : compute_type(software)},
                            {"attn_implementation", python_text(is_eager ? "eager" : fused_attention(problem.model))}};
  if (problem.model.experts() > 0 && layout.ep == 1)
    all.push_back({"experts_implementation", python_text(software.grouped_gemm == false ? "eager" : "grouped_mm")});
  return all;
}

std::vector<Argument> spreading(const Software& software, const Layout& layout) {
  std::vector<Argument> all{{"ep", std::to_string(layout.ep)}, {"reshard_after_forward", flag(layout.zero == 3)}};
  if (software.precision != Precision::Fp32) {
    all.push_back({"mp_policy", fmt::format("torch.distributed.fsdp.MixedPrecisionPolicy(torch.{})",
                                            software.precision == Precision::Bf16 ? "bfloat16" : "float16")});
  }
  return all;
}

std::optional<Refusal> refusal_of_spreading(const Problem& problem, const Layout& layout) {
  if (layout.ep == 1) return std::nullopt;
  if (layout.zero < 2) return Refusal{"--ep without FSDP", "--zero 2 or 3"};
  if (layout.shard_degree > 0) return Refusal{"--ep with --shard-degree", "--shard-degree 0"};
  if (layout.offloads(Offload::Optimizer)) return Refusal{"--ep with an offloaded optimizer", "--offload none"};
  if (problem.software.grouped_gemm == false) return Refusal{"--ep without grouped GEMMs", "--grouped-gemm"};
  if (estimate::compiles(problem)) return Refusal{"--ep with --compile", "--no-compile"};
  return std::nullopt;
}

std::string list_of(std::vector<std::string> names) {
  for (std::string& name : names) name = python_text(name);
  return fmt::format("[{}]", join(names));
}

std::vector<Argument> adapters(const Problem& problem) {
  const std::vector<std::string>& targets = problem.software.lora_targets;
  const int rank = problem.software.lora_rank;
  std::vector<Argument> all{{"r", std::to_string(rank)},
                            {"lora_alpha", std::to_string(2 * rank)},
                            {"target_modules", targets.empty() ? R"("all-linear")" : list_of(targets)}};
  // transformers keeps a layer's experts in two tensors, which are not linear modules.
  std::vector<std::string> tensors;
  if (adapts_experts(problem, "up_proj")) tensors.emplace_back("experts.gate_up_proj");
  if (adapts_experts(problem, "down_proj")) tensors.emplace_back("experts.down_proj");
  if (!tensors.empty()) all.push_back({"target_parameters", list_of(tensors)});
  if (adapts_experts(problem, "up_proj")) {
    // One adapter stands for the two of the gate and the up projection. PEFT does this itself for only some families.
    all.push_back({"rank_pattern", fmt::format(R"({{"gate_up_proj": {}}})", 2 * rank)});
    all.push_back({"alpha_pattern", fmt::format(R"({{"gate_up_proj": {}}})", 4 * rank)});
  }
  return all;
}

std::vector<Argument> quantization(const Software& software, const Layout& layout) {
  return {{"load_in_4bit", "True"},
          {"bnb_4bit_quant_type", R"("nf4")"},
          {"bnb_4bit_use_double_quant", "True"},
          {"bnb_4bit_compute_dtype", compute_type(software)},
          // FSDP shards only weights that are stored as floating-point numbers.
          {"bnb_4bit_quant_storage", layout.zero == 3 ? compute_type(software) : R"("uint8")"}};
}

std::optional<Refusal> refusal_of_optimizer(const Software& software, const Layout& layout) {
  const bool is_8bit = software.state_precision == StatePrecision::Int8;
  if (software.optimizer == Optimizer::Sgd && is_8bit) return Refusal{"SGD in 8 bits", "--state-precision fp32"};
  if (uses_deepspeed(layout) && (is_8bit || software.optimizer == Optimizer::Sgd))
    return Refusal{"SGD or 8-bit moments with --zero 1", "--zero 0, 2 or 3"};
  if (is_8bit && layout.offloads(Offload::Optimizer)) return Refusal{"offloaded 8-bit moments", "--offload none"};
  return std::nullopt;
}

}  // namespace

std::string_view fused_attention(const model::Model& model) {
  const auto is_any = [&](std::initializer_list<std::string_view> families) {
    return std::ranges::count(families, model.family) > 0;
  };
  if (is_any({"bloom", "deepseek_v4", "mimo_v2_flash", "mpt"})) return "";
  const auto* const plain = model.find<model::Attention>();
  const auto* const latent = model.find<model::LatentAttention>();
  // FlexAttention skips the blocks between packed documents, where SDPA needs a whole mask. But it has no dropout.
  const bool has_flex =
      !is_any({"deepseek_v32", "gemma4", "gemma4_text", "glm_moe_dsa", "gpt2", "minimax_m3_vl_text", "olmoe"}) &&
      !is_recurrent(model) && (plain == nullptr || !plain->dropout) && (latent == nullptr || !latent->dropout);
  return has_flex ? "flex_attention" : is_any({"gemma2", "gpt_oss"}) ? "" : "sdpa";
}

bool is_recurrent(const model::Model& model) {
  return model.find<model::DeltaNet>() != nullptr || model.find<model::Mamba>() != nullptr;
}

bool adapts_experts(const Problem& problem, std::string_view projection) {
  const std::vector<std::string>& targets = problem.software.lora_targets;
  return problem.software.method != Method::Full && problem.model.experts() > 0 &&
         (targets.empty() || std::ranges::count(targets, projection) > 0);
}

Arguments arguments_for(const Problem& problem, const Layout& layout) {
  Arguments all{.settings = settings(problem, layout), .loading = loading(problem, layout)};
  if (uses_fsdp(layout)) {
    all.fsdp = {{"version", "2"},
                {"reshard_after_forward", flag(layout.zero == 3)},
                {"cpu_offload", flag(layout.offloads(Offload::Optimizer))}};
  }
  if (layout.ep > 1) all.spreading = spreading(problem.software, layout);
  if (layout.shard_degree > 0) {
    all.parallelism = {{"dp_replicate_size", std::to_string(layout.replicas(problem.job))},
                       {"dp_shard_size", std::to_string(layout.shard_degree)}};
  }
  if (problem.software.method != Method::Full) all.adapters = adapters(problem);
  if (problem.software.method == Method::Qlora) all.quantization = quantization(problem.software, layout);
  return all;
}

std::vector<Argument> arguments(const Problem& problem, const estimate::Plan& plan) {
  const Arguments parts = arguments_for(problem, plan.layout);
  std::vector<Argument> all;
  const auto add = [&](const std::string& prefix, const std::vector<Argument>& part) {
    for (const auto& [name, value] : part) all.push_back({prefix + name, value});
  };
  add("", parts.settings);
  add("fsdp_config.", parts.fsdp);
  add("parallelism_config.", parts.parallelism);
  if (uses_deepspeed(plan.layout)) {
    for (const auto& [path, value] : deepspeed::zero_entries(problem, plan.layout))
      all.push_back({"deepspeed." + path, value.on_one_line()});
  }
  add("parallelize.", parts.spreading);
  add("", parts.loading);
  add("LoraConfig.", parts.adapters);
  add("BitsAndBytesConfig.", parts.quantization);
  all.push_back({"compute_loss", estimate::fuses_loss(problem) ? "SFTTrainer's" : "transformers.Trainer's"});
  return all;
}

std::optional<Refusal> rule(const Problem& problem, const Layout& layout) {
  const Software& software = problem.software;
  if (const auto refusal = deepspeed::refusal_of_model(layout)) return refusal;
  if (const auto refusal = refusal_of_spreading(problem, layout)) return refusal;
  if (const auto refusal = refusal_of_optimizer(software, layout)) return refusal;
  if (uses_deepspeed(layout)) return deepspeed::refusal_of_state(software, layout);
  if (software.gradient_precision.value_or(Precision::Fp32) != Precision::Fp32)
    return Refusal{"16-bit gradients without DeepSpeed", "--gradient-precision fp32, or --zero 1"};
  if (layout.shard_degree == 1) return Refusal{"--shard-degree 1", "--zero 0"};
  if (!software.overlap) return Refusal{"--no-overlap without DeepSpeed", "--overlap, or --zero 1"};
  // bitsandbytes' state for a weight stays on the GPU that quantized it.
  if (software.method == Method::Qlora && layout.offloads(Offload::Optimizer))
    return Refusal{"an offloaded optimizer for --method qlora under FSDP", "--offload none or activations"};
  return std::nullopt;
}

}  // namespace caravan::launch::trl
