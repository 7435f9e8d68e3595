#include "framework/framework.h"

#include "base/presets.h"
#include "model/family.h"

namespace caravan::framework {
namespace {

template <Named Enum>
std::vector<Enum> read_choices(const Field& list, bool may_be_empty = false) {
  if (!list.present()) return all_values<Enum>();
  std::vector<Enum> values;
  for (const Field& item : list.items()) values.push_back(item.choice<Enum>());
  if (values.empty() && !may_be_empty) list.refuse("must not be empty");
  return values;
}

std::vector<int> read_zero_stages(const Field& list) {
  std::vector<int> stages;
  for (const Field& item : list.items()) stages.push_back(static_cast<int>(item.integer({0, 3})));
  return stages.empty() ? std::vector{0, 1, 2, 3} : stages;
}

/// Overwrites the values that a table has.
struct Reader {
  Field table;

  void flag(std::string_view key, bool& value) const { value = table[key].flag(value); }
  void share(std::string_view key, double& value) const { value = table[key].number(0, 1, value); }
  void factor(std::string_view key, double& value) const { value = table[key].number(1e-3, 100, value); }
  void amount(std::string_view key, double& value) const { value = table[key].number(0, 100, value); }
  void time(std::string_view key, Seconds& value) const { value = table[key].seconds(value); }
  void size(std::string_view key, Bytes& value) const { value = table[key].bytes(value); }
  template <typename MaybeMonth>
  void month(std::string_view key, MaybeMonth& value) const {
    if (const Field field = table[key]; field.present()) value = Month::parse(field.text(), field.where());
  }
  void count(std::string_view key, int& value, Range range) const {
    value = static_cast<int>(table[key].integer(range, value));
  }
};

Rules read_rules(const Reader& in) {
  Rules rules{.axes = read_choices<Axis>(in.table["axes"], true),
              .precisions = read_choices<cluster::Precision>(in.table["precisions"]),
              .recompute = read_choices<layout::Recompute>(in.table["recompute"]),
              .offload = read_choices<layout::Offload>(in.table["offload"]),
              .schedules = read_choices<layout::ScheduleKind>(in.table["schedules"]),
              .methods = read_choices<Method>(in.table["methods"])};
  rules.zero_stages = read_zero_stages(in.table["zero"]);
  in.count("highest_zero_with_pipeline", rules.highest_zero_with_pipeline, {0, 3});
  if (const Field families = in.table["families"]; families.is_text() && families.text() == "trainable") {
    rules.families = model::trainable_types();
  } else {
    for (const Field& item : families.items()) rules.families.push_back(printable(item.text()));
  }
  for (const Field& item : in.table["cpu_precisions"].items())
    rules.cpu_precisions.push_back(item.choice<cluster::Precision>());
  in.flag("fixed_settings", rules.fixed_settings);
  in.flag("copies_kv_heads", rules.copies_kv_heads);
  in.flag("moe_needs_sequence_parallel", rules.moe_needs_sequence_parallel);
  in.flag("needs_sequence_parallel", rules.needs_sequence_parallel);
  in.flag("pipelines_tied_embeddings", rules.pipelines_tied_embeddings);
  in.flag("offloads_activations_with_pipeline", rules.offloads_activations_with_pipeline);
  in.flag("chunks_without_layers", rules.chunks_without_layers);
  in.flag("interleaves_full_pipelines_only", rules.interleaves_full_pipelines_only);
  in.flag("splits_experts_with_bias", rules.splits_experts_with_bias);
  in.flag("mixes_zero3_experts", rules.mixes_zero3_experts);
  in.flag("uneven_chunks", rules.uneven_chunks);
  rules.partial_recompute = in.table["partial_recompute"].choice<PartialRecompute>(rules.partial_recompute);
  in.flag("reorders", rules.reorders);
  in.flag("offloads_unsharded_optimizer", rules.offloads_unsharded_optimizer);
  in.flag("pipelines_predictors", rules.pipelines_mtp_layers);
  in.flag("experts_on_shards", rules.experts_on_shards);
  in.flag("pytorch_schedules", rules.pytorch_schedules);
  in.flag("hybrid_shards", rules.hybrid_shards);
  in.flag("trains_mtp_layers", rules.trains_mtp_layers);
  in.flag("trades_heads", rules.trades_heads);
  return rules;
}

StateBytes read_state(const Reader& in, StateBytes state) {
  in.size("weight", state.weight);
  in.size("gradient", state.gradient);
  in.size("master", state.master);
  in.size("moments", state.moments);
  in.size("reduced", state.reduced);
  in.size("quantized_copies", state.quantized_copies);
  return state;
}

Design read_design(const Reader& in) {
  Design design;
  in.flag("selective_by_operation", design.selective_by_operation);
  in.flag("selective_saves_gemms", design.selective_saves_gemms);
  in.flag("selective_by_module", design.selective_by_module);
  in.flag("selective_feed_forward", design.selective_feed_forward);
  in.flag("reduces_by_layer", design.reduces_by_layer);
  in.flag("pairs_passes", design.pairs_passes);
  in.flag("splits_by_flops", design.splits_by_flops);
  in.flag("scatters_pipeline_messages", design.scatters_pipeline_messages);
  in.flag("native_attention", design.native_attention);
  in.flag("fused_accumulation", design.fused_accumulation);
  in.flag("fused_experts", design.fused_experts);
  in.flag("own_gpu_kernels", design.own_gpu_kernels);
  in.flag("tf32", design.tf32);
  design.dispatch = in.table["dispatch"].choice<Dispatch>(design.dispatch);
  design.context_comm = in.table["context_comm"].choice<ContextComm>(design.context_comm);
  in.flag("compiles", design.compiles);
  in.flag("fuses_loss", design.fuses_loss);
  in.flag("hop_plans", design.hop_plans);
  in.flag("adapts_experts", design.adapts_experts);
  in.flag("recomputes_scans", design.recomputes_scans);
  in.flag("offloads_shards", design.offloads_shards);
  in.flag("gathers_quantized", design.gathers_quantized);
  in.flag("fuses_casts", design.fuses_casts);
  in.flag("causal_softmax", design.causal_softmax);
  in.flag("saves_fp8_inputs", design.saves_fp8_inputs);
  in.flag("saves_gathered_inputs", design.saves_gathered_inputs);
  in.flag("overlapped_gemms_regather", design.overlapped_gemms_regather);
  in.flag("saves_gathered_keys", design.saves_gathered_keys);
  in.flag("fsdp2", design.fsdp2);
  in.flag("autocasts", design.autocasts);
  in.flag("widens_frozen_weights", design.widens_frozen_weights);
  in.flag("merges_expert_adapters", design.merges_expert_adapters);
  in.size("loss_tile", design.loss_tile);
  in.count("loss_chunk_tokens", design.loss_chunk_tokens, {0, 1 << 20});
  design.gpu_loss_chunk_tokens = design.loss_chunk_tokens;
  in.count("gpu_loss_chunk_tokens", design.gpu_loss_chunk_tokens, {0, 1 << 20});
  in.count("loss_chunks", design.loss_chunks, {1, 1 << 20});
  for (const Field& item : in.table["lora_targets"].items()) design.lora_targets.push_back(item.text());
  return design;
}

Speed read_speed(const Reader& in) {
  Speed speed;
  in.factor("gemm", speed.gemm);
  in.factor("expert_gemm", speed.expert_gemm);
  in.factor("attention", speed.attention);
  in.factor("ring_attention", speed.ring_attention);
  if (const Field share = in.table["dispatch"]; share.present()) speed.dispatch = share.number(1e-3, 100);
  speed.lockstep = in.table["lockstep"].number(0, 10, speed.lockstep);
  speed.balanced_skew = in.table["balanced_skew"].number(1, 100, speed.balanced_skew);
  in.factor("stream_passes", speed.stream_passes);
  in.factor("permute_passes", speed.permute_passes);
  in.factor("score_passes", speed.score_passes);
  in.factor("logit_passes", speed.logit_passes);
  in.factor("cast_passes", speed.cast_passes);
  in.factor("expert_bias_passes", speed.expert_bias_passes);
  in.factor("fp8_expert_passes", speed.fp8_expert_passes);
  in.factor("dequantize_passes", speed.dequantize_passes);
  in.factor("optimizer_passes", speed.optimizer_passes);
  in.factor("eager_passes", speed.eager_passes);
  in.factor("unfused_loss_passes", speed.unfused_loss_passes);
  in.share("graphed_issue", speed.graphed_issue);
  in.time("operation", speed.operation);
  speed.routed_operation = speed.operation;
  in.time("routed_operation", speed.routed_operation);
  in.time("expert", speed.expert);
  in.time("collective", speed.collective);
  in.time("pipeline_pass", speed.pipeline_pass);
  in.time("step", speed.step);
  if (const Field spread = in.table["load_spread"]; spread.present()) speed.load_spread = spread.number(0, 100);
  in.share("uncertainty", speed.uncertainty);
  return speed;
}

Overlap read_overlap(const Reader& in) {
  Overlap overlap;
  in.share("tensor", overlap.tensor);
  in.share("tensor_backward", overlap.tensor_backward);
  in.share("context", overlap.context);
  in.share("expert", overlap.expert);
  in.share("paired", overlap.paired);
  in.share("pipeline", overlap.pipeline);
  in.share("gradients", overlap.gradients);
  in.share("sharded", overlap.sharded);
  return overlap;
}

Footprint read_footprint(const Reader& in) {
  Footprint footprint;
  in.amount("norm", footprint.norm);
  in.amount("activation", footprint.activation);
  in.amount("eager_norm", footprint.eager_norm);
  in.amount("eager_activation", footprint.eager_activation);
  in.amount("eager_norm_weight", footprint.eager_norm_weight);
  in.amount("eager_clamped_activation", footprint.eager_clamped_activation);
  in.amount("routed_copies", footprint.routed_copies);
  in.amount("permute_copies", footprint.permute_copies);
  in.size("logit", footprint.logit);
  in.size("unfused_logit", footprint.unfused_logit);
  in.size("eager_logit", footprint.eager_logit);
  in.size("eager_split_logit", footprint.eager_split_logit);
  in.amount("buffer_layers", footprint.buffer_layers);
  in.size("buffers", footprint.buffers);
  in.amount("slack", footprint.slack);
  in.amount("state_slack", footprint.state_slack);
  in.share("uncertainty", footprint.uncertainty);
  return footprint;
}

Since read_since(const Reader& in) {
  Since since;
  in.month("deepep", since.deepep);
  in.month("hybridep", since.hybridep);
  in.month("expert_overlap", since.expert_overlap);
  in.month("cuda_graphs", since.cuda_graphs);
  in.month("grouped_gemm", since.grouped_gemm);
  in.month("native_attention", since.native_attention);
  in.month("selective_saves_gemms", since.selective_saves_gemms);
  in.month("loss_chunks", since.loss_chunks);
  return since;
}

Framework read_framework(const LayeredToml& layered) {
  const auto& [file, name, own_text] = layered;
  Framework framework{.name = name, .rules = read_rules({file["rules"]}), .state = read_state({file["state"]}, {})};
  framework.fp16_state = read_state({file["fp16_state"]}, framework.state);
  Reader{file}.month("released", framework.released);
  framework.since = read_since({file["since"]});
  framework.libraries = load_libraries();
  framework.design = read_design({file["design"]});
  framework.speed = read_speed({file["speed"]});
  framework.overlap = read_overlap({file["overlap"]});
  framework.footprint = read_footprint({file["footprint"]});
  framework.evidence = {read_zero_stages(file["evidence"]["zero"]),
                        read_choices<layout::ScheduleKind>(file["evidence"]["schedules"]),
                        file["evidence"]["whole_experts"].flag(false)};
  framework.base = own_text ? to_lower(trim(Field::parse_toml(*own_text, name)["base"].text(""))) : name;
  framework.profile = own_text;
  framework.note = printable(file["note"].text(""));
  file.refuse_unknown_keys();
  return framework;
}

}  // namespace

Framework load_framework(const std::string& argument) {
  return read_framework(load_layered_toml("frameworks", "framework", argument));
}

Framework parse_framework(std::string_view text, const std::string& source) {
  return read_framework(parse_layered_toml("frameworks", text, source));
}

Framework preset_framework(const std::string& name) {
  const auto text = find_preset("frameworks", name);
  if (!text) throw InputError("framework {}: no such preset{}", quote(name), preset_hint("frameworks", name));
  return read_framework({parse_layered_toml("frameworks", *text, "preset " + name).fields, name});
}

}  // namespace caravan::framework
