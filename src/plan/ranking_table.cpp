#include "plan/ranking_table.h"

#include <algorithm>
#include <numeric>

#include "base/names.h"
#include "base/report/table.h"

namespace caravan::plan {
namespace {

using estimate::Plan;
using estimate::StageMemory;
using schedule::Phase;

/// The layers of each chunk, or their range if there are too many to read.
std::string split_cell(const Plan& plan) {
  constexpr std::size_t kMostListed = 4;
  const std::vector<int>& layers = plan.layout.layers_per_chunk;
  if (layers.empty()) return "usual";
  if (layers.size() <= kMostListed) return join(layers, ",");
  const auto [fewest, most] = std::ranges::minmax(layers);
  return fewest == most ? fmt::format("{} each", most) : fmt::format("{} to {}", fewest, most);
}

std::string recompute_cell(const Plan& plan) {
  const std::vector<int>& some = plan.layout.recomputed_per_chunk;
  if (some.empty()) return std::string(name_of(plan.layout.recompute));
  const auto sum = [](const std::vector<int>& counts) { return std::accumulate(counts.begin(), counts.end(), 0); };
  return fmt::format("{} of {}", sum(some), sum(plan.layers_per_chunk));
}

}  // namespace

std::string ranking_table(const layout::Job& job, const std::vector<Plan>& plans, const std::vector<int>& ties) {
  Table table({"#"});
  for (int i = 0; i < std::ssize(plans); ++i)
    table.add({fmt::format("{}{}", std::ranges::binary_search(ties, i) ? "=" : "", i + 1)});
  // A column in which every plan has the `usual` value says nothing.
  const auto column = [&](const char* heading, std::string_view usual, auto value) {
    std::vector<std::string> cells;
    for (const Plan& plan : plans) cells.push_back(fmt::format("{}", value(plan)));
    if (std::ranges::count(cells, usual) < std::ssize(cells)) table.add_column(heading, cells);
  };
  using layout::Layout;
  constexpr std::pair<const char*, int Layout::*> kDegrees[] = {{"TP", &Layout::tp}, {"CP", &Layout::cp},
                                                                {"PP", &Layout::pp}, {"VPP", &Layout::vpp},
                                                                {"EP", &Layout::ep}, {"ETP", &Layout::etp}};
  for (const auto& degree : kDegrees)
    column(degree.first, "1", [&](const Plan& plan) { return plan.layout.*degree.second; });
  column("DP", "", [&](const Plan& plan) { return plan.layout.dp(job); });
  column("Micro", "", [](const Plan& plan) { return plan.layout.micro_batch; });
  column("ZeRO", "", [](const Plan& plan) { return plan.layout.zero; });
  column("<Schedule", "1f1b", [](const Plan& plan) { return name_of(plan.layout.schedule); });
  column("<Order", name_of(Layout().order), [](const Plan& plan) { return name_of(plan.layout.order); });
  column("<Split", "usual", split_cell);
  column("<Recompute", "none", recompute_cell);
  column("<Offload", "none", [](const Plan& plan) { return name_of(plan.layout.offload); });
  column("Step", "", [](const Plan& plan) { return to_string(plan.step_time); });
  column("MFU", "", [](const Plan& plan) { return percent(plan.mfu); });
  column("Memory", "", [](const Plan& plan) { return to_string(plan.peak(&StageMemory::total)); });
  const auto share = [&](const char* heading, std::initializer_list<Phase> phases) {
    column(heading, "0%", [&](const Plan& plan) {
      Seconds time;
      for (const Phase phase : phases) time += plan.phases[phase];
      return percent(time / plan.step_time, 0);
    });
  };
  share("Compute", {Phase::Forward, Phase::Backward, Phase::Optimizer});
  share("All-to-all", {Phase::AllToAll});
  share("Bubble", {Phase::PipelineWait});
  share("Sync", {Phase::GradientSync, Phase::TensorParallel, Phase::ContextParallel, Phase::Sharding});
  share("Other", {Phase::Data, Phase::Offload, Phase::Host, Phase::Stragglers});
  return table.render();
}

}  // namespace caravan::plan
