// The answers of `estimate` and `plan` for people.
#include <algorithm>

#include "base/report/page.h"
#include "estimate/estimator.h"
#include "estimate/settled.h"
#include "framework/settings.h"
#include "layout/settings.h"
#include "plan/answer.h"
#include "plan/charts.h"
#include "plan/findings.h"
#include "plan/lessons.h"

namespace caravan::plan {
namespace {

using estimate::Plan;
using estimate::Problem;
using estimate::StageMemory;
using schedule::Phase;
using search::phase_label;
using Form = Document::Form;

/// `lead` is a line that stands right above it in text.
void add_heading(Document& document, std::string kind, const Problem& problem, std::string lead = "") {
  const auto& [model, cluster, job, software, limits, lessons] = problem;
  const std::string title = fmt::format("{} on {} x {}", model.name, with_commas(job.gpus), cluster.accelerator.name);
  const std::string step =
      fmt::format("{} of {} tokens a step", counted(job.global_batch, "sequence"), with_commas(job.seq));
  document.head(std::move(kind), title,
                fmt::format("{}, with {} in {}. All figures are predicted, not measured.", step,
                            software.framework.name, name_of(software.precision)));
  Document::Section& section = document.section().say(std::move(lead));
  if (!document.is_page()) {
    section
        .say(fmt::format("{} ({}), {}, {}", title, cluster.name, software.framework.name, name_of(software.precision)))
        .say(step + ". All figures are predicted.");
  }
  for (const std::string& warning : plan_warnings(problem)) section.say(fmt::format("Warning: {}.", warning));
}

Table phase_table(const Problem& problem, const Plan& plan) {
  Table table({"<Phase", "Time", "Share", "<Crosses"});
  for (const Phase phase : all_values<Phase>()) {
    const Seconds time = plan.phases[phase];
    if (time > Seconds(0))
      table.add({phase_label(phase), to_string(time), percent(time / plan.step_time),
                 search::link_crossed(problem, plan.layout, phase)});
  }
  return table;
}

Table operations_table(const Problem& problem, const Plan& plan) {
  const auto operations = estimate::Estimator(problem).operations(plan.layout);
  Seconds total;
  for (const estimate::OperationCost& operation : operations) total += operation.time;
  Table table({"<Operation (one micro-batch, not recomputed)", "Time", "Share", "Saves"});
  for (const auto& [name, routed, time, saved] : operations) {
    if (time / total < 0.005 && saved < plan.peak(&StageMemory::allocated) / 100) continue;
    table.add({fmt::format("{}{}", routed ? "experts: " : "", name), to_string(time), percent(time / total),
               to_string(saved)});
  }
  return table;
}

Table versus_table(const Problem& problem, const Plan& best, const Plan& rival) {
  Table table({"<Phase", "The best", "Yours", "Difference", "<Yours crosses"});
  const auto add = [&](const std::string& name, Seconds ours, Seconds theirs, const std::string& link) {
    const std::string gap = to_string(theirs - ours);
    table.add({name, to_string(ours), to_string(theirs), theirs > ours ? '+' + gap : gap, link});
  };
  for (const Phase phase : all_values<Phase>()) {
    if (best.phases[phase] + rival.phases[phase] > Seconds(0))
      add(phase_label(phase), best.phases[phase], rival.phases[phase],
          search::link_crossed(problem, rival.layout, phase));
  }
  add("step", best.step_time, rival.step_time, "");
  return table;
}

std::string range_text(const Plan& plan) {
  return to_string(plan.fastest_likely) + " to " + to_string(plan.slowest_likely);
}

/// "3.41k tokens/s and 402 TFLOP/s a GPU"
std::string speed_text(const Problem& problem, const Plan& plan) {
  return fmt::format("{} tokens/s and {} a {}", short_count(plan.tokens_per_gpu_per_s()), to_string(plan.flop_rate),
                     problem.cluster.accelerator.noun());
}

/// The flags with which `estimate` gives this plan. That keeps no memory free, so it might recompute less by itself.
std::string flags_of(const Problem& problem, const Plan& plan) {
  const bool is_open = estimate::recompute_scopes(problem.software, plan.layout.recompute).size() > 1;
  return as_flags(plan.layout) + (is_open && plan.recomputes_feed_forward ? " --selective feed-forward" : "");
}

void say_that_it_fits(Document::Section& section, const Problem& problem, const Plan& plan) {
  section.say(fmt::format(
      "It fits, with {} of {} to spare{}.", to_string(plan.headroom), to_string(problem.cluster.accelerator.memory),
      problem.limits.headroom > 0 ? fmt::format("; --headroom keeps {} free", percent(problem.limits.headroom)) : ""));
  if (plan.routing && plan.routing->worst_skew > 1) {
    const auto& [tokens, assumed, worst, limit] = *plan.routing;
    section.say(
        limit ? fmt::format("It stops fitting when the busiest rank's experts get {:.2f} times the mean of {:.0f} "
                            "routed tokens ({:.3g} times at worst).",
                            *limit, tokens, worst)
              : fmt::format(
                    "It fits under any routing, even with {:.3g} times the mean of {:.0f} routed tokens on one rank.",
                    worst, tokens));
  }
  if (plan.recomputes_feed_forward)
    section.say("Selective recomputation takes in the feed-forward blocks here (see --selective).");
}

/// By how much the best plan misses, and what would fit.
std::string shortfall_text(const Answer& answer) {
  const Plan& plan = answer.best();
  const cluster::Cluster& cluster = answer.problem.cluster;
  const std::string_view noun = cluster.accelerator.noun();
  const auto fullest =
      std::ranges::max_element(plan.stages, {}, [](const auto& stage) { return stage.memory.total(); });
  const StageMemory& memory = fullest->memory;
  std::string text;
  if (plan.headroom < Bytes(0)) {
    text = fmt::format("It is {} over: stage {} needs {} ({} of it state, {} activations), and a {} has {}.\n",
                       to_string(plan.headroom * -1), fullest - plan.stages.begin(), to_string(memory.total()),
                       to_string(memory.state()), to_string(memory.activations), noun,
                       to_string(cluster.accelerator.memory));
  }
  if (plan.headroom >= Bytes(0) && plan.headroom < plan.kept_free) {
    text = fmt::format("It leaves only {} of a {}'s {} free, and --headroom {:.2g} asks for {}.\n",
                       to_string(plan.headroom), noun, to_string(cluster.accelerator.memory),
                       answer.problem.limits.headroom, to_string(plan.kept_free));
  }
  if (plan.host_headroom < Bytes(0)) {
    text += fmt::format("What it offloads is {} over each {}'s share of its host's {}.\n",
                        to_string(plan.host_headroom * -1), noun, to_string(cluster.host_memory));
  }
  text += "What would fit:\n";
  for (const auto& [change, job, better] : answer.remedies) {
    text +=
        fmt::format("  {}, at {} a step:\n    --gpus {} --seq {} --global-batch {} {}\n", change,
                    to_string(better.step_time), job.gpus, job.seq, job.global_batch, flags_of(answer.problem, better));
  }
  if (plan.host_headroom < Bytes(0)) return text + "  the same job with that much more memory\n";
  return text + fmt::format("  the same job with {} for each {}\n",
                            to_string(memory.total() / (1 - answer.problem.limits.headroom)), noun);
}

void add_findings(Document& document, const Answer& answer) {
  document.section("findings", "Findings:").list(findings(answer.problem, answer.plans, answer.explanation));
  const std::optional<search::Attempt>& versus = answer.explanation.versus;
  const Plan& best = answer.best();
  if (!versus || !versus->plan || !best.fits() || !versus->plan->fits() || versus->plan->layout == best.layout) return;
  document.section("versus", "Your layout beside the best")
      .untitled_in_text()
      .table(versus_table(answer.problem, best, *versus->plan));
}

/// The flags of the settings that the user left out, and that a launch of this plan turns on or off.
std::string chosen_settings(const Problem& problem, const Plan& plan) {
  std::vector<std::string> flags;
  for_each_difference(estimate::settled(problem, plan), problem.software, [&](const Setting& setting) {
    if (!setting.words().empty()) flags.push_back(join(setting.words(), " "));
  });
  return join(flags, " ");
}

void add_launch_refusal(Document& document, const Answer& answer) {
  // Nobody expects a launch of a profile that stands for no one program.
  if (answer.launch_refusal && answer.problem.software.framework.name != "generic" &&
      plan_warnings(answer.problem).empty())
    document.section().say(fmt::format("Warning: this is a prediction only: {}.", *answer.launch_refusal));
}

void add_given_launch(Document& document, const Answer& answer) {
  if (!answer.given) return;
  const GivenLaunch& given = *answer.given;
  const Plan& best = answer.best();
  std::vector<std::string> changes;
  changes.reserve(given.changes.size());
  for (const Change& change : given.changes) changes.push_back(change.text());
  if (given.plan) {
    const Plan& own = *given.plan;
    document.section().say(fmt::format(
        "{} takes {} a step, and {}. {}", printable(given.path), to_string(own.step_time),
        own.headroom < Bytes(0) ? fmt::format("is {} over the memory", to_string(own.headroom * -1))
                                : fmt::format("has {} to spare{}", to_string(own.headroom),
                                              given.unread.empty() ? "" : " but for what was not understood"),
        changes.empty() ? "Keep its layout."
                        : fmt::format("With these changes it would take {}.", to_string(best.step_time))));
  }
  if (!changes.empty())
    document.section("changes", fmt::format("To change in {}:", printable(given.path))).list(changes);
  std::vector<std::string> faster;
  faster.reserve(given.faster.size());
  for (const FasterSetting& setting : given.faster)
    faster.push_back(fmt::format("{} a step: {}", to_string(setting.step_time), setting.text()));
  if (!faster.empty()) document.section("faster", "Each of these would make it faster still:").list(faster);
  if (!given.unread.empty())
    document.section("unread", "Not understood, and so not in the prediction:").list(given.unread);
}

void add_contenders(Document& document, const Ranking& ranking) {
  if (ranking.contenders.size() < 2) return;
  const Plan& best = ranking.best();
  std::vector<std::string> lines;
  for (const auto& [framework, plan, refusal] : ranking.contenders) {
    const std::string size =
        plan && plan->job.gpus != best.job.gpus ? fmt::format(" on {}", counted(plan->job.gpus, "GPU")) : "";
    lines.push_back(fmt::format("{}: {}", framework,
                                !plan           ? refusal
                                : !plan->fits() ? "nothing fits"
                                                : fmt::format("{} a step{}", to_string(plan->step_time), size)));
  }
  document
      .section("frameworks",
               fmt::format("The plan is for {}; --framework names another:", ranking.problem.software.framework.name))
      .list(lines);
}

void add_assumptions(Document& document, const Problem& problem, const Plan& plan) {
  std::vector<std::string> lines;
  if (const std::string flags = chosen_settings(problem, plan); !flags.empty()) lines.push_back("set up with " + flags);
  if (plan.routing && plan.routing->assumed_skew > 1) {
    lines.push_back(
        fmt::format("the busiest rank's experts get {:.2f} times the mean of routed tokens ({:.3g} times at worst); "
                    "see --routing-skew",
                    plan.routing->assumed_skew, plan.routing->worst_skew));
  }
  if (problem.software.framework.name == "generic")
    lines.emplace_back("a framework that has every technique, and no launch; name yours with --framework");
  const std::vector<std::string> warned = plan_warnings(problem);
  for (const std::string& assumption : assumptions(problem)) {
    if (std::ranges::count(warned, assumption) == 0) lines.push_back(assumption);
  }
  document.section("assumptions", "Assumed:").list(lines).half_width();
}

/// A page leads with the plan's main figures, and the command that gives it.
void add_summary(Document& document, const Answer& answer, std::string title) {
  const Plan& plan = answer.best();
  Document::Section& section =
      document.section("summary", std::move(title)).note(describe(plan.layout, plan.job) + ".");
  section.draw(headline_figures(answer.problem, plan));
  if (plan.fits()) {
    say_that_it_fits(section, answer.problem, plan);
  } else {
    section.say(shortfall_text(answer));
  }
  section.draw(html::command_line(
      fmt::format("caravan estimate {} {}", shell_words(answer.problem_words), flags_of(answer.problem, plan))));
}

void add_step_charts(Document& document, const Answer& answer) {
  document.drawn(time_section(answer.best())).half_width();
  document.drawn(memory_section(answer.problem, answer.best())).half_width();
  document.drawn(timeline_section(answer.problem, answer.best()));
}

void add_scaling(Document& document, const Ranking& ranking) {
  const Problem& problem = ranking.problem;
  document.section()
      .say(fmt::format("Scaling at {} a step. Efficiency is tokens/s per {}, over that of the smallest size that fits.",
                       counted(problem.job.global_batch, "sequence"), problem.cluster.accelerator.noun()))
      .gap()
      .table(scaling_table(problem, ranking.scaling));
  Table causes({"", "<"});
  for (const search::ScalePoint& point : ranking.scaling) {
    if (!point.cause.empty()) causes.add({with_commas(point.gpus), point.cause});
  }
  document.section("causes", "What holds each size back:").table(causes);
}

std::string fewest_text(const Ranking& ranking) {
  const auto& [model, cluster, job, software, limits, lessons] = ranking.problem;
  const std::string size = counted(job.gpus, cluster.accelerator.noun());
  const layout::Offload offload = ranking.fixed->offload;
  const std::string how =
      offload == layout::Offload::None ? "without offloading" : fmt::format("with --offload {}", name_of(offload));
  if (!ranking.best().fits())
    return fmt::format("No size fits {}. The largest tried with a legal layout is {}.", how, size);
  const int nodes = job.gpus / cluster.gpus_per_node;
  return fmt::format("The fewest that fit {}: {}{}. Give --gpus or --nodes for another size, or a range.", how, size,
                     nodes > 1 ? fmt::format(" ({})", counted(nodes, "node")) : "");
}

void add_ranking(Document& document, const Ranking& ranking) {
  const Plan& best = ranking.best();
  const Table table = ranking_table(ranking.rows());
  if (!best.fits()) {
    document.section().say("Nothing fits. The nearest misses:").gap().table(table);
    document.section()
        .say(fmt::format("The nearest is {}.", describe(best.layout, best.job)))
        .say(shortfall_text(ranking));
    return;
  }
  document.section().table(table);
  const std::string framework =
      ranking.contenders.empty() ? "" : fmt::format("--framework {} ", ranking.problem.software.framework.name);
  Document::Section& section = document.section().say("The best: " + framework + flags_of(ranking.problem, best));
  section.say(fmt::format("It takes {} a step, for about {} tokens/s: {}.", range_text(best),
                          short_count(best.tokens_per_s), speed_text(ranking.problem, best)));
  say_that_it_fits(section, ranking.problem, best);
}

}  // namespace

void compose(Document& document, const Estimate& estimate) {
  const Problem& problem = estimate.problem;
  const Plan& plan = estimate.best();
  add_heading(document, "estimate", problem);
  if (document.is_page()) {
    add_summary(document, estimate, plan.fits() ? "This layout fits" : "This layout does not fit");
    add_step_charts(document, estimate);
  } else {
    document.section()
        .say(describe(plan.layout, plan.job))
        .say(fmt::format("{} a step (likely {}), {} tokens/s, {} MFU", to_string(plan.step_time), range_text(plan),
                         short_count(plan.tokens_per_s), percent(plan.mfu)))
        .say(speed_text(problem, plan));
    document.section().table(phase_table(problem, plan));
  }
  document.section("operations", "Operations").untitled_in_text().table(operations_table(problem, plan));
  document.section().only(Form::Text).table(memory_table(plan));
  Document::Section& verdict = document.section().only(Form::Text);
  if (plan.fits()) {
    say_that_it_fits(verdict, problem, plan);
  } else {
    verdict.say("It does not fit. " + shortfall_text(estimate));
  }
  add_launch_refusal(document, estimate);
  add_given_launch(document, estimate);
  add_findings(document, estimate);
  if (document.is_page()) {
    document.drawn(scaling_section(problem, scale_around(problem, estimate.fixed), "this layout"));
    document.drawn(job_section(problem)).half_width();
  }
  add_lessons(document, problem);
  add_assumptions(document, problem, plan);
  if (estimate.terms) compose(document, goodput::Run{plan, *estimate.terms});
}

void compose(Document& document, const Ranking& ranking) {
  const Problem& problem = ranking.problem;
  const Plan& best = ranking.best();
  const bool is_range = !ranking.scaling.empty();
  if (is_range && !document.is_page()) add_scaling(document, ranking);
  if (ranking.is_fewest) document.section().say(fewest_text(ranking));
  const bool any_fits = std::ranges::any_of(ranking.scaling, [](const auto& point) { return point.plan.has_value(); });
  add_heading(document, "plan", problem,
              !is_range  ? ""
              : any_fits ? "The largest size that fits:"
                         : "No size fits. The largest with a legal layout:");
  if (document.is_page()) {
    add_summary(document, ranking, best.fits() ? "The best plan" : "Nothing fits. The nearest miss");
  } else {
    add_ranking(document, ranking);
  }
  add_launch_refusal(document, ranking);
  add_contenders(document, ranking);
  add_given_launch(document, ranking);
  const bool is_explained = best.fits() || document.is_page();
  if (is_explained || ranking.explanation.versus) add_findings(document, ranking);
  if (document.is_page()) {
    document.drawn(ranking_section(ranking.plans));
    add_step_charts(document, ranking);
    document.drawn(tradeoff_section(problem, ranking.plans, ranking.fixed)).half_width();
    document
        .drawn(scaling_section(problem, is_range ? ranking.scaling : scale_around(problem, ranking.fixed),
                               "the best plan"))
        .half_width();
    document.drawn(job_section(problem)).half_width();
  }
  add_lessons(document, problem);
  if (!is_explained) return;
  add_assumptions(document, problem, best);
  if (ranking.terms) compose(document, goodput::Run{best, *ranking.terms});
}

}  // namespace caravan::plan
