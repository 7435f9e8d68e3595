// Plans against memory and against the size of the job. Both take further searches.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/math.h"
#include "base/report/chart.h"
#include "base/report/page.h"
#include "base/report/table.h"
#include "base/text.h"
#include "plan/answer.h"
#include "plan/charts.h"
#include "search/search.h"

namespace caravan::plan {
namespace {

using estimate::Plan;
using search::ScalePoint;

constexpr double kHeightPx = 210;

Bytes memory_of(const Plan& plan) { return plan.peak(&estimate::StageMemory::total); }
html::Point point_of(const Plan& plan) { return {memory_of(plan) / kGiB, plan.tokens_per_s}; }

/// Each is the fastest in a fifth less memory than the one before.
std::vector<Plan> leaner_plans(estimate::Problem problem, const layout::LayoutChoices& fixed, const Plan& best) {
  constexpr std::size_t kMost = 4;
  std::vector<Plan> plans;
  problem.limits.headroom = 0;
  while (best.fits() && plans.size() < kMost) {
    problem.cluster.accelerator.memory =
        0.8 * (plans.empty() ? best : plans.back()).peak(&estimate::StageMemory::total);
    const search::Ranking ranking = search::search(problem, fixed, 1, search::Mode::FittingOnly);
    if (ranking.plans.empty()) break;
    plans.push_back(ranking.plans.front());
  }
  return plans;
}

html::Html leaner_table(const Plan& best, const std::vector<Plan>& leaner) {
  Table table({"Memory", "Step", "Slower by", "<Layout"});
  for (const Plan& plan : leaner) {
    table.add({to_string(memory_of(plan)), to_string(plan.step_time), percent(plan.step_time / best.step_time - 1),
               describe(plan.layout, plan.job)});
  }
  return table.html();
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

html::Html tradeoff_section(const estimate::Problem& problem, const std::vector<Plan>& ranked,
                            const layout::LayoutChoices& fixed) {
  constexpr std::size_t kMostDots = 100;
  const Plan& best = ranked.front();
  const std::vector<Plan> leaner = leaner_plans(problem, fixed, best);
  std::vector<const Plan*> others;
  for (std::size_t i = 1; i < std::min(kMostDots, ranked.size()); ++i) others.push_back(&ranked[i]);
  if (others.empty() && leaner.empty()) return {};

  const Bytes limit = problem.cluster.accelerator.memory;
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
                          describe(plan.layout, problem.job)));
  };
  html::Point last = point_of(best);
  for (const Plan& plan : leaner) chart.line(std::exchange(last, point_of(plan)), point_of(plan), "blue");
  for (const Plan* plan : others) dot(*plan, 4.5, "slate");
  for (const Plan& plan : leaner) dot(plan, 5, "blue");
  dot(best, 6.5, "orange");

  std::vector<html::Series> key{{best.fits() ? "The best" : "The nearest miss", "orange"}};
  if (!others.empty()) key.push_back({"Other ranked plans", "slate"});
  if (!leaner.empty()) key.push_back({"The fastest in less memory", "blue"});
  return html::section(
      "tradeoff", "Speed against memory", "Predicted, for the fullest stage of each plan.",
      html::legend(key) + chart.render("Tokens per second against peak memory") +
          (leaner.empty() ? html::Html()
                          : html::folded("The plans that need less memory", leaner_table(best, leaner))));
}

std::vector<search::ScalePoint> scale_around(const estimate::Problem& problem, const layout::LayoutChoices& fixed) {
  const int most = problem.cluster.gpus > 0 ? problem.cluster.gpus : cluster::kMaxGpus;
  std::vector<int> sizes;
  for (const int quarters : {1, 2, 4, 8, 16}) {
    const int times_four = problem.job.gpus * quarters;
    if (times_four % 4 == 0 && times_four / 4 <= most) sizes.push_back(times_four / 4);
  }
  return search::scale(problem, fixed, sizes);
}

html::Html scaling_section(const estimate::Problem& problem, const std::vector<ScalePoint>& points,
                           std::string_view what) {
  std::vector<Size> sizes;
  std::vector<std::string> causes;
  for (const ScalePoint& point : points) {
    if (point.plan) sizes.push_back({point.gpus, point.plan->tokens_per_s, point.efficiency});
    if (!point.cause.empty()) causes.push_back(fmt::format("{}: {}", counted(point.gpus, "GPU"), point.cause));
  }
  if (points.empty()) return {};
  const auto asked = std::ranges::find(points, problem.job.gpus, &ScalePoint::gpus);
  const html::Html table = scaling_table(problem, points).choose(asked - points.begin()).html();
  const html::Html reasons = causes.empty() ? html::Html() : html::bullets(causes);
  if (sizes.size() < 2) {
    return html::section("scaling", "Scaling",
                         "Predicted. Too few of the sizes tried have a plan that fits to make a curve.",
                         table + reasons);
  }
  return html::section("scaling", "Scaling",
                       fmt::format("Predicted for {} at each size, with efficiency against {}.", what,
                                   counted(sizes.front().gpus, "GPU")),
                       scaling_chart(sizes, problem.job.gpus) + reasons + html::folded("The plan at each size", table));
}

}  // namespace caravan::plan
