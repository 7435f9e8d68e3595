#include "plan/findings.h"

#include <algorithm>

#include "base/names.h"
#include "base/report/table.h"
#include "estimate/evidence.h"

namespace caravan::plan {
namespace {

using estimate::Plan;
using estimate::Problem;
using schedule::Phase;
using search::phase_label;

/// A smaller share of the step is not worth a figure.
constexpr double kNegligible = 0.0005;

std::string ties_sentence(const std::vector<Plan>& plans, const std::vector<int>& ties) {
  if (ties.empty()) {
    return fmt::format("No plan shown ties with the best: the next is {} slower.",
                       percent(plans[1].step_time / plans[0].step_time - 1));
  }
  std::vector<int> numbers;
  numbers.reserve(ties.size());
  for (const int tie : ties) numbers.push_back(tie + 1);
  const bool unbroken = ties.size() > 2 && ties.back() == std::ssize(ties);
  return fmt::format(
      "{} {} {} with the best: the gap is within the prediction's likely error.", ties.size() == 1 ? "Plan" : "Plans",
      unbroken ? fmt::format("2 to {}", numbers.back()) : join(numbers), ties.size() == 1 ? "ties" : "tie");
}

std::string lead_sentence(const Problem& problem, const Plan& best, const Plan& fastest) {
  const bool by_evidence = estimate::resembles_measured_runs(problem, best.layout) &&
                           !estimate::resembles_measured_runs(problem, fastest.layout);
  return fmt::format("Plan 2 is predicted to be {} faster, but plan 1 {}.",
                     percent(1 - fastest.step_time / best.step_time),
                     by_evidence ? "is of a kind that runs have measured" : "has more memory to spare");
}

std::string novelty_sentence(const Problem& problem, const Plan& best, const std::optional<Plan>& measured) {
  const std::string text =
      fmt::format("No measured run of {} has {}, so the range is wide.", problem.software.framework.name,
                  join(unmeasured(problem, best.layout), ", or "));
  if (!measured) return text;
  return fmt::format("{} The best plan of a measured kind takes {} a step (likely {} to {}): {}.", text,
                     to_string(measured->step_time), to_string(measured->fastest_likely),
                     to_string(measured->slowest_likely), as_flags(measured->layout));
}

/// Empty unless a run of the user's was faster, and is passed over for its memory.
std::string faster_run_sentence(const Problem& problem, const Plan& best) {
  if (!problem.lessons) return "";
  for (const estimate::Reckoning& run : problem.lessons->runs) {
    if (!run.is_of_job || !run.fits_after || run.headroom >= best.kept_free ||
        run.measured.value_or(best.step_time) >= best.step_time)
      continue;
    return fmt::format("Your run in {} took {} a step, but leaves only {} free; --headroom 0 allows that.", run.where,
                       to_string(run.measured.value()), to_string(run.headroom));
  }
  return "";
}

std::string bottleneck_sentence(const Plan& plan, const search::Bottleneck& worst) {
  if (worst.time / plan.step_time < kNegligible) return "The step is all plain compute.";
  // A pipeline waits mostly for other stages' compute, so its link is not put as the cause.
  const std::string where = worst.link.empty()                   ? ""
                            : worst.phase == Phase::PipelineWait ? ", between stages joined by " + worst.link
                                                                 : " across " + worst.link;
  return fmt::format("The largest loss beyond plain compute is {}{}: {}, or {} of the step.",
                     worst.phase ? phase_label(*worst.phase) : "recomputation", where, to_string(worst.time),
                     percent(worst.time / plan.step_time));
}

std::string stages_sentence(const Plan& plan, const search::Bottleneck& worst) {
  const std::string slowest = worst.imbalance - 1 < kNegligible
                                  ? "The stages are equally busy"
                                  : fmt::format("Stage {} is the slowest, with {} more work than the mean",
                                                worst.slowest_stage, percent(worst.imbalance - 1));
  return fmt::format("{}; stage {} is the fullest, at {}.", slowest, worst.fullest_stage,
                     to_string(plan.stages[worst.fullest_stage].memory.total()));
}

double time_saved(const Plan& best, const search::WhatIf& what_if) {
  return 1 - what_if.plan.step_time / best.step_time;
}

std::string what_if_sentence(const Problem& problem, const Plan& best, const search::WhatIf& what_if) {
  const cluster::Accelerator& device = problem.cluster.accelerator;
  const std::string change =
      what_if.link ? fmt::format("With {:g} times the bandwidth on {}", what_if.factor, *what_if.link)
                   : fmt::format("With {} on each {} in place of {}", to_string(device.memory * what_if.factor),
                                 device.noun(), to_string(device.memory));
  return fmt::format("{}, a step would take {}, {} less{}.", change, to_string(what_if.plan.step_time),
                     percent(time_saved(best, what_if)),
                     what_if.plan.layout == best.layout ? "" : ", as " + describe(what_if.plan.layout, problem.job));
}

std::string effort_sentence(const std::vector<Plan>& plans, search::Effort effort) {
  if (effort == search::Effort::Search) return "Each of these what-ifs is a whole new search.";
  return fmt::format("These what-ifs try only {} and a few neighbours; plan --what-if searches again for each.",
                     plans.size() == 1 ? "this layout" : "the first plans");
}

/// "1.20 s more in pipeline wait", for the phases in which `slower` loses most.
std::string largest_gaps(const Plan& faster, const Plan& slower) {
  constexpr std::size_t kMostNamed = 3;
  const auto gap = [&](Phase phase) { return slower.phases[phase] - faster.phases[phase]; };
  std::vector<Phase> phases = all_values<Phase>();
  std::ranges::stable_sort(phases, std::greater(), gap);
  std::vector<std::string> parts;
  for (const Phase phase : phases) {
    if (parts.size() == kMostNamed || (!parts.empty() && gap(phase) / slower.step_time < kNegligible)) break;
    parts.push_back(fmt::format("{} more in {}", to_string(gap(phase)), phase_label(phase)));
  }
  return join(parts);
}

std::string versus_sentence(const Problem& problem, const Plan& best, const search::Attempt& versus) {
  if (!versus.plan) return fmt::format("The layout that you named cannot run: {}.", versus.rule);
  const Plan& rival = *versus.plan;
  if (rival.fits() && rival.layout == best.layout) return "The layout that you named is the best.";
  const std::string subject = fmt::format("The layout that you named, at its best ({}),", as_flags(rival.layout));
  if (rival.headroom < rival.kept_free) {
    return fmt::format("{} does not fit: its fullest stage needs {}, which is {} over{}.", subject,
                       to_string(rival.peak(&estimate::StageMemory::total)),
                       to_string(rival.kept_free - rival.headroom),
                       rival.kept_free > Bytes(0) ? " what --headroom leaves" : "");
  }
  if (!rival.fits())
    return fmt::format("{} does not fit: what each {} offloads is {} over its share of the host.", subject,
                       problem.cluster.accelerator.noun(), to_string(rival.shortfall()));
  const std::string takes = fmt::format("{} takes {} a step", subject, to_string(rival.step_time));
  if (search::ties(best, rival)) return takes + ", which ties with the best.";
  if (!best.fits() || rival.step_time < best.step_time)
    return takes + ". It beats every plan that the other layout flags allow.";
  return fmt::format("{}, {} longer. It spends {}.", takes, percent(rival.step_time / best.step_time - 1),
                     largest_gaps(best, rival));
}

}  // namespace

std::vector<std::string> unmeasured(const Problem& problem, const layout::Layout& layout) {
  const estimate::Novelties novelties = estimate::untried_novelties(problem, layout);
  std::vector<std::string> phrases;
  for (const auto novelty : all_values<estimate::Novelty>()) {
    if (novelties.test(static_cast<std::size_t>(novelty))) phrases.emplace_back(describe(novelty));
  }
  return phrases;
}

std::vector<std::string> findings(const Problem& problem, const std::vector<Plan>& plans,
                                  const search::Explanation& explanation) {
  const Plan& best = plans.front();
  std::vector<std::string> sentences;
  if (best.fits() && plans.size() > 1) sentences.push_back(ties_sentence(plans, explanation.ties));
  if (best.fits() && plans.size() > 1 && plans[1].step_time < best.step_time)
    sentences.push_back(lead_sentence(problem, best, plans[1]));
  if (!estimate::resembles_measured_runs(problem, best.layout))
    sentences.push_back(novelty_sentence(problem, best, explanation.best_measured));
  if (const std::string faster = faster_run_sentence(problem, best); !faster.empty()) sentences.push_back(faster);
  sentences.push_back(bottleneck_sentence(best, explanation.bottleneck));
  if (best.stages.size() > 1) sentences.push_back(stages_sentence(best, explanation.bottleneck));
  const std::size_t before = sentences.size();
  for (const search::WhatIf& what_if : explanation.what_ifs) {
    if (time_saved(best, what_if) >= kNegligible) sentences.push_back(what_if_sentence(problem, best, what_if));
  }
  if (sentences.size() > before) {
    sentences.push_back(effort_sentence(plans, explanation.effort));
  } else if (explanation.effort == search::Effort::Search && best.fits()) {
    sentences.emplace_back("Neither a faster link nor more memory would shorten the step.");
  }
  if (explanation.versus) sentences.push_back(versus_sentence(problem, best, *explanation.versus));
  return sentences;
}

std::vector<std::string> plan_warnings(const estimate::Problem& problem) {
  const framework::Framework& framework = problem.software.framework;
  const std::vector<std::string>& known = framework.rules.families;
  if (known.empty() || std::ranges::count(known, problem.model.family) > 0) return {};
  return {fmt::format("{} cannot run this model: it implements only {}", framework.name, join(known))};
}

std::vector<std::string> assumptions(const estimate::Problem& problem) {
  const auto& [model, cluster, job, software, limits, lessons] = problem;
  const framework::StateBytes state = framework::state_bytes(software);
  std::vector<std::string> lines{
      fmt::format("{} attention, overlap {}, {} with {:g} + {:g} + {:g} bytes of weight, gradient and optimizer state",
                  name_of(software.attention), software.overlap ? "on" : "off", name_of(software.optimizer),
                  state.weight.value(), state.gradient.value(), (state.master + state.moments).value())};
  if (software.released) lines.push_back("software of " + software.released->text());
  const bool adapts = software.method != framework::Method::Full;
  if (adapts) {
    lines.push_back(fmt::format("{} of rank {} on {}", name_of(software.method), software.lora_rank,
                                software.lora_targets.empty() ? "every projection" : join(software.lora_targets)));
  }
  if (model.experts() > 0) {
    const bool guesses = software.routing == framework::Routing::Dropless && !software.routing_skew;
    lines.push_back(guesses ? fmt::format("dropless routing, with loads as uneven as a balancing {} leaves them",
                                          model.balanced_by_bias ? "bias" : "loss")
                    : software.routing == framework::Routing::Balanced
                        ? "even expert loads, as in a benchmark; real routing is --routing dropless"
                        : fmt::format("{} routing", name_of(software.routing)));
  }
  if (!model.mtp_layers.empty()) {
    lines.push_back(counted(std::ssize(model.mtp_layers), "multi-token-prediction layer") +
                    " in training; --no-mtp leaves it out");
  }
  if (!model.left_out.empty()) lines.push_back("not counted: " + join(model.left_out));
  lines.push_back(fmt::format("MFU counts causal FLOPs without recomputation{}, against the dense {} peak of {}",
                              adapts ? " or frozen weights' gradients" : "", name_of(software.precision),
                              to_string(framework::peak_rate(software, cluster.accelerator))));
  if (software.precision == cluster::Precision::Fp32 && cluster.accelerator.kind == cluster::DeviceKind::Gpu) {
    lines.emplace_back(software.framework.design.tf32 ? "fp32 GEMMs run in TF32 on chips that have it"
                                                      : "fp32 GEMMs run without TF32");
  }
  for (std::string& warning : plan_warnings(problem)) lines.push_back(std::move(warning));
  if (!software.framework.note.empty()) lines.push_back(software.framework.note);
  if (!estimate::is_hardware_backed(problem)) {
    lines.push_back(
        fmt::format("no published run backs the figures for {}, so the range is wide", cluster.accelerator.name));
  }
  return lines;
}

}  // namespace caravan::plan
