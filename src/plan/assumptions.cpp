#include "plan/assumptions.h"

#include <algorithm>

#include "base/names.h"
#include "plan/plan_warnings.h"

namespace caravan::plan {

std::vector<std::string> plan_warnings(const estimate::Problem& problem) {
  const framework::Framework& framework = problem.software.framework;
  const std::vector<std::string>& known = framework.rules.families;
  if (known.empty() || std::ranges::count(known, problem.model.family) > 0) return {};
  return {fmt::format("{} cannot run this model: it implements only {}", framework.name, join(known))};
}

std::vector<std::string> assumptions(const estimate::Problem& problem) {
  const auto& [model, cluster, job, software] = problem;
  const framework::StateBytes state = framework::state_bytes(software);
  std::vector<std::string> lines{
      fmt::format("{} attention, overlap {}, {} with {:g} + {:g} + {:g} bytes of weight, gradient and optimizer state",
                  name_of(software.attention), software.overlap ? "on" : "off", name_of(software.optimizer),
                  state.weight.value(), state.gradient.value(), (state.master + state.moments).value())};
  const bool adapts = software.method != framework::Method::Full;
  if (adapts) {
    lines.push_back(fmt::format("{} of rank {} on {}", name_of(software.method), software.lora_rank,
                                software.lora_targets.empty() ? "every projection" : join(software.lora_targets)));
  }
  if (model.experts() > 0) {
    lines.push_back(software.routing == framework::Routing::Balanced
                        ? "even expert loads; --routing dropless prices uneven ones"
                        : fmt::format("{} routing", name_of(software.routing)));
  }
  if (!model.predictors.empty()) {
    lines.push_back(counted(std::ssize(model.predictors), "multi-token-prediction layer") +
                    " in training; --no-mtp leaves it out");
  }
  if (!model.left_out.empty()) lines.push_back("not counted: " + join(model.left_out));
  lines.push_back(fmt::format("MFU counts causal FLOPs without recomputation{}, against the dense {} peak of {}",
                              adapts ? " or frozen weights' gradients" : "", name_of(software.precision),
                              to_string(framework::peak_rate(software, cluster.accelerator))));
  if (software.precision == cluster::Precision::Fp32 && cluster.accelerator.kind == cluster::DeviceKind::Gpu) {
    lines.emplace_back(software.framework.design.tf32 ? "fp32 products run in TF32 on chips that have it"
                                                      : "fp32 products run without TF32");
  }
  for (std::string& warning : plan_warnings(problem)) lines.push_back(std::move(warning));
  if (!software.framework.note.empty()) lines.push_back(software.framework.note);
  if (!cluster.backed()) {
    lines.push_back(
        fmt::format("no published run backs the figures for {}, so the range is wide", cluster.accelerator.name));
  }
  return lines;
}

}  // namespace caravan::plan
