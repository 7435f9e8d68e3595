#include <algorithm>
#include <map>

#include "launch/deepspeed/config.h"
#include "launch/deepspeed/reader.h"
#include "launch/runners.h"

namespace caravan::launch {
namespace {

using cluster::Precision;
using deepspeed::Entries;
using estimate::Refusal;
using framework::Dispatch;

/// AutoEP knows families by name. Empty for one that it lacks.
std::string_view expert_preset(const model::Model& model) {
  static const std::map<std::string, std::string_view> kPresets{
      {"deepseek_v2", "deepseek_v2"}, {"deepseek_v3", "deepseek_v3"},      {"mixtral", "mixtral"},
      {"qwen3_5_moe", "qwen3_5_moe"}, {"qwen3_5_moe_text", "qwen3_5_moe"}, {"qwen3_moe", "qwen3_moe"}};
  const auto found = kPresets.find(model.family);
  return found == kPresets.end() ? "" : found->second;
}

std::optional<Refusal> refusal_of_tensor_parallelism(const model::Model& model, const layout::Layout& layout) {
  if (layout.sequence_parallel) return Refusal{"sequence parallelism, which AutoTP lacks", "--no-sequence-parallel"};
  const auto* const attention = model.find<model::Attention>();
  if (attention != nullptr && layout.tp > attention->kv_heads)
    return Refusal{"--tp above the heads of keys and values, which AutoTP does not copy", "a lower --tp"};
  if (model.family == "gpt2" || model.find<model::DeltaNet>() != nullptr || model.find<model::Mamba>() != nullptr)
    return Refusal{"--tp above 1 for layers that AutoTP does not split", "--tp 1"};
  if (model.experts() > 0 && layout.ep == 1) return Refusal{"--tp above 1 for experts without --ep", "--tp 1"};
  if (layout.ep > 1 && layout.offload != layout::Offload::None)
    return Refusal{"an offload with both --tp and --ep", "--tp 1"};
  return std::nullopt;
}

std::optional<Refusal> refusal_of_expert_parallelism(const estimate::Problem& problem) {
  if (expert_preset(problem.model).empty())
    return Refusal{"--ep above 1 for a family that AutoEP has no preset for", "--ep 1"};
  const Dispatch dispatch = problem.software.dispatch.value_or(Dispatch::AllToAll);
  const model::ExpertGroups& groups = problem.model.find<model::Moe>()->groups;
  const bool is_flat = dispatch == Dispatch::AllToAll || dispatch == Dispatch::Flat ||
                       (dispatch == Dispatch::AsRouted && groups.chosen >= groups.count);
  if (!is_flat) return Refusal{"a --dispatch other than alltoall", "--dispatch alltoall"};
  return std::nullopt;
}

std::optional<Refusal> rule(const estimate::Problem& problem, const layout::Layout& layout) {
  if (const auto refusal = deepspeed::refusal_of_model(layout)) return refusal;
  if (layout.offloads(layout::Offload::Activations))
    return Refusal{"offloaded activations", "--offload none or optimizer"};
  if (layout.tp > 1) {
    if (const auto refusal = refusal_of_tensor_parallelism(problem.model, layout)) return refusal;
  }
  if (layout.ep > 1) {
    if (const auto refusal = refusal_of_expert_parallelism(problem)) return refusal;
  }
  return deepspeed::refusal_of_state(problem.software, layout);
}

/// It ends in the section "caravan", which DeepSpeed passes over, with what it leaves to the user's script.
Entries entries_of(const estimate::Problem& problem, const layout::Layout& layout) {
  const framework::Software& software = problem.software;
  Entries entries{{"train_micro_batch_size_per_gpu", layout.micro_batch},
                  {"gradient_accumulation_steps", layout.micro_batches(problem.job)},
                  {"gradient_clipping", 1.0},
                  {"bf16.enabled", software.precision == Precision::Bf16},
                  {"fp16.enabled", software.precision == Precision::Fp16},
                  {"optimizer.type", "AdamW"},
                  {"optimizer.params.lr", 1e-5}};
  // DeepSpeed checks the total before it makes its tensor-parallel groups, as if every rank had its own data.
  if (layout.tp == 1) entries.insert(entries.begin(), {"train_batch_size", problem.job.global_batch});
  std::ranges::move(deepspeed::zero_entries(problem, layout), std::back_inserter(entries));
  if (layout.tp > 1) {
    entries.push_back({"tensor_parallel.autotp_size", layout.tp});
    entries.push_back({"tensor_parallel.vocab_parallel_embedding", true});
    entries.push_back({"tensor_parallel.vocab_parallel_lm_head", true});
  }
  if (layout.ep > 1) {
    entries.push_back({"expert_parallel.enabled", true});
    entries.push_back({"expert_parallel.autoep_size", layout.ep});
    entries.push_back({"expert_parallel.preset_model", expert_preset(problem.model)});
  }
  entries.push_back({"caravan.recompute", name_of(layout.recompute)});
  entries.push_back({"caravan.attention", name_of(software.attention)});
  return entries;
}

std::vector<Argument> arguments(const estimate::Problem& problem, const estimate::Plan& plan) {
  std::vector<Argument> all;
  for (const auto& [path, value] : entries_of(problem, plan.layout)) all.push_back({path, value.on_one_line()});
  return all;
}

Launch to_deepspeed(const Export& planned) {
  const framework::Software& software = planned.software;
  if (software.method != framework::Method::Full)
    planned.refuse(fmt::format("--method {}", name_of(software.method)), "use --to trl, which has adapters");
  deepspeed::require_plain_layers(planned);

  Entries entries = entries_of(planned.problem, planned.layout);
  const std::string weights = deepspeed::weights_of(planned.config);
  entries.push_back({"caravan.seq", planned.job.seq});
  entries.push_back({"caravan.gpus", planned.job.gpus});
  entries.push_back({"caravan.model", weights.empty() ? planned.config.name : weights});
  if (!deepspeed::is_found_by_name(planned.config)) {
    entries.push_back(
        {planned.config.is_description ? "caravan.description" : "caravan.config", planned.config.fields.to_json()});
  }
  if (const std::string flags = planned.assumed_flags(); !flags.empty()) entries.push_back({"caravan.assumes", flags});
  const Json config = deepspeed::nested(entries);

  Launch launch{config.indented() + '\n'};
  launch.config = config;
  launch.notes.push_back(fmt::format("your script must feed sequences of {} tokens to {}, with {} attention",
                                     planned.job.seq, counted(planned.job.gpus, "rank"), name_of(software.attention)));
  if (planned.layout.recompute == layout::Recompute::Full) {
    launch.notes.emplace_back(
        "the plan needs --recompute full, which DeepSpeed leaves to the model: call "
        "model.gradient_checkpointing_enable(), or use --to trl, which does");
  }
  return launch;
}

JobStep deepspeed_step(const Export& planned, const std::string& launch) {
  JobStep step = script_step(planned);
  step.command += R"( --deepspeed_config "$files/deepspeed.json")";
  step.files = {{"deepspeed.json", launch}};
  step.notes = {"your script must take --deepspeed_config, and save and resume by itself"};
  return step;
}

}  // namespace

Target deepspeed_target() {
  return {.name = "deepspeed",
          .help = "a JSON config",
          .write = to_deepspeed,
          .runner = Runner{.step = deepspeed_step, .on_cloud = script_on_cloud, .takes_generic_plans = false},
          .profile = "deepspeed",
          .handles = std::vector<Handled>{{"--tp"},
                                          {"--ep"},
                                          {"--micro-batch"},
                                          {"--zero"},
                                          {"--recompute", {"full"}},
                                          {"--offload", {"optimizer"}},
                                          {"--precision", {"fp16", "fp32"}},
                                          {"--attention"},
                                          {"--dispatch", {"flat", "alltoall"}},
                                          {"--overlap"},
                                          {"--tp-overlap"},
                                          {"--ep-overlap"},
                                          {"--state-precision", {"fp32"}},
                                          {"--gradient-precision"},
                                          {"--loss-chunks", {"1"}}},
          .rule = rule,
          .arguments = arguments,
          .read = deepspeed::read};
}

}  // namespace caravan::launch
