#include "plan/charts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "base/report/chart.h"
#include "base/report/page.h"
#include "model/totals.h"
#include "plan/plan_row.h"
#include "search/bottleneck.h"

namespace caravan::plan {
namespace {

using estimate::Plan;
using estimate::Stage;
using estimate::StageMemory;
using html::Html;
using schedule::Phase;
using search::phase_label;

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

Html uses_bar(const Plan& plan) {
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

Html range_bar(const Plan& plan, const html::Axis& times) {
  html::Chart chart(times, {}, 12);
  chart.line({plan.fastest_likely.value(), 0.5}, {plan.slowest_likely.value(), 0.5}, "slate");
  chart.dot({plan.step_time.value(), 0.5}, 4.5, "blue");
  return chart.render_bare("The likely range, on one scale for all plans");
}

struct Tensor {
  html::Series series;
  Bytes StageMemory::*bytes;
};

constexpr Tensor kTensors[] = {
    {{"Weights", "blue"}, &StageMemory::weights},      {{"Gradients", "sky"}, &StageMemory::gradients},
    {{"Optimizer", "green"}, &StageMemory::optimizer}, {{"Activations", "orange"}, &StageMemory::activations},
    {{"Logits", "yellow"}, &StageMemory::logits},      {{"Workspace", "red"}, &StageMemory::workspace},
    {{"Gathered", "pink"}, &StageMemory::gathered},    {{"Buffers", "wine"}, &StageMemory::buffers},
    {{"Slack", "grey"}, &StageMemory::slack},          {{"Runtime", "slate"}, &StageMemory::runtime}};

bool holds(const Plan& plan, Bytes StageMemory::*bytes) {
  return std::ranges::any_of(plan.stages, [&](const Stage& stage) { return stage.memory.*bytes > Bytes(0); });
}

Html memory_chart(const Plan& plan, Bytes limit) {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < plan.stages.size(); ++i) names.push_back(std::to_string(i));
  const auto rows = static_cast<double>(names.size());
  const double row_px = std::clamp(180 / rows, 6.0, 56.0);
  const double most = 1.03 * (std::max(limit, plan.peak(&StageMemory::total)) / kGiB);
  html::Chart chart(html::number_axis("GiB", most),
                    html::row_axis("Stage", names, static_cast<std::size_t>(std::ceil(13 / row_px))), rows * row_px);
  for (std::size_t i = 0; i < plan.stages.size(); ++i) {
    const auto row = static_cast<double>(i);
    double used = 0;
    for (const auto& [series, member] : kTensors) {
      const Bytes bytes = plan.stages[i].memory.*member;
      if (bytes <= Bytes(0)) continue;
      chart.box({{used, row + 0.1}, {used + bytes / kGiB, row + 0.9}}, series.colour,
                fmt::format("Stage {}, {}: {}", i, series.name, to_string(bytes)));
      used += bytes / kGiB;
    }
  }
  const double edge = limit / kGiB;
  chart.line({edge, 0}, {edge, rows}, "ink dashed");
  chart.text({edge, 0}, fmt::format("limit {}", to_string(limit)),
             edge > most / 2 ? html::Anchor::End : html::Anchor::Start, {0, -13});
  return chart.render("Each stage's peak memory by tensor, against the device's limit");
}

}  // namespace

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
        fmt::format("{} a {}", short_count(plan.tokens_per_gpu_per_s()), device.noun())},
       {"Predicted MFU", percent(plan.mfu),
        fmt::format("{} a {}, of {} in {}", to_string(plan.flop_rate), device.noun(),
                    to_string(peak_rate(problem.software, device)), name_of(problem.software.precision))},
       {"Predicted peak memory", to_string(plan.peak(&estimate::StageMemory::total)), room}});
}

Html job_section(const estimate::Problem& problem) {
  const auto& [model, cluster, job, software, limits, lessons] = problem;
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

Html ranking_section(const std::vector<Plan>& ranked) {
  constexpr std::size_t kMostRows = 100;
  const std::span<const Plan> plans(ranked.data(), std::min(kMostRows, ranked.size()));
  const html::Axis times{.from = std::ranges::min(plans, {}, &Plan::fastest_likely).fastest_likely.value() * 0.99,
                         .to = std::ranges::max(plans, {}, &Plan::slowest_likely).slowest_likely.value() * 1.01};
  std::vector<PlanRow> rows;
  std::vector<Html> ranges;
  std::vector<Html> uses;
  Table flags({"<Flags"});
  for (const Plan& plan : plans) {
    rows.emplace_back(plan);
    ranges.push_back(range_bar(plan, times) +
                     fmt::format(" {} to {}", to_string(plan.fastest_likely), to_string(plan.slowest_likely)));
    uses.push_back(uses_bar(plan));
    flags.add({as_flags(plan.layout)});
  }
  // Results come first, since a narrow screen shows only the first columns. One bar stands for the shares of the step.
  Table table = ranking_table(rows);
  table.lead_with({"#", "Step", "MFU", "Tokens/s/GPU", "TFLOP/s/GPU", "Memory"}).choose(0);
  for (const char* const share : {"Compute", "All-to-all", "Bubble", "Sync", "Other"}) table.remove(share);
  table.add_drawings("<Likely step", ranges).add_drawings("<Time spent", uses);

  std::string note = "Predicted. The likely range should hold four of five real runs.";
  if (plans.size() < ranked.size()) note += fmt::format(" These are the first {} of {}.", plans.size(), ranked.size());
  return html::section("plans", plans.front().fits() ? "Ranked plans" : "The nearest misses", note,
                       table.html() + html::legend({kUses.begin(), kUses.end()}) +
                           html::folded("The flags of each", flags.numbered("#", 1).html()));
}

Html time_section(const Plan& plan) {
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

Table memory_table(const Plan& plan) {
  const bool large = plan.peak(&StageMemory::total) >= 4 * kGiB;
  Table table({"Layers", "In flight"});
  for (const Stage& stage : plan.stages) table.add({std::to_string(stage.layers), std::to_string(stage.in_flight)});
  table.numbered(large ? "Stage, in GiB" : "Stage, in MiB", 0);
  const auto add = [&](std::string_view heading, auto part) {
    std::vector<std::string> cells;
    for (const Stage& stage : plan.stages)
      cells.push_back(fmt::format("{:.1f}", std::invoke(part, stage.memory) / (large ? kGiB : kMiB)));
    if (std::ranges::count(cells, "0.0") < std::ssize(cells)) table.add_column(std::string(heading), cells);
  };
  for (const Tensor& tensor : kTensors) add(tensor.series.name, tensor.bytes);
  add("Total", &StageMemory::total);
  add("On the host", &StageMemory::host);
  return table;
}

Html memory_section(const estimate::Problem& problem, const Plan& plan) {
  const auto fullest =
      std::ranges::max_element(plan.stages, {}, [](const Stage& stage) { return stage.memory.total(); });
  std::vector<html::Series> shown;
  std::vector<Html> sizes;
  for (const auto& [series, bytes] : kTensors) {
    if (!holds(plan, bytes)) continue;
    shown.push_back(series);
    sizes.emplace_back(to_string(fullest->memory.*bytes));
  }
  const cluster::Accelerator& device = problem.cluster.accelerator;
  std::string note = fmt::format("The predicted peak on one {}.", device.noun());
  if (plan.stages.size() > 1)
    note += fmt::format(" Sizes are for stage {}, the fullest.", fullest - plan.stages.begin());
  return html::section("memory", "Memory by stage", note,
                       html::legend(shown, sizes) + memory_chart(plan, device.memory) +
                           html::folded("As a table", memory_table(plan).html()));
}

}  // namespace caravan::plan
