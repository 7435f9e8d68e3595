#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/presets.h"
#include "importers/logs/formats.h"
#include "importers/logs/scan.h"
#include "model/config.h"
#include "model/totals.h"

namespace caravan::importers::logs {
namespace {

using framework::AttentionKernel;
using framework::Routing;
using framework::Software;
using framework::SoftwareRequest;
using layout::Layout;
using layout::Recompute;
using plan::ProblemRequest;
using plan::StatedRun;

// The lines.

constexpr auto kNone = std::string_view::npos;

/// Only these are kept: a restart changes others, such as `load`, without changing the work.
constexpr std::string_view kArguments =
    " world_size seq_length global_batch_size micro_batch_size tensor_model_parallel_size context_parallel_size"
    " pipeline_model_parallel_size virtual_pipeline_model_parallel_size expert_model_parallel_size"
    " moe_expert_parallel_size expert_tensor_parallel_size ds_sequence_parallel_size sequence_parallel"
    " use_distributed_optimizer use_torch_fsdp2 use_custom_fsdp use_megatron_fsdp data_parallel_sharding_strategy"
    " deepspeed zero_stage recompute_granularity recompute_method recompute_num_layers checkpoint_activations"
    " optimizer_cpu_offload cpu_optimizer bf16 fp16 fp8 use_flash_attn use_flash_attn_v1 use_flash_attn_v2"
    " use_flash_attn_triton transformer_impl attention_backend overlap_grad_reduce tp_comm_overlap optimizer"
    " moe_router_force_load_balancing moe_expert_capacity_factor num_layers hidden_size ffn_hidden_size"
    " num_attention_heads group_query_attention num_query_groups num_key_value_heads kv_channels swiglu"
    " padded_vocab_size vocab_size untie_embeddings_and_output_weights position_embedding_type"
    " use_rotary_position_embeddings max_position_embeddings normalization add_bias_linear qk_layernorm hidden_dropout"
    " multi_latent_attention q_lora_rank kv_lora_rank qk_head_dim qk_pos_emb_head_dim v_head_dim num_experts"
    " moe_router_topk topk moe_ffn_hidden_size moe_shared_expert_intermediate_size moe_layer_freq expert_interval"
    " mtp_num_layers hybrid_override_pattern ";

/// "NAME ........ VALUE" is an argument, and "NAME ........: (MIN, MAX)" or "NAME ........: MAX" a timer.
void read_dotted(std::string_view line, Recorder& recorder) {
  const std::size_t dots = line.find(" ...");
  const std::size_t end = dots == kNone ? kNone : line.find_first_not_of('.', dots + 1);
  if (end == kNone) return;
  const std::string_view front = trim(line.substr(0, dots));
  const std::string_view name = front.substr(front.find_last_of(" \t:]") + 1);
  if (line[end] == ':') {
    const std::string_view figures = line.substr(end + 1);
    std::string_view most = contains(figures, "(") ? after(figures, contains(figures, ", ") ? ", " : ",") : figures;
    if (const auto time = take_number(most)) recorder.timer(name, Seconds(*time / 1e3));
    return;
  }
  // DeepSpeed prints its own settings in the same style, and its world_size counts only data-parallel ranks.
  if (contains(front, "config.py:") || !contains(kArguments, fmt::format(" {} ", name))) return;
  recorder.state(name, trim(line.substr(end)));
}

/// From the last "iteration N/ TOTAL".
std::optional<double> step_number(std::string_view text) {
  std::optional<double> number;
  while (!(text = after(text, "iteration")).empty()) {
    if (const auto found = number_after(text, "", "/")) number = found;
  }
  return number;
}

/// Megatron leaves a loss that is not finite out of the line. In fp16 it skips a step whose gradients overflow and
/// lowers the loss scale, which is routine until the scale can go no lower.
std::string_view not_finite_in_step(std::string_view fields) {
  const auto value = [&](std::string_view label) {
    std::string_view rest = after(fields, label);
    return take_number(rest).value_or(0);
  };
  if (value("number of nan iterations:") > 0) return "loss";
  const std::string_view figure = not_finite_figure(fields);
  const bool overflow = figure != "loss" && value("number of skipped iterations:") > 0 && value("loss scale:") > 1;
  return overflow ? "" : figure;
}

/// What an evaluation prints, and the errors with which a rank stops on a NaN.
std::string_view not_finite_between_steps(std::string_view line) {
  if (contains(line, "found NaN in") || contains(line, "found Inf in") ||
      is_not_finite(after(line, "Unexpected result ")))
    return contains(line, "grad norm") ? "gradient norm" : "loss";
  return contains(line, "validation loss at") ? not_finite_figure(line) : "";
}

void read_step(std::string_view before, std::string_view fields, Recorder& recorder) {
  // Primus prints "current/average".
  constexpr std::string_view kEnds = " /|";
  const auto number = step_number(before);
  const bool in_seconds = fields.starts_with("s)");
  // Megatron always prints decimals, so where there is no point a comma is the decimal mark.
  std::string figure(fields.substr(0, fields.find('|')));
  if (!contains(figure, ".")) std::ranges::replace(figure, ',', '.');
  const double time = number_after(figure, "):", " /").value_or(0) / (in_seconds ? 1 : 1e3);
  if (!number || time <= 0) return recorder.unreadable_step();

  // The batch of the arguments is the one that a ramp-up ends with.
  if (const auto batch = number_after(fields, "global batch size:", kEnds)) {
    recorder.restate("global_batch_size", fmt::format("{:.0f}", *batch));
  }
  const double tflops =
      number_after(fields, "(TFLOP/s/GPU):", kEnds).value_or(number_after(fields, " TFLOPs:", kEnds).value_or(0));
  recorder.step({.number = static_cast<std::int64_t>(*number),
                 .time = Seconds(time),
                 .flop_rate = FlopRate(tflops * 1e12),
                 .loss = number_after(fields, "lm loss:", kEnds).value_or(0)},
                Recorder::Printers::OneRank);
  recorder.not_finite(not_finite_in_step(fields));
  if (contains(before, "consumed tokens:") && contains(fields, "actual seqlen:")) {
    recorder.log().format = LogFormat::MegatronDeepSpeed;
  } else if (contains(fields.substr(0, fields.find('|')), "/")) {
    recorder.log().format = LogFormat::Primus;
  }
}

void read_steps(std::string_view line, Recorder& recorder) {
  constexpr std::string_view kLabel = "elapsed time per iteration (";
  for (std::size_t at = line.find(kLabel); at != kNone;) {
    const std::string_view before = line.substr(0, at);
    line.remove_prefix(at + kLabel.size());
    at = line.find(kLabel);
    read_step(before, line.substr(0, at), recorder);
  }
}

void read_memory(std::string_view line, Recorder& recorder) {
  while (!(line = after(line, "| max allocated:")).empty()) {
    if (const auto size = take_number(line)) recorder.memory(&TrainingLog::peak_allocated, *size * kMiB);
    line = after(line, "| max reserved:");
    if (const auto size = take_number(line)) recorder.memory(&TrainingLog::peak_reserved, *size * kMiB);
  }
}

// The model that the arguments describe.

std::int64_t kv_heads(const Statements& stated) {
  const std::int64_t heads = stated.count("num_attention_heads");
  // Without grouping, num_query_groups keeps its default of 1.
  if (stated.off("group_query_attention")) return heads;
  return stated.count("num_query_groups", stated.count("num_key_value_heads", heads));
}

std::int64_t mlp_width(const Statements& stated) {
  return stated.count("ffn_hidden_size", 4 * stated.count("hidden_size"));
}

bool has_shape(const model::Model& model, const Statements& stated) {
  const std::int64_t experts = stated.count("num_experts");
  const auto* attention = model.find<model::Attention>();
  const auto* mlp = model.find<model::Mlp>();
  const auto* moe = model.find<model::Moe>();
  const std::int64_t width = mlp_width(stated);
  return model.layer_count() == stated.count("num_layers") && model.hidden == stated.count("hidden_size") &&
         model.experts() == (experts > 1 ? experts : 0) &&
         (attention == nullptr ||
          (attention->heads == stated.count("num_attention_heads") && attention->kv_heads == kv_heads(stated))) &&
         (moe == nullptr || moe->top_k == stated.count("moe_router_topk", moe->top_k)) &&
         ((mlp != nullptr && mlp->width == width) ||
          (moe != nullptr && moe->width == stated.count("moe_ffn_hidden_size", width)));
}

/// Among presets of the same shape, the logged parameter count decides.
std::optional<LoggedModel> matching_preset(const Statements& stated, std::optional<double> parameters) {
  std::optional<LoggedModel> best;
  double least = INFINITY;
  for (const std::string& name : preset_names("models")) {
    const model::Model model = model::load_model(name);
    if (!has_shape(model, stated)) continue;
    const double miss = std::abs(static_cast<double>(model::count_parameters(model).total) - parameters.value_or(0));
    if (miss >= least) continue;
    least = miss;
    best = {.preset = name, .source = "a preset with the shape of its arguments"};
  }
  return best;
}

std::string attention_table(const Statements& stated, bool bias) {
  std::string text = fmt::format("\n[attention]\nheads = {}\nbias = {}\n", stated.count("num_attention_heads"), bias);
  const auto copy = [&](const char* name, const char* key) {
    if (stated.count(key) > 0) text += fmt::format("{} = {}\n", name, stated.count(key));
  };
  if (!stated.on("multi_latent_attention")) {
    copy("head_dim", "kv_channels");
    return text + fmt::format("kv_heads = {}\nqk_norm = {}\n", kv_heads(stated), stated.on("qk_layernorm"));
  }
  copy("q_rank", "q_lora_rank");
  copy("kv_rank", "kv_lora_rank");
  copy("head_dim", "qk_head_dim");
  copy("rotary_dim", "qk_pos_emb_head_dim");
  copy("value_dim", "v_head_dim");
  return text;
}

std::string moe_table(const Statements& stated, bool gated) {
  if (stated.count("num_experts") <= 1) return "";
  // moe_layer_freq is a period, or a list with a 1 for each sparse layer.
  std::int64_t dense_layers = 0;
  std::int64_t every = stated.count("moe_layer_freq", stated.count("expert_interval", 1));
  if (const std::string_view pattern = stated.text("moe_layer_freq"); pattern.starts_with('[')) {
    dense_layers = std::ranges::count(pattern, '0');
    every = 1;
  }
  return fmt::format(
      "\n[moe]\nexperts = {}\ntop_k = {}\nwidth = {}\ngated = {}\nshared_width = {}\ndense_layers = {}\nevery = {}\n",
      stated.count("num_experts"), stated.count("moe_router_topk", stated.count("topk", 2)),
      stated.count("moe_ffn_hidden_size", mlp_width(stated)), gated,
      stated.count("moe_shared_expert_intermediate_size"), dense_layers, every);
}

/// What the arguments leave out takes Megatron's defaults, which are GPT-2's.
std::string describe(const Statements& stated, std::int64_t vocabulary) {
  const bool gated = stated.on("swiglu");
  const bool bias = !stated.off("add_bias_linear");
  const std::string_view positions = stated.text("position_embedding_type");
  const bool learned =
      !stated.on("use_rotary_position_embeddings") && (positions.empty() || contains(positions, "absolute"));
  return fmt::format(
      "version = 1\nlayers = {}\nhidden = {}\nvocabulary = {}\ntied = {}\npositions = {}\nnorm_bias = {}\n"
      "dropout = {}\npredictors = {}\n{}\n[mlp]\nwidth = {}\ngated = {}\nbias = {}\n{}",
      stated.count("num_layers"), stated.count("hidden_size"), vocabulary,
      !stated.on("untie_embeddings_and_output_weights"),
      learned ? stated.count("max_position_embeddings", stated.count("seq_length")) : 0,
      to_lower(stated.text("normalization")) != "rmsnorm", stated.number("hidden_dropout").value_or(0.1),
      stated.count("mtp_num_layers"), attention_table(stated, bias), mlp_width(stated), gated, bias,
      moe_table(stated, gated));
}

void find_megatron_model(const Statements& stated, TrainingLog& log) {
  constexpr std::int64_t kGpt2Vocabulary = 50304;
  if (stated.count("num_layers") == 0 || stated.count("hidden_size") == 0 || stated.count("num_attention_heads") == 0) {
    return;
  }
  if (!stated.text("hybrid_override_pattern").empty()) {
    log.notes.emplace_back("the shape of a hybrid model is not read from the log");
    return;
  }
  const std::int64_t vocabulary = stated.count("padded_vocab_size", stated.count("vocab_size"));
  if (vocabulary == 0 || !stated.has("swiglu")) log.model = matching_preset(stated, log.parameters);
  if (log.model) return;
  log.model = {.description = describe(stated, vocabulary > 0 ? vocabulary : kGpt2Vocabulary),
               .source = "its arguments"};
  if (vocabulary == 0) log.model->source += fmt::format(", assuming GPT-2's vocabulary of {}", kGpt2Vocabulary);
  if (!stated.has("swiglu")) log.model->source += ", assuming two-matrix MLPs";
}

// The settings that they amount to.

void add_degrees(const Statements& stated, StatedRun& run) {
  const auto copy = [&](auto member, const char* key) {
    run.state_count(member, stated.number(key).value_or(0), {key});
  };
  copy(&ProblemRequest::gpus, "world_size");
  copy(&ProblemRequest::seq, "seq_length");
  copy(&ProblemRequest::global_batch, "global_batch_size");
  copy(&Layout::micro_batch, "micro_batch_size");
  copy(&Layout::tp, "tensor_model_parallel_size");
  copy(&Layout::cp,
       stated.count("ds_sequence_parallel_size") > 1 ? "ds_sequence_parallel_size" : "context_parallel_size");
  copy(&Layout::pp, "pipeline_model_parallel_size");
  copy(&Layout::vpp, "virtual_pipeline_model_parallel_size");
  // A dense run states these too, with values that mean nothing.
  if (stated.count("num_experts") <= 1) return;
  copy(&Layout::ep,
       stated.count("moe_expert_parallel_size") > 1 ? "moe_expert_parallel_size" : "expert_model_parallel_size");
  copy(&Layout::etp, "expert_tensor_parallel_size");
}

void add_zero(const Statements& stated, bool deepspeed, StatedRun& run) {
  if (const auto stage = stated.number("zero_stage"); deepspeed && stage) {
    run.state(&Layout::zero, StatedRun::to_int(*stage), {"zero_stage"});
  } else if (stated.on("use_torch_fsdp2")) {
    run.state(&Layout::zero, 3, {"use_torch_fsdp2"});
  } else if (stated.on("use_custom_fsdp") || stated.on("use_megatron_fsdp")) {
    const std::string_view strategy = stated.text("data_parallel_sharding_strategy");
    const int sharded = contains(strategy, "optim") + contains(strategy, "grads") + contains(strategy, "params");
    run.state(&Layout::zero, sharded, {"data_parallel_sharding_strategy"});
  } else if (stated.has("use_distributed_optimizer")) {
    run.state(&Layout::zero, stated.on("use_distributed_optimizer") ? 1 : 0, {"use_distributed_optimizer"});
  }
}

void add_recomputation(const Statements& stated, TrainingLog& log) {
  const std::string granularity = to_lower(stated.text("recompute_granularity"));
  const std::vector<Recompute> modes = all_values<Recompute>();
  const auto mode = std::ranges::find(modes, granularity.empty() ? "none" : granularity, name_of<Recompute>);
  if (stated.on("checkpoint_activations")) {
    log.settings.state(&Layout::recompute, Recompute::Full, {"checkpoint_activations"});
  } else if (mode == modes.end()) {
    log.notes.push_back(fmt::format("recompute_granularity is {}, which is not known", quote(granularity)));
  } else if (stated.has("recompute_granularity")) {
    log.settings.state(&Layout::recompute, *mode, {"recompute_granularity"});
  }
  const std::int64_t chunk = stated.count("num_layers") /
                             std::max<std::int64_t>(1, stated.count("pipeline_model_parallel_size")) /
                             std::max<std::int64_t>(1, stated.count("virtual_pipeline_model_parallel_size"));
  const std::int64_t recomputed = stated.count("recompute_num_layers", chunk);
  if (granularity == "full" && stated.text("recompute_method") == "block" && recomputed < chunk) {
    log.notes.push_back(
        fmt::format("the run recomputes {} of a chunk's {} layers; the prediction recomputes all", recomputed, chunk));
  }
}

void add_memory_savers(const Statements& stated, StatedRun& run) {
  for (const char* const key : {"optimizer_cpu_offload", "cpu_optimizer"}) {
    if (stated.on(key)) run.state(&Layout::offload, layout::Offload::Optimizer, {key});
  }
  if (stated.has("sequence_parallel"))
    run.state(&Layout::sequence_parallel, stated.on("sequence_parallel"), {"sequence_parallel"});
}

void add_precision(const Statements& stated, StatedRun& run) {
  using cluster::Precision;
  if (!stated.text("fp8").empty() && !stated.off("fp8")) {
    run.state(&Software::precision, Precision::Fp8, {"fp8"});
  } else if (stated.on("bf16")) {
    run.state(&Software::precision, Precision::Bf16, {"bf16"});
  } else if (stated.on("fp16")) {
    run.state(&Software::precision, Precision::Fp16, {"fp16"});
  } else if (stated.off("bf16") && stated.off("fp16")) {
    run.state(&Software::precision, Precision::Fp32, {"bf16, fp16"});
  } else if (stated.off("bf16")) {
    run.state(&Software::precision, Precision::Fp16, {.text = "bf16 is off", .assumed = true});
  }
}

void add_kernels(const Statements& stated, StatedRun& run) {
  const std::string_view backend = stated.text("attention_backend");
  const bool flash = stated.on("use_flash_attn") || stated.on("use_flash_attn_v1") || stated.on("use_flash_attn_v2") ||
                     stated.on("use_flash_attn_triton");
  if (contains(backend, "unfused") || contains(backend, "local")) {
    run.state(&Software::attention, AttentionKernel::Eager, {"attention_backend"});
  } else if (stated.text("transformer_impl") == "transformer_engine") {
    run.state(&Software::attention, AttentionKernel::Flash, {"transformer_impl"});
  } else if (stated.has("use_flash_attn") || stated.has("use_flash_attn_v2")) {
    run.state(&Software::attention, flash ? AttentionKernel::Flash : AttentionKernel::Eager, {"use_flash_attn"});
  }
  if (stated.has("overlap_grad_reduce")) {
    const bool any = stated.on("overlap_grad_reduce") || stated.on("tp_comm_overlap") || stated.on("use_torch_fsdp2");
    run.state(&Software::overlap, any, {"overlap_grad_reduce, tp_comm_overlap"});
  }
  const std::string_view optimizer = stated.text("optimizer");
  if (optimizer == "sgd") run.state(&Software::optimizer, framework::Optimizer::Sgd, {"optimizer"});
  if (contains(optimizer, "muon")) run.state(&Software::optimizer, framework::Optimizer::Muon, {"optimizer"});
}

void add_routing(const Statements& stated, StatedRun& run) {
  if (stated.count("num_experts") <= 1) return;
  if (stated.on("moe_router_force_load_balancing")) {
    run.state(&Software::routing, Routing::Balanced, {"moe_router_force_load_balancing"});
  } else if (stated.has("moe_expert_capacity_factor")) {
    const bool capped = stated.number("moe_expert_capacity_factor").has_value();
    run.state(&Software::routing, capped ? Routing::Capacity : Routing::Dropless, {"moe_expert_capacity_factor"});
  }
}

/// Sequence parallelism came with `recompute_granularity`, and flash attention and the overlaps after it.
void add_age(const Statements& stated, TrainingLog& log) {
  const bool old_names = stated.has("checkpoint_activations") || log.timers.contains("backward-params-all-reduce");
  if (!old_names || stated.has("recompute_granularity")) return;
  const StatedRun::Source age{.text = "the log is from an early Megatron", .assumed = true};
  log.settings.state(&Layout::sequence_parallel, false, age);
  log.settings.state(&Software::attention, AttentionKernel::Eager, age);
  log.settings.state(&Software::overlap, false, age);
}

}  // namespace

void read_megatron_line(std::string_view line, Recorder& recorder) {
  if (contains(line, "-- arguments --")) return recorder.begin();
  read_dotted(line, recorder);
  read_steps(line, recorder);
  recorder.not_finite(not_finite_between_steps(line));
  read_memory(line, recorder);
  for (const std::string_view field : split(after(line, "time (ms) |"), '|')) {
    std::string_view value = after(field, ":");
    if (const auto time = take_number(value)) recorder.timer(field.substr(0, field.find(':')), Seconds(*time / 1e3));
  }
  if (const auto size = number_after(after(line, "padded vocab"), "new size:", ")")) {
    recorder.state("padded_vocab_size", fmt::format("{:.0f}", *size));
  }
  std::string_view billions = after(line, "Total number of parameters in billions:");
  if (const auto count = take_number(billions)) recorder.log().parameters = *count * 1e9;
}

void interpret_megatron(const Statements& stated, TrainingLog& log) {
  if (stated.has("deepspeed")) log.format = LogFormat::MegatronDeepSpeed;
  const bool deepspeed = log.format == LogFormat::MegatronDeepSpeed && !stated.off("deepspeed");
  log.settings.state(&SoftwareRequest::framework, deepspeed ? "deepspeed" : "megatron", {"its format"});
  add_degrees(stated, log.settings);
  add_zero(stated, deepspeed, log.settings);
  add_recomputation(stated, log);
  add_memory_savers(stated, log.settings);
  add_precision(stated, log.settings);
  add_kernels(stated, log.settings);
  add_routing(stated, log.settings);
  add_age(stated, log);
  if (stated.has("mtp_num_layers") && stated.count("mtp_num_layers") == 0)
    log.settings.state(&SoftwareRequest::mtp, false, {"mtp_num_layers"});
  find_megatron_model(stated, log);
}

}  // namespace caravan::importers::logs
