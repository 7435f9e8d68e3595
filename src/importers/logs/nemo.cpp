#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "importers/logs/formats.h"
#include "importers/logs/scan.h"
#include "launch/megatron/keys.h"

namespace caravan::importers::logs {
namespace {

/// Which of the two has listed its config, if one has.
constexpr std::string_view kConfigOf = "config of";
constexpr std::string_view kBridge = "Megatron-Bridge";
/// In the scratch: the key whose list may go on in the next line.
constexpr std::string_view kOpenList = "open list";

/// Their names for Megatron-LM's keys.
constexpr auto kSpellings = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"num_moe_experts", "num_experts"},
    {"gated_linear_unit", "swiglu"},
    {"sequence_length", "seq_length"},
    {"encoder_seq_length", "seq_length"},
    {"num_layers_in_first_pipeline_stage", "decoder_first_pipeline_num_layers"},
    {"num_layers_in_last_pipeline_stage", "decoder_last_pipeline_num_layers"},
    {"grad_reduce_in_fp32", "accumulate_allreduce_grads_in_fp32"},
    {"cuda_graph_scope", "cuda_graph_modules"},
    {"activations_checkpoint_granularity", "recompute_granularity"},
    {"activations_checkpoint_method", "recompute_method"},
    {"activations_checkpoint_num_layers", "recompute_num_layers"},
    {"ub_tp_comm_overlap", "tp_comm_overlap"},
    {"overlap_grad_sync", "overlap_grad_reduce"},
    {"use_flash_attention", "use_flash_attn"},
    {"override_vocab_size", "vocab_size"},
    {"bias", "add_bias_linear"},
});

/// Keys that amount to one of Megatron-LM's only with others, or by their value.
constexpr auto kOwnKeys = std::to_array<std::string_view>(
    {"devices", "num_nodes", "data_parallel_size", "precision", "activation", "share_embeddings_and_output_weights"});

/// Empty for one that does not matter.
std::string_view key_for(std::string_view name) {
  const auto* const spelling =
      std::ranges::find(kSpellings, name, &std::pair<std::string_view, std::string_view>::first);
  if (spelling != kSpellings.end()) return spelling->second;
  return launch::megatron::find_key(name) || std::ranges::count(kOwnKeys, name) > 0 ? name : "";
}

/// As Python prints a value of YAML, or one that is in quotes.
std::string_view plain(std::string_view value) {
  value = trim(value.substr(0, value.find("(Mcore default")));
  if (value.size() > 1 && value.front() == '\'' && value.back() == '\'') return value.substr(1, value.size() - 2);
  return value == "true" ? "True" : value == "false" ? "False" : value == "null" ? "None" : value;
}

/// A key may recur in several sections, and the first that gives it a value holds.
void state_once(std::string_view key, std::string_view value, Recorder& recorder) {
  if (!key.empty() && recorder.pending().text(key).empty()) recorder.state(key, plain(value));
}

/// "KEY: VALUE", or "- ITEM" under such a line with no value, behind any prefix.
void read_config_line(std::string_view line, Recorder& recorder) {
  const std::string list(recorder.scratch().text(kOpenList));
  if (!list.empty() && contains(line, "- ")) {
    const std::string_view item = plain(line.substr(line.rfind("- ") + 2));
    return recorder.state(list, trim(fmt::format("{} {}", recorder.pending().text(list), item)));
  }
  recorder.scratch().set(kOpenList, "");
  if (line.ends_with("name: distributed_fused_adam") || line.ends_with("name: mcore_distributed_optim"))
    recorder.state("use_distributed_optimizer", "True");
  std::size_t start = 0;
  for (std::size_t at = 0; at < line.size(); ++at) {
    const std::string_view key = line[at] == ':' ? key_for(line.substr(start, at - start)) : "";
    if (!key.empty()) {
      const std::string_view value = trim(line.substr(at + 1));
      const bool is_list = key.ends_with("_modules") || key == "moe_layer_freq" || key == "window_size";
      if (!value.empty()) state_once(key, value, recorder);
      if (value.empty() && is_list && !recorder.pending().has(key)) recorder.scratch().set(kOpenList, key);
      return;
    }
    if (line[at] == ' ' || line[at] == ':') start = at + 1;
  }
}

/// What NeMo, Lightning and Megatron Core say as they set up.
void read_start(std::string_view line, Recorder& recorder) {
  const auto state = [&](std::string_view key, std::optional<double> value) {
    if (value) recorder.state(key, fmt::format("{:.0f}", *value));
  };
  state("world_size", number_after(line, "processes registered. Starting with", " "));
  if (!contains(line, "[NeMo ")) return;
  std::string_view micro_batches = after(line, "setting number of microbatches to constant");
  state("micro-batches", take_number(micro_batches));
  for (const auto& [group, key] : {std::pair{"has tensor model parallel group: [", "tensor_model_parallel_size"},
                                   {"has pipeline model parallel group: [", "pipeline_model_parallel_size"},
                                   {"has context parallel group: [", "context_parallel_size"}}) {
    if (const std::string_view ranks = after(line, group); contains(ranks, "]"))
      state(key, static_cast<double>(std::ranges::count(ranks, ',') + 1));
  }
  for (const std::string_view field : split(after(line, "DistributedDataParallelConfig("), ','))
    state_once(key_for(field.substr(0, field.find('='))), after(field, "="), recorder);
}

/// "... | global_step: 7 | train_step_timing in s: 2.0 | ...", or a progress bar with "=" and commas.
void read_step(std::string_view line, Recorder& recorder) {
  constexpr std::string_view kTiming = "train_step_timing in s";
  if (!contains(line, kTiming) || !contains(line, "global_step")) return;
  const char* const sign = after(line, kTiming).starts_with('=') ? "=" : ":";
  const auto value = [&](std::string_view name) {
    std::string_view rest = after(line, std::string(name) + sign);
    return take_number(rest);
  };
  const auto number = value("global_step");
  const double time = value(kTiming).value_or(0);
  if (!number || time <= 0) return recorder.unreadable_step();
  if (const auto batch = value("global_batch_size"))
    recorder.restate("global_batch_size", fmt::format("{:.0f}", *batch));
  // It counts from 0.
  recorder.step({.number = static_cast<std::int64_t>(*number) + 1,
                 .time = Seconds(time),
                 .flop_rate = FlopRate(value("TFLOPS_per_GPU").value_or(0) * 1e12),
                 .loss = value("reduced_train_loss").value_or(0)},
                Recorder::Printers::EveryRank);
  recorder.not_finite(is_not_finite(after(line, "reduced_train_loss=")) ? "loss" : not_finite_figure(line));
  recorder.log().format = LogFormat::Nemo;
}

void read_bridge_figures(std::string_view line, Recorder& recorder) {
  if (contains(line, "MODEL_TFLOP/s/GPU")) recorder.log().format = LogFormat::MegatronBridge;
  for (const auto& [label, peak] : {std::pair{"mem-max-allocated-gigabytes:", &TrainingLog::peak_allocated},
                                    {"mem-max-reserved-gigabytes:", &TrainingLog::peak_reserved}}) {
    std::string_view rest = after(line, label);
    if (const auto size = take_number(rest)) recorder.memory(peak, Bytes(*size * 1e9));
  }
}

void complete_model(Statements& stated) {
  const auto fill = [&](std::string_view key, bool value) { stated.fill(key, value ? "True" : "False"); };
  if (stated.number("num_query_groups")) fill("group_query_attention", true);
  if (stated.has("activation")) fill("swiglu", stated.mentions("activation", "glu"));
  if (stated.has("share_embeddings_and_output_weights"))
    fill("untie_embeddings_and_output_weights", stated.off("share_embeddings_and_output_weights"));
  if (stated.mentions("precision", "16")) fill(stated.mentions("precision", "bf16") ? "bf16" : "fp16", true);
  // A list of YAML has lost its brackets.
  if (stated.mentions("moe_layer_freq", " "))
    stated.set("moe_layer_freq", fmt::format("[{}]", stated.text("moe_layer_freq")));
  if (!stated.on(kSummaryOnly)) return;
  // It lists only where the run departs from Megatron Core's defaults, and leaves out what is not Megatron Core's.
  stated.fill("position_embedding_type", "rope");
  fill("untie_embeddings_and_output_weights", true);
  fill("accumulate_allreduce_grads_in_fp32", false);
  fill("multi_latent_attention", stated.has("kv_lora_rank") || stated.has("q_lora_rank"));
  stated.fill("kv_lora_rank", "512");
  // Its recipes set both, so they go unlisted only where they have become the defaults.
  stated.fill("moe_token_dispatcher_type", "alltoall");
  fill("moe_grouped_gemm", true);
  launch::megatron::add_defaults(stated);
}

void complete_size(Statements& stated) {
  const auto figure = [&](const char* key) { return stated.number(key).value_or(0); };
  const auto fill = [&](const char* key, double value) {
    if (value >= 1 && !stated.number(key)) stated.set(key, fmt::format("{:.0f}", value));
  };
  double replica = 1;
  for (const char* const key : {"tensor_model_parallel_size", "context_parallel_size", "pipeline_model_parallel_size"})
    replica *= std::max(1.0, figure(key));
  fill("world_size", figure("devices") * figure("num_nodes"));
  fill("world_size", figure("data_parallel_size") * replica);
  if (const double parts = figure("world_size") / replica * figure("micro-batches"); parts > 0)
    fill("micro_batch_size", figure("global_batch_size") / parts);
}

}  // namespace

void read_nemo_line(std::string_view line, Recorder& recorder) {
  const bool is_summary = contains(line, "Configuration Summary (Non-Default Values vs Megatron Core)");
  const bool is_bridge = is_summary || contains(line, "------- Task Configuration -------");
  if (is_bridge || contains(line, "* Experiment configuration *")) {
    recorder.begin();
    recorder.state(kConfigOf, is_bridge ? kBridge : "NeMo");
    if (is_summary) recorder.state(kSummaryOnly, "True");
    return;
  }
  read_step(line, recorder);
  read_start(line, recorder);
  read_bridge_figures(line, recorder);
  if (recorder.has_begun() && recorder.pending().has(kConfigOf)) read_config_line(line, recorder);
}

void complete_nemo(Statements& stated, TrainingLog& log) {
  if (stated.text(kConfigOf) == kBridge) log.format = LogFormat::MegatronBridge;
  if (log.format != LogFormat::Nemo && log.format != LogFormat::MegatronBridge) return;
  complete_model(stated);
  complete_size(stated);
}

}  // namespace caravan::importers::logs
