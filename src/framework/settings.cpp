#include "framework/settings.h"

#include <algorithm>
#include <set>

#include "base/presets.h"
#include "model/operations.h"

namespace caravan::framework {
namespace {

std::vector<std::string> projection_names(const model::Model& model) {
  std::set<std::string> names;
  for (const model::Layer& layer : model.layers) {
    for (const model::Operation& operation : model::layer_operations(model, layer)) {
      const auto* matmul = std::get_if<model::Matmul>(&operation.work);
      if (matmul == nullptr) continue;
      for (const model::Projection& projection : matmul->projections) names.emplace(projection.name);
    }
  }
  return {names.begin(), names.end()};
}

/// Empty for all.
std::vector<std::string> choose_lora_targets(const std::vector<std::string>& typed, const model::Model& model) {
  if (typed.size() == 1 && (typed.front() == "all" || typed.front() == "all-linear")) return {};
  const std::vector<std::string> known = projection_names(model);
  std::vector<std::string> targets;
  for (const std::string& name : typed) {
    targets.push_back(std::ranges::count(known, name + "_proj") > 0 ? name + "_proj" : name);
    if (std::ranges::count(known, targets.back()) > 0) continue;
    throw InputError("--lora-targets names {}, but the model's projections are {}", quote(name), join(known));
  }
  return targets;
}

void choose_method(const Partial<Software>& given, const model::Model& model, Software& software) {
  const Framework& framework = software.framework;
  if (std::ranges::count(framework.rules.methods, software.method) == 0) {
    throw InputError("{} has no --method {}; it has {}", framework.name, name_of(software.method),
                     join_names(framework.rules.methods));
  }
  if (software.method != Method::Full) {
    software.lora_targets = given.has(&Software::lora_targets) ? choose_lora_targets(given->lora_targets, model)
                                                               : framework.design.lora_targets;
  } else if (given.has(&Software::lora_rank) || given.has(&Software::lora_targets)) {
    throw InputError("{} needs --method lora or qlora",
                     given.has(&Software::lora_rank) ? "--lora-rank" : "--lora-targets");
  }
}

void choose_routing(const Partial<Software>& given, Software& software) {
  const double balanced_skew = software.framework.speed.balanced_skew;
  if (!given.has(&Software::routing)) {
    if (!software.routing_skew && balanced_skew > 1) software.routing_skew = balanced_skew;
    if (software.routing_skew) software.routing = Routing::Dropless;
  }
  if (software.routing_skew && software.routing != Routing::Dropless)
    throw InputError("--routing-skew needs --routing dropless, not {}", name_of(software.routing));
}

void refuse_fixed_settings(const Partial<Software>& given, const Framework& framework) {
  for (const auto& [flag, is_chosen] : {std::pair{"--optimizer", given->optimizer != Optimizer::AdamW},
                                        {"--state-precision", given.has(&Software::state_precision)},
                                        {"--gradient-precision", given.has(&Software::gradient_precision)},
                                        {"--loss-chunks", given.has(&Software::loss_chunks)},
                                        {"--selective", given.has(&Software::selective)}}) {
    if (is_chosen) throw InputError("{} has no choice of {}", framework.name, flag);
  }
}

}  // namespace

void list_settings(Settings& settings, Software& software) {
  settings.add("--precision", software.precision, "TYPE", "{}").by_default("the first that the chip has");
  settings.add("--attention", software.attention, "KERNEL", "{}");
  settings
      .add("--dispatch", software.dispatch, "KIND",
           "flat, dedup (once to each node), as-routed, or auto for the cheaper")
      .by_default("the framework's own");
  settings.add("--[no-]overlap", software.overlap, "", "Use the framework's overlaps of communication and compute");
  settings.add("--selective", software.selective, "PARTS", "What --recompute selective recomputes: {}");
  settings.add("--method", software.method, "NAME", "{}");
  settings.add("--lora-rank", software.lora_rank, "N", "Of each adapter").range(1, 1 << 16);
  settings.add("--lora-targets", software.lora_targets, "LIST", "Such as q_proj,v_proj, or all")
      .by_default("the framework's own");
  settings.add("--routing", software.routing, "KIND", "{}");
  settings
      .add("--routing-skew", software.routing_skew, "X",
           "The busiest expert rank's routed tokens over the mean, if you know it")
      .range(1, 1e6);
  settings.add("--optimizer", software.optimizer, "NAME", "{}");
  settings.add("--state-precision", software.state_precision, "TYPE", "Of the optimizer's moments: {}");
  settings.add("--gradient-precision", software.gradient_precision, "TYPE", "Of the stored gradients: {}")
      .choices({"fp32", "bf16", "fp16"});
  settings.add("--loss-chunks", software.loss_chunks, "N", "Compute the logits in this many parts").range(1, 1 << 20);
  settings.add("--token-size", software.token_size, "SIZE", "Read from storage for each token");
}

void list_settings(Settings& settings, SoftwareRequest& request) {
  settings.group("Software");
  settings.add("--framework", request.framework, "NAME", join(preset_names("frameworks")) + ", or a profile")
      .preset("frameworks")
      .by_default("generic; caravan on a CPU");
  settings.include(request.settings);
  settings.add("--no-mtp", request.mtp, "", "Train without the config's multi-token-prediction layers");
}

Software choose_software(const SoftwareRequest& request, const cluster::Accelerator& device,
                         const model::Model& model) {
  const Partial<Software>& given = request.settings;
  Software software = *given;
  software.framework =
      load_framework(request.framework.value_or(device.kind == cluster::DeviceKind::Cpu ? "caravan" : "generic"));
  if (software.framework.rules.fixed_settings) refuse_fixed_settings(given, software.framework);
  software.precision = choose_precision(software.framework, device, given[&Software::precision]);
  choose_method(given, model, software);
  choose_routing(given, software);
  return software;
}

}  // namespace caravan::framework
