#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/report/chart.h"
#include "base/report/page.h"
#include "plan/plan_sections.h"

namespace caravan::plan {
namespace {

using estimate::Plan;
using estimate::Stage;
using estimate::StageMemory;

struct Tensor {
  html::Series series;
  Bytes StageMemory::*bytes;
};

constexpr Tensor kTensors[] = {
    {{"Weights", "blue"}, &StageMemory::weights},       {{"Gradients", "sky"}, &StageMemory::gradients},
    {{"Optimizer", "green"}, &StageMemory::optimizer},  {{"Activations", "orange"}, &StageMemory::activations},
    {{"Logits", "yellow"}, &StageMemory::logits},       {{"Workspace", "red"}, &StageMemory::workspace},
    {{"Gathered", "pink"}, &StageMemory::gathered},     {{"Buffers", "wine"}, &StageMemory::buffers},
    {{"Allocator slack", "grey"}, &StageMemory::slack}, {{"Runtime", "slate"}, &StageMemory::runtime}};

bool holds(const Plan& plan, Bytes StageMemory::*bytes) {
  return std::ranges::any_of(plan.stages, [&](const Stage& stage) { return stage.memory.*bytes > Bytes(0); });
}

html::Html memory_table(const Plan& plan) {
  std::vector<html::Column> list;
  const auto column = [&](std::string_view heading, auto value) {
    list.push_back({std::string(heading)});
    for (const Stage& stage : plan.stages) list.back().cells.emplace_back(value(stage));
  };
  column("Stage", [&](const Stage& stage) { return std::to_string(&stage - plan.stages.data()); });
  column("Layers", [](const Stage& stage) { return std::to_string(stage.layers); });
  column("Total", [](const Stage& stage) { return to_string(stage.memory.total()); });
  for (const Tensor& tensor : kTensors) {
    if (!holds(plan, tensor.bytes)) continue;
    column(tensor.series.name, [&](const Stage& stage) { return to_string(stage.memory.*tensor.bytes); });
  }
  if (holds(plan, &StageMemory::host))
    column("On the host", [](const Stage& stage) { return to_string(stage.memory.host); });
  return html::table(list);
}

html::Html memory_chart(const Plan& plan, Bytes limit) {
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

html::Html memory_section(const estimate::Problem& problem, const Plan& plan) {
  const auto fullest =
      std::ranges::max_element(plan.stages, {}, [](const Stage& stage) { return stage.memory.total(); });
  std::vector<html::Series> shown;
  std::vector<html::Html> sizes;
  for (const auto& [series, bytes] : kTensors) {
    if (!holds(plan, bytes)) continue;
    shown.push_back(series);
    sizes.emplace_back(to_string(fullest->memory.*bytes));
  }
  const cluster::Accelerator& device = problem.cluster.accelerator;
  std::string note = fmt::format("The predicted peak on one {}.", device.noun());
  if (plan.stages.size() > 1)
    note += fmt::format(" Sizes are for stage {}, the fullest.", fullest - plan.stages.begin());
  return html::section(
      "memory", "Memory by stage", note,
      html::legend(shown, sizes) + memory_chart(plan, device.memory) + html::folded("As a table", memory_table(plan)));
}

}  // namespace caravan::plan
