#include <algorithm>
#include <set>
#include <sstream>

#include "base/presets.h"
#include "cli/options.h"
#include "model/operations.h"

namespace caravan::cli {
namespace {

using cluster::Precision;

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

void read_lora(const Arguments& arguments, const model::Model& model, framework::Software& software) {
  if (software.method == framework::Method::Full) {
    for (const char* const flag : {"--lora-rank", "--lora-targets"}) {
      if (arguments.has(flag)) throw InputError("{} needs --method lora or qlora", flag);
    }
    return;
  }
  software.lora_rank = arguments.count("--lora-rank", 1, 1 << 16).value_or(software.lora_rank);
  const auto typed = arguments.text("--lora-targets");
  if (!typed) software.lora_targets = software.framework.design.lora_targets;
  if (!typed || *typed == "all" || *typed == "all-linear") return;
  const std::vector<std::string> known = projection_names(model);
  std::istringstream list(*typed + ',');
  for (std::string item; std::getline(list, item, ',');) {
    const std::string name(trim(item));
    software.lora_targets.push_back(std::ranges::count(known, name + "_proj") > 0 ? name + "_proj" : name);
    if (std::ranges::count(known, software.lora_targets.back()) > 0) continue;
    throw InputError("--lora-targets names {}, but the model's projections are {}", quote(name), join(known));
  }
}

}  // namespace

OptionGroup software_options() {
  return {"Software",
          {{"--framework", "NAME", join(preset_names("frameworks")) + ", or a profile (generic; caravan on a CPU)"},
           one_of<Precision>("--precision", "TYPE", "{} (the first that the chip has)"),
           one_of<framework::AttentionKernel>("--attention", "KERNEL", "{} (flash)"),
           {"--dispatch", "KIND",
            "flat, dedup (once to each node), as-routed, or auto for the cheaper (the framework's own)"},
           {"--[no-]overlap", "", "Use the framework's overlaps of communication and compute (on)"},
           one_of<framework::Selective>("--selective", "PARTS", "What --recompute selective redoes: {} (as-needed)"),
           one_of<framework::Method>("--method", "NAME", "{} (full)"),
           {"--lora-rank", "N", "Of each adapter (16)"},
           {"--lora-targets", "LIST", "Such as q_proj,v_proj, or all (the framework's usual ones)"},
           one_of<framework::Routing>("--routing", "KIND", "{} (balanced)"),
           {"--routing-skew", "X", "The busiest expert rank's rows over the mean, if you know it"},
           one_of<framework::Optimizer>("--optimizer", "NAME", "{} (adamw)"),
           one_of<framework::StatePrecision>("--state-precision", "TYPE", "Of the optimizer's moments: {}"),
           {"--gradient-precision", "TYPE", "Of the stored gradients: fp32 or bf16"},
           {"--loss-chunks", "N", "Compute the logits in this many parts"},
           {"--no-mtp", "", "Train without the config's multi-token-prediction layers"},
           {"--token-size", "SIZE", "Read from storage for each token (4B)"}}};
}

framework::Software read_software(const Arguments& arguments, const cluster::Accelerator& device,
                                  const model::Model& model) {
  const bool on_cpu = device.kind == cluster::DeviceKind::Cpu;
  framework::Software software{
      framework::load_framework(arguments.text("--framework").value_or(on_cpu ? "caravan" : "generic"))};
  const framework::Framework& framework = software.framework;
  for (const char* const flag :
       {"--optimizer", "--state-precision", "--gradient-precision", "--loss-chunks", "--selective"}) {
    const bool usual = to_lower(arguments.text(flag).value_or("adamw")) == "adamw";
    if (framework.rules.fixed_settings && !usual) throw InputError("{} has no choice of {}", framework.name, flag);
  }
  software.precision = framework::choose_precision(framework, device, arguments.choice<Precision>("--precision"));
  software.attention = arguments.choice<framework::AttentionKernel>("--attention").value_or(software.attention);
  software.dispatch = arguments.choice<framework::Dispatch>("--dispatch");
  software.overlap = arguments.toggle("--overlap").value_or(true);
  software.selective = arguments.choice<framework::Selective>("--selective").value_or(software.selective);
  software.method = arguments.choice<framework::Method>("--method").value_or(software.method);
  if (std::ranges::count(framework.rules.methods, software.method) == 0) {
    throw InputError("{} has no --method {}; it has {}", framework.name, name_of(software.method),
                     join_names(framework.rules.methods));
  }
  read_lora(arguments, model, software);

  software.routing_skew = arguments.number("--routing-skew", 1, 1e6);
  if (!software.routing_skew && !arguments.has("--routing") && framework.speed.balanced_skew > 1) {
    software.routing_skew = framework.speed.balanced_skew;
  }
  software.routing = arguments.choice<framework::Routing>("--routing")
                         .value_or(software.routing_skew ? framework::Routing::Dropless : software.routing);
  if (software.routing_skew && software.routing != framework::Routing::Dropless) {
    throw InputError("--routing-skew needs --routing dropless, not {}", name_of(software.routing));
  }
  software.optimizer = arguments.choice<framework::Optimizer>("--optimizer").value_or(software.optimizer);
  software.state_precision = arguments.choice<framework::StatePrecision>("--state-precision");
  software.gradient_precision = arguments.choice<Precision>("--gradient-precision");
  if (software.gradient_precision == Precision::Fp8)
    throw InputError("--gradient-precision must be fp32, bf16 or fp16");
  software.loss_chunks = arguments.count("--loss-chunks", 1, 1 << 20);
  if (const auto size = arguments.text("--token-size")) software.token_size = parse_bytes(*size, "--token-size");
  return software;
}

}  // namespace caravan::cli
