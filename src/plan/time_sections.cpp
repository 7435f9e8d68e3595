#include <algorithm>
#include <array>

#include "base/names.h"
#include "base/report/chart.h"
#include "base/report/page.h"
#include "base/report/table.h"
#include "plan/plan_sections.h"
#include "plan/plan_text.h"

namespace caravan::plan {
namespace {

using estimate::Plan;
using layout::Layout;
using schedule::Phase;

constexpr std::array<html::Series, 3> kUses{{{"Compute", "blue"}, {"Communication", "orange"}, {"Waiting", "grey"}}};

/// An index into `kUses`.
std::size_t use_of(Phase phase) {
  switch (phase) {
    case Phase::Forward:
    case Phase::Backward:
    case Phase::Optimizer: return 0;
    case Phase::Data:
    case Phase::PipelineWait:
    case Phase::Host:
    case Phase::Balance:
    case Phase::Stragglers: return 2;
    default: return 1;
  }
}

html::Html uses_bar(const Plan& plan) {
  std::array<double, kUses.size()> shares{};
  for (const Phase phase : all_values<Phase>()) shares.at(use_of(phase)) += plan.phases[phase] / plan.step_time;
  html::Chart chart({}, {}, 12);
  std::vector<std::string> hints;
  double done = 0;
  for (std::size_t i = 0; i < kUses.size(); ++i) {
    hints.push_back(fmt::format("{} {}", kUses.at(i).name, percent(shares.at(i), 0)));
    chart.box({{done, 0}, {done + shares.at(i), 1}}, kUses.at(i).colour, hints.back());
    done += shares.at(i);
  }
  return chart.render_bare(join(hints));
}

html::Html range_bar(const Plan& plan, const html::Axis& times) {
  html::Chart chart(times, {}, 12);
  chart.line({plan.fastest_likely.value(), 0.5}, {plan.slowest_likely.value(), 0.5}, "slate");
  chart.dot({plan.step_time.value(), 0.5}, 4.5, "blue");
  return chart.render_bare("The likely range, on one scale for all plans");
}

std::vector<html::Column> ranking_columns(const layout::Job& job, const std::vector<Plan>& plans) {
  std::vector<html::Column> list;
  // A column in which every plan has the `usual` value says nothing.
  const auto column = [&](const char* heading, std::string_view usual, auto value) {
    std::vector<std::string> cells;
    cells.reserve(plans.size());
    for (const Plan& plan : plans) cells.push_back(fmt::format("{}", value(plan)));
    if (std::ranges::count(cells, usual) < std::ssize(cells)) list.push_back({heading, {cells.begin(), cells.end()}});
  };
  column("#", "", [&](const Plan& plan) { return &plan - plans.data() + 1; });
  // Results come first, since a narrow screen shows only the first columns.
  column("Step", "", [](const Plan& plan) { return to_string(plan.step_time); });
  column("MFU", "", [](const Plan& plan) { return percent(plan.mfu); });
  column("Memory", "", [](const Plan& plan) { return to_string(plan.peak(&estimate::StageMemory::total)); });
  constexpr std::pair<const char*, int Layout::*> kDegrees[] = {{"TP", &Layout::tp}, {"CP", &Layout::cp},
                                                                {"PP", &Layout::pp}, {"VPP", &Layout::vpp},
                                                                {"EP", &Layout::ep}, {"ETP", &Layout::etp}};
  for (const auto& degree : kDegrees) {
    column(degree.first, "1", [&](const Plan& plan) { return plan.layout.*degree.second; });
  }
  column("DP", "", [&](const Plan& plan) { return plan.layout.dp(job); });
  column("Micro", "", [](const Plan& plan) { return plan.layout.micro_batch; });
  column("ZeRO", "", [](const Plan& plan) { return plan.layout.zero; });
  column("<Schedule", "1f1b", [](const Plan& plan) { return name_of(plan.layout.schedule); });
  column("<Order", name_of(Layout().order), [](const Plan& plan) { return name_of(plan.layout.order); });
  column("<Recompute", "none", [](const Plan& plan) {
    return plan.layout.recomputed_per_chunk.empty() ? name_of(plan.layout.recompute) : "partial";
  });
  column("<Offload", "none", [](const Plan& plan) { return name_of(plan.layout.offload); });
  return list;
}

}  // namespace

html::Html ranking_section(const PlanPage& page) {
  constexpr std::ptrdiff_t kMostRows = 100;
  if (!page.searched) return {};
  const std::vector<Plan> plans(page.plans.begin(), page.plans.begin() + std::min(kMostRows, std::ssize(page.plans)));
  const html::Axis times{.from = std::ranges::min(plans, {}, &Plan::fastest_likely).fastest_likely.value() * 0.99,
                         .to = std::ranges::max(plans, {}, &Plan::slowest_likely).slowest_likely.value() * 1.01};
  html::Column ranges{"<Likely step"};
  html::Column uses{"<Time spent"};
  std::vector<html::Html> numbers;
  std::vector<html::Html> flags;
  for (const Plan& plan : plans) {
    ranges.cells.push_back(range_bar(plan, times) +
                           fmt::format(" {} to {}", to_string(plan.fastest_likely), to_string(plan.slowest_likely)));
    uses.cells.push_back(uses_bar(plan));
    numbers.emplace_back(std::to_string(numbers.size() + 1));
    flags.push_back(html::tag("code", as_flags(plan.layout)));
  }
  std::vector<html::Column> list = ranking_columns(page.problem.job, plans);
  list.insert(list.end(), {ranges, uses});

  std::string note = "Predicted. The likely range should hold four of five real runs.";
  if (plans.size() < page.plans.size())
    note += fmt::format(" These are the first {} of {}.", plans.size(), page.plans.size());
  return html::section("plans", plans.front().fits() ? "Ranked plans" : "The nearest misses", note,
                       html::table(list, 0) + html::legend({kUses.begin(), kUses.end()}) +
                           html::folded("The flags of each", html::table({{"#", numbers}, {"<Flags", flags}})));
}

html::Html time_section(const Plan& plan) {
  std::vector<Phase> phases = all_values<Phase>();
  std::erase_if(phases, [&](Phase phase) { return plan.phases[phase] <= Seconds(0); });
  std::ranges::stable_sort(phases, std::greater(), [&](Phase phase) { return plan.phases[phase]; });
  std::vector<std::string> labels;
  std::ranges::transform(phases, std::back_inserter(labels), phase_label);

  const double longest = 100 * (plan.phases[phases.front()] / plan.step_time);
  html::Chart chart(html::number_axis("Share of the step, %", std::min(100.0, 1.7 * longest)),
                    html::row_axis("", labels), 26 * static_cast<double>(phases.size()));
  double row = 0;
  for (const Phase phase : phases) {
    const double share = plan.phases[phase] / plan.step_time;
    const std::string figure = fmt::format("{}, {}", percent(share), to_string(plan.phases[phase]));
    chart.box({{0, row + 0.15}, {100 * share, row + 0.85}}, kUses.at(use_of(phase)).colour,
              fmt::format("{}: {}", phase_label(phase), figure));
    // A bar that reaches far to the right leaves no room for its figure.
    const bool inside = share > 0.6;
    chart.text({100 * share, row + 0.5}, figure, inside ? html::Anchor::End : html::Anchor::Start,
               {inside ? -6.0 : 6.0, 0}, inside ? fmt::format("within {}", kUses.at(use_of(phase)).colour) : "strong");
    ++row;
  }
  return html::section(
      "time", "Where the time goes",
      "Predicted, as a mean over the pipeline ranks. Communication counts only where compute does not hide it.",
      html::legend({kUses.begin(), kUses.end()}) + chart.render("The step's time by phase", "named"));
}

}  // namespace caravan::plan
