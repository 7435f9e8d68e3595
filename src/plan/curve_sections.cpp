#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/math.h"
#include "base/report/chart.h"
#include "base/report/page.h"
#include "base/report/table.h"
#include "base/text.h"
#include "plan/plan_sections.h"

namespace caravan::plan {
namespace {

using estimate::Plan;
using search::ScalePoint;

constexpr double kHeightPx = 210;

Bytes memory_of(const Plan& plan) { return plan.peak(&estimate::StageMemory::total); }
html::Point point_of(const Plan& plan) { return {memory_of(plan) / kGiB, plan.tokens_per_s}; }

html::Html layout_cell(const Plan& plan, layout::Job job, int gpus) {
  job.gpus = gpus;
  return html::styled("span", "prose", describe(plan.layout, job));
}

html::Html leaner_table(const PlanPage& page) {
  std::vector<html::Column> list{{"Memory"}, {"Step"}, {"Slower by"}, {"<Layout"}};
  for (const Plan& plan : page.leaner) {
    list[0].cells.emplace_back(to_string(memory_of(plan)));
    list[1].cells.emplace_back(to_string(plan.step_time));
    list[2].cells.emplace_back(percent(plan.step_time / page.plans.front().step_time - 1));
    list[3].cells.push_back(layout_cell(plan, page.problem.job, page.problem.job.gpus));
  }
  return html::table(list);
}

html::Html scaling_table(const PlanPage& page) {
  std::vector<html::Column> list{{"GPUs"}, {"Step"}, {"Tokens/s"}, {"Efficiency"}, {"<Layout"}};
  std::optional<std::size_t> asked;
  for (const ScalePoint& point : page.scaling) {
    const std::optional<Plan>& plan = point.plan;
    if (point.gpus == page.problem.job.gpus) asked = list[0].cells.size();
    list[0].cells.emplace_back(with_commas(point.gpus));
    list[1].cells.emplace_back(plan ? to_string(plan->step_time) : "");
    list[2].cells.emplace_back(plan ? short_count(plan->tokens_per_s) : "");
    list[3].cells.emplace_back(plan ? percent(point.efficiency, 0) : "");
    list[4].cells.push_back(plan ? layout_cell(*plan, page.problem.job, point.gpus) : "no plan");
  }
  return html::table(list, asked);
}

struct Size {
  int gpus = 0;
  double tokens_per_s = 0;
  double efficiency = 0;

  html::Point predicted() const { return {std::log2(gpus), tokens_per_s}; }
  html::Point ideal() const { return {std::log2(gpus), tokens_per_s / efficiency}; }
};

html::Html scaling_chart(const std::vector<Size>& sizes, int asked) {
  const std::size_t stride = ceil_div(sizes.size(), std::size_t{7});
  html::Axis x{.title = "GPUs", .from = sizes.front().ideal().x - 0.3, .to = sizes.back().ideal().x + 0.3};
  double fastest = sizes.back().ideal().y;
  for (const Size& size : sizes) fastest = std::max(fastest, size.tokens_per_s);
  for (std::size_t i = 0; i < sizes.size(); i += stride)
    x.ticks.push_back({sizes[i].ideal().x, with_commas(sizes[i].gpus)});

  html::Chart chart(x, html::number_axis("Tokens/s", 1.12 * fastest, html::round_count), kHeightPx);
  for (std::size_t i = 1; i < sizes.size(); ++i) {
    chart.line(sizes[i - 1].ideal(), sizes[i].ideal(), "slate dashed");
    chart.line(sizes[i - 1].predicted(), sizes[i].predicted(), "blue");
  }
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const Size& size = sizes[i];
    chart.dot(size.predicted(), size.gpus == asked ? 6.5 : 5, size.gpus == asked ? "orange" : "blue",
              fmt::format("{}: {} tokens/s", counted(size.gpus, "GPU"), short_count(size.tokens_per_s)));
    if (i % stride == 0) chart.text(size.predicted(), percent(size.efficiency, 0), html::Anchor::Middle, {0, -15});
  }
  std::vector<html::Series> key{{"Predicted", "blue"}, {"Perfect scaling", "slate"}};
  if (std::ranges::count(sizes, asked, &Size::gpus) > 0) key.push_back({"This job", "orange"});
  return html::legend(key) + chart.render("Tokens per second against the number of GPUs");
}

}  // namespace

html::Html tradeoff_section(const PlanPage& page) {
  constexpr std::size_t kMostDots = 100;
  const Plan& best = page.plans.front();
  std::vector<const Plan*> others;
  for (std::size_t i = 1; i < std::min(kMostDots, page.plans.size()); ++i) others.push_back(&page.plans[i]);
  if (others.empty() && page.leaner.empty()) return {};

  const Bytes limit = page.problem.cluster.accelerator.memory;
  html::Point most{std::max(limit, memory_of(best)) / kGiB, best.tokens_per_s};
  for (const Plan* plan : others) most = {std::max(most.x, point_of(*plan).x), std::max(most.y, plan->tokens_per_s)};
  const html::Axis speeds = html::number_axis("Tokens/s", 1.15 * most.y, html::round_count);
  html::Chart chart(html::number_axis("Peak memory, GiB", 1.05 * most.x), speeds, kHeightPx);
  const double edge = limit / kGiB;
  chart.line({edge, 0}, {edge, speeds.to}, "ink dashed");
  chart.text({edge, 0}, fmt::format("limit {}", to_string(limit)),
             edge > most.x / 2 ? html::Anchor::End : html::Anchor::Start, {edge > most.x / 2 ? -6.0 : 6.0, -12});

  const auto dot = [&](const Plan& plan, double radius_px, std::string_view colour) {
    chart.dot(point_of(plan), radius_px, colour,
              fmt::format("{} in {}: {}", to_string(plan.step_time), to_string(memory_of(plan)),
                          describe(plan.layout, page.problem.job)));
  };
  html::Point last = point_of(best);
  for (const Plan& plan : page.leaner) chart.line(std::exchange(last, point_of(plan)), point_of(plan), "blue");
  for (const Plan* plan : others) dot(*plan, 4.5, "slate");
  for (const Plan& plan : page.leaner) dot(plan, 5, "blue");
  dot(best, 6.5, "orange");

  std::vector<html::Series> key{{best.fits() ? "The best" : "The nearest miss", "orange"}};
  if (!others.empty()) key.push_back({"Other ranked plans", "slate"});
  if (!page.leaner.empty()) key.push_back({"The fastest in less memory", "blue"});
  return html::section(
      "tradeoff", "Speed against memory", "Predicted, for the fullest stage of each plan.",
      html::legend(key) + chart.render("Tokens per second against peak memory") +
          (page.leaner.empty() ? html::Html() : html::folded("The plans that need less memory", leaner_table(page))));
}

html::Html scaling_section(const PlanPage& page) {
  std::vector<Size> sizes;
  std::vector<std::string> causes;
  for (const ScalePoint& point : page.scaling) {
    if (point.plan) sizes.push_back({point.gpus, point.plan->tokens_per_s, point.efficiency});
    if (!point.cause.empty()) causes.push_back(fmt::format("{}: {}", counted(point.gpus, "GPU"), point.cause));
  }
  if (page.scaling.empty()) return {};
  const html::Html reasons = causes.empty() ? html::Html() : html::bullets(causes);
  if (sizes.size() < 2) {
    return html::section("scaling", "Scaling",
                         "Predicted. Too few of the sizes tried have a plan that fits to make a curve.",
                         scaling_table(page) + reasons);
  }
  return html::section("scaling", "Scaling",
                       fmt::format("Predicted for {} at each size, with efficiency against {}.",
                                   page.searched ? "the best plan" : "this layout", counted(sizes.front().gpus, "GPU")),
                       scaling_chart(sizes, page.problem.job.gpus) + reasons +
                           html::folded("The plan at each size", scaling_table(page)));
}

}  // namespace caravan::plan
