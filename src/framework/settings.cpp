#include "framework/settings.h"

#include <algorithm>
#include <set>

#include "base/presets.h"
#include "model/family.h"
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

/// Whether only routed experts have the three matrices of an MLP.
bool lacks_dense_mlps(const model::Model& model) {
  return model.experts() > 0 && model.find<model::Mlp>() == nullptr && model.find<model::Moe>()->shared_width == 0;
}

/// Empty for all.
std::vector<std::string> choose_lora_targets(const std::vector<std::string>& typed, const model::Model& model,
                                             const Design& design) {
  std::vector<std::string> known = projection_names(model);
  if (!design.adapts_experts && model.experts() > 0) known.insert(known.end(), {kAllTargets, kExpertsTarget});
  std::vector<std::string> targets;
  for (const std::string& name : typed) {
    targets.push_back(name == "all-linear"                            ? kAllTargets
                      : std::ranges::count(known, name + "_proj") > 0 ? name + "_proj"
                                                                      : name);
    if (typed.size() == 1 && targets.back() == kAllTargets) return {};
    if (std::ranges::count(known, targets.back()) > 0) continue;
    throw InputError("--lora-targets names {}, but the model's projections are {}", quote(name), join(known));
  }
  const auto is_named = [&](std::string_view name) { return std::ranges::count(targets, name) > 0; };
  if (design.adapts_experts || !lacks_dense_mlps(model) || !std::ranges::all_of(model::kLlamaGatedNames, is_named))
    return targets;
  for (const std::string_view name : model::kLlamaGatedNames) std::erase(targets, name);
  if (!is_named(kExpertsTarget)) targets.emplace_back(kExpertsTarget);
  return targets;
}

void choose_method(const Partial<Software>& given, const model::Model& model, Software& software) {
  const Framework& framework = software.framework;
  if (std::ranges::count(framework.rules.methods, software.method) == 0) {
    throw InputError("{} has no --method {}; it has {}", framework.name, name_of(software.method),
                     join_names(framework.rules.methods));
  }
  if (software.method != Method::Full) {
    software.lora_targets = given.has(&Software::lora_targets)
                                ? choose_lora_targets(given->lora_targets, model, framework.design)
                                : framework.design.lora_targets;
    // The ranks that cut an expert would each hold one of its adapter's matrices whole.
    if (std::ranges::count(software.lora_targets, kExpertsTarget) > 0)
      std::erase(software.framework.rules.axes, Axis::Etp);
  } else if (given.has(&Software::lora_rank) || given.has(&Software::lora_targets)) {
    throw InputError("{} needs --method lora or qlora",
                     given.has(&Software::lora_rank) ? "--lora-rank" : "--lora-targets");
  }
}

void choose_routing(const Partial<Software>& given, Software& software) {
  const double balanced_skew = software.framework.speed.balanced_skew;
  if (!given.has(&Software::routing) && !software.routing_skew && balanced_skew > 1)
    software.routing_skew = balanced_skew;
  if (software.routing_skew && software.routing != Routing::Dropless)
    throw InputError("--routing-skew needs --routing dropless, not {}", name_of(software.routing));
}

/// A setting that the profile has no price for may only say what the framework does anyway.
void refuse_unpriced_settings(const Software& software) {
  const Framework& framework = software.framework;
  const Design& design = framework.design;
  const Speed& speed = framework.speed;
  const bool fixed = framework.rules.fixed_settings;
  const bool selects_modules = !design.selective_by_operation && !design.selective_feed_forward;
  for (const auto& [flag, is_unpriced] :
       {std::pair{"--cuda-graphs", software.cuda_graphs == true && speed.graphed_issue == 1},
        {"--compile", software.compile == !design.compiles && speed.eager_passes == 1},
        {"--fused-loss", software.fused_loss == !design.fuses_loss && speed.unfused_loss_passes == 1},
        {"--grouped-gemm", software.grouped_gemm == false && fixed},
        {"--permute-fusion", software.permute_fusion == false && fixed},
        {"--tp-overlap", software.tp_overlap == true && framework.overlap.tensor == 0},
        {"--ep-overlap", software.ep_overlap && (fixed || (*software.ep_overlap && framework.overlap.expert == 0))},
        {"--recompute-modules", !software.recompute_modules.empty() && !selects_modules}}) {
    if (is_unpriced) throw InputError("{} has no choice of {}", framework.name, flag);
  }
}

void check_recipe(const Software& software, const cluster::Accelerator& device) {
  if (!software.fp8_recipe) return;
  if (software.precision != cluster::Precision::Fp8) throw InputError("--fp8-recipe needs --precision fp8");
  const double least = software.fp8_recipe == Fp8Recipe::Mxfp8       ? 10
                       : software.fp8_recipe == Fp8Recipe::Blockwise ? 9
                                                                     : 0;
  if (device.compute_capability > 0 && device.compute_capability < least) {
    throw InputError("--fp8-recipe {} needs compute capability {:.1f}, but the {} has {:.1f}",
                     name_of(*software.fp8_recipe), least, device.name, device.compute_capability);
  }
}

void refuse_fixed_settings(const Partial<Software>& given, const Framework& framework) {
  for (const auto& [flag, is_chosen] :
       {std::pair{"--optimizer sgd", given->optimizer == Optimizer::Sgd},
        {"--cp-comm", given->cp_comm && given->cp_comm != framework.design.context_comm},
        {"--state-precision", given.has(&Software::state_precision)},
        {"--gradient-precision", given.has(&Software::gradient_precision)},
        {"--loss-chunks", given.has(&Software::loss_chunks)},
        {"--selective", given.has(&Software::selective)}}) {
    if (is_chosen) throw InputError("{} has no choice of {}", framework.name, flag);
  }
}

}  // namespace

void list_settings(Settings& settings, Software& software) {
  settings.add("--released", software.released, "YYYY-MM", "When the framework and its libraries came out")
      .by_default("the newest");
  settings.add("--precision", software.precision, "TYPE", "{}").by_default("the first that the chip has");
  settings.add("--fp8-recipe", software.fp8_recipe, "NAME", "{}")
      .by_default("mxfp8 on Blackwell, else mostly tensorwise");
  settings.add("--attention", software.attention, "KERNEL", "{}");
  settings
      .add("--dispatch", software.dispatch, "KIND",
           "A framework's alltoall, deepep, hybridep or allgather; or flat, dedup (once to each node), as-routed, auto")
      .by_default("the framework's best on this cluster");
  settings.add("--[no-]overlap", software.overlap, "", "Use the framework's overlaps of communication and compute");
  settings.add("--[no-]tp-overlap", software.tp_overlap, "", "Hide tensor parallelism's collectives in the GEMMs")
      .by_default("as --overlap");
  settings.add("--[no-]ep-overlap", software.ep_overlap, "", "Hide the all-to-all behind another micro-batch")
      .by_default("as --overlap");
  settings.add("--cp-comm", software.cp_comm, "KIND", "Of context parallelism: {}").by_default("the framework's own");
  settings.add("--[no-]cuda-graphs", software.cuda_graphs, "", "Replay each layer's kernels from a graph")
      .by_default("on in racks of NVLink");
  settings.add("--[no-]compile", software.compile, "", "Use torch.compile").by_default("the framework's own");
  settings.add("--[no-]fused-loss", software.fused_loss, "", "Compute the cross-entropy without copies of the logits")
      .by_default("the framework's own");
  settings.add("--[no-]grouped-gemm", software.grouped_gemm, "", "Multiply for all local experts at once")
      .by_default("on");
  settings.add("--[no-]permute-fusion", software.permute_fusion, "", "Sort tokens by expert in one kernel")
      .by_default("on");
  settings.add("--selective", software.selective, "PARTS", "What --recompute selective recomputes: {}");
  settings.add("--recompute-modules", software.recompute_modules, "LIST", "The same by module: {}")
      .excludes("--selective");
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

std::vector<std::string> tuning_flags() {
  return {"--dispatch",    "--overlap", "--tp-overlap", "--ep-overlap",   "--cp-comm",       "--attention",
          "--cuda-graphs", "--compile", "--fused-loss", "--grouped-gemm", "--permute-fusion"};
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
  refuse_unpriced_settings(software);
  check_recipe(software, device);
  std::ranges::sort(software.recompute_modules);
  choose_method(given, model, software);
  choose_routing(given, software);
  return software;
}

}  // namespace caravan::framework
