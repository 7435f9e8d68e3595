#include "plan/plan_page.h"

#include "base/names.h"
#include "base/report/page.h"
#include "base/report/table.h"
#include "cost/goodput/goodput_report.h"
#include "model/totals.h"
#include "plan/assumptions.h"
#include "plan/plan_sections.h"
#include "plan/plan_text.h"

namespace caravan::plan {
namespace {

using html::Html;

Html headline_figures(const estimate::Problem& problem, const estimate::Plan& plan) {
  const cluster::Accelerator& device = problem.cluster.accelerator;
  const Html room =
      plan.headroom >= Bytes(0)
          ? fmt::format("{} of {} to spare", to_string(plan.headroom), to_string(device.memory))
          : html::styled("span", "alarm",
                         fmt::format("{} over {}", to_string(plan.headroom * -1), to_string(device.memory)));
  return html::figures(
      {{"Predicted step", to_string(plan.step_time),
        fmt::format("likely {} to {}", to_string(plan.fastest_likely), to_string(plan.slowest_likely))},
       {"Predicted tokens/s", short_count(plan.tokens_per_s),
        fmt::format("{} for each {}", short_count(plan.tokens_per_s / problem.job.gpus), device.noun())},
       {"Predicted MFU", percent(plan.mfu),
        fmt::format("of {} in {}", to_string(device.peak.at(problem.software.precision)),
                    name_of(problem.software.precision))},
       {"Predicted peak memory", to_string(plan.peak(&estimate::StageMemory::total)), room}});
}

Html summary_section(const PlanPage& page) {
  const estimate::Plan& plan = page.plans.front();
  const Html title = plan.fits()
                         ? Html(page.searched ? "The best plan" : "This layout fits")
                         : html::styled("span", "alarm",
                                        page.searched ? "Nothing fits. The nearest miss" : "This layout does not fit");
  Html content = headline_figures(page.problem, plan);
  if (!plan.fits()) content += html::tag("pre", trim(shortfall_text(page.problem, plan, page.remedies)));
  content += html::command_line(fmt::format("caravan estimate {} {}", page.problem_flags, as_flags(plan.layout)));
  std::string note = describe(plan.layout, page.problem.job) + ".";
  if (plan.recomputes_feed_forward) note += " Selective recomputation takes in the feed-forward blocks.";
  return html::section("summary", title, note, content);
}

}  // namespace

Html job_section(const estimate::Problem& problem) {
  const auto& [model, cluster, job, software] = problem;
  const model::ParameterCount parameters = model::count_parameters(model);
  std::string size = short_count(static_cast<double>(parameters.total)) + " parameters";
  if (model.experts() > 0) size += fmt::format(" ({} active)", short_count(static_cast<double>(parameters.active)));
  std::vector<std::pair<std::string, std::string>> facts{
      {"Model", fmt::format("{}: {}, {}", model.name, size, counted(model.layer_count(), "layer"))},
      {"Step", fmt::format("{} of {} tokens", counted(job.global_batch, "sequence"), with_commas(job.seq))},
      {"Software", fmt::format("{}, {}", software.framework.name, name_of(software.precision))},
      {"Cluster", fmt::format("{}: {} x {} with {}, {} a node", cluster.name, with_commas(job.gpus),
                              cluster.accelerator.name, to_string(cluster.accelerator.memory), cluster.gpus_per_node)}};
  std::vector<std::string> links;
  for (const cluster::Link& link : cluster.links)
    links.push_back(fmt::format("{} at {}", link.name, to_string(link.bandwidth)));
  if (!links.empty())
    facts.emplace_back("Links", fmt::format("{}, one way for each {}", join(links), cluster.accelerator.noun()));
  return html::section("job", "The job", "", html::facts(facts));
}

std::string plan_html(const PlanPage& page) {
  const estimate::Problem& problem = page.problem;
  const auto& [model, cluster, job, software] = problem;
  const estimate::Plan& best = page.plans.front();

  Html body = summary_section(page);
  if (!page.findings.empty()) body += html::section("findings", "Findings", "", html::bullets(page.findings));
  if (page.run) body += goodput::goodput_section(best, job, *page.run);
  body += ranking_section(page);
  body += html::columns(time_section(best) + memory_section(problem, best));
  body += timeline_section(problem, best);
  body += html::columns(tradeoff_section(page) + scaling_section(page));
  body += html::columns(job_section(problem) +
                        html::section("assumptions", "Assumed", "", html::bullets(assumptions(problem))));
  return html::document(page.searched ? "plan" : "estimate",
                        fmt::format("{} on {} x {}", model.name, with_commas(job.gpus), cluster.accelerator.name),
                        fmt::format("{} of {} tokens a step, with {} in {}. All figures are predicted, not measured.",
                                    counted(job.global_batch, "sequence"), with_commas(job.seq),
                                    software.framework.name, name_of(software.precision)),
                        body);
}

}  // namespace caravan::plan
