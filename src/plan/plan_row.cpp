#include "plan/plan_row.h"

#include <numeric>

#include "base/report/setting_columns.h"
#include "estimate/settled.h"
#include "framework/settings.h"
#include "layout/settings.h"

namespace caravan {

void layout::list_columns(Columns<Job>& columns) {
  columns.name("Job");
  columns.add("gpus", &Job::gpus);
  columns.add("seq", &Job::seq);
  columns.add("global_batch", &Job::global_batch);
}

void layout::list_columns(Columns<Layout>& columns) { add_settings(columns); }

void framework::list_columns(Columns<Software>& columns) {
  columns.name("Software");
  columns.add("framework", [](const Software& software) { return software.framework.name; });
  add_settings(columns);
}

void schedule::list_columns(Columns<PhaseTimes>& columns) {
  columns.name("Phases", "Where a step's time goes.");
  for (const Phase phase : all_values<Phase>())
    columns.add(fmt::format("{}_s", name_of(phase)), [phase](const PhaseTimes& times) { return times[phase]; });
}

namespace estimate {

static void list_columns(Columns<Stage>& columns) {
  columns.name("Stage", "The memory of one pipeline rank.");
  columns.add("layers", &Stage::layers);
  columns.add("in_flight", &Stage::in_flight);
  const auto add = [&](const char* key, auto part) {
    columns.add(key, [part](const Stage& stage) { return std::invoke(part, stage.memory); });
  };
  add("state_bytes", &StageMemory::state);
  add("weight_bytes", &StageMemory::weights);
  add("gradient_bytes", &StageMemory::gradients);
  add("optimizer_bytes", &StageMemory::optimizer);
  add("activation_bytes", &StageMemory::activations);
  add("logit_bytes", &StageMemory::logits);
  add("gathered_bytes", &StageMemory::gathered);
  add("buffer_bytes", &StageMemory::buffers);
  add("workspace_bytes", &StageMemory::workspace);
  add("allocated_bytes", &StageMemory::allocated);
  add("reserved_bytes", &StageMemory::reserved);
  add("runtime_bytes", &StageMemory::runtime);
  add("host_bytes", &StageMemory::host);
}

static void list_columns(Columns<RoutingMargin>& columns) {
  columns.name("RoutingMargin");
  columns.add("balanced_rows", &RoutingMargin::routed_tokens);
  columns.add("assumed_skew", &RoutingMargin::assumed_skew);
  columns.add("worst_skew", &RoutingMargin::worst_skew);
  columns.add("skew_limit", &RoutingMargin::skew_limit);
}

}  // namespace estimate

namespace plan {
namespace {

using estimate::Plan;
using estimate::StageMemory;
using schedule::Phase;

/// The layers of each chunk, unless they are too many to read.
std::string split_cell(const LayoutRow& row) {
  constexpr std::size_t kMostListed = 4;
  const std::vector<int>& layers = row.plan.layout.layers_per_chunk;
  return layers.empty() ? "default" : layers.size() <= kMostListed ? join(layers, ",") : "balanced";
}

std::string recompute_cell(const LayoutRow& row) {
  const std::vector<int>& some = row.plan.layout.recomputed_per_chunk;
  if (some.empty()) return std::string(name_of(row.plan.layout.recompute));
  const auto sum = [](const std::vector<int>& counts) { return std::accumulate(counts.begin(), counts.end(), 0); };
  return fmt::format("{} of {}", sum(some), counted(sum(row.plan.layers_per_chunk), "layer"));
}

std::string whole(double number) { return fmt::format("{:.0f}", number); }

}  // namespace

void list_columns(Columns<LayoutRow>& columns) {
  columns.name("Layout", "How a job is split among its GPUs.");
  columns.include([](const LayoutRow& row) -> const layout::Layout& { return row.plan.layout; });
  for (const auto& [key, heading] : {std::pair{"tp", "TP"},
                                     {"cp", "CP"},
                                     {"pp", "PP"},
                                     {"vpp", "VPP"},
                                     {"ep", "EP"},
                                     {"etp", "ETP"},
                                     {"schedule", "Schedule"},
                                     {"order", "Order"},
                                     {"offload", "Offload"}})
    columns.edit(key).heading(heading);
  columns.edit("micro_batch").heading("Micro").unless_all("");
  columns.edit("zero").heading("ZeRO").unless_all("");
  columns.edit("shard_degree")
      .shown([](const LayoutRow& row) {
        return row.plan.layout.shard_degree > 0 ? std::to_string(row.plan.layout.shard_degree) : "all";
      })
      .heading("Shards")
      .unless_all("all");
  columns.edit("recompute").shown(recompute_cell).heading("Recompute");
  columns.edit("sequence_parallel").only(kInJson);
  columns.add("dp", "DP", [](const LayoutRow& row) { return row.plan.layout.dp(row.plan.job); }).format(whole);
  // A layout may leave these two lists to the framework.
  columns.edit("layers_per_chunk").only(0);
  columns.edit("recomputed_per_chunk").only(0);
  columns.add("layers_per_chunk", "<Layer split", [](const LayoutRow& row) { return row.plan.layers_per_chunk; })
      .shown(split_cell)
      .unless_all("default");
  columns.add("recomputed_per_chunk", [](const LayoutRow& row) { return row.plan.recomputed_per_chunk(); });
  columns.add("layers_per_stage", [](const LayoutRow& row) {
    std::vector<int> layers;
    for (const estimate::Stage& stage : row.plan.stages) layers.push_back(stage.layers);
    return layers;
  });
}

void list_columns(Columns<PlanRow>& columns) {
  columns.name("Plan", "A layout with its predicted time and memory.");
  const auto add = [&](const char* key, const char* heading, auto get) {
    return columns.add(key, heading,
                       [get](const PlanRow& row) -> decltype(auto) { return std::invoke(get, row.plan); });
  };
  const auto peak = [](auto figure) { return [figure](const Plan& plan) { return plan.peak(figure); }; };
  const auto layout = [](const PlanRow& row) { return LayoutRow{row.plan}; };
  columns.add("layout", layout);
  columns.include(layout, kInTables);
  add("layout", "", [](const Plan& plan) { return describe(plan.layout, plan.job); }).only(kInCsv);
  add("gpus", "", [](const Plan& plan) { return plan.job.gpus; }).only(kInCsv);
  add("fits", "", &Plan::fits).csv();
  add("step_time_s", "Step", &Plan::step_time).csv();
  add("step_time_range_s", "", [](const Plan& plan) { return std::vector{plan.fastest_likely, plan.slowest_likely}; });
  add("tokens_per_s", "", &Plan::tokens_per_s).csv();
  add("mfu", "MFU", &Plan::mfu).percent().csv();
  columns.include(&PlanRow::run, kInCsv);
  add("tokens_per_gpu_per_s", "Tokens/s/GPU", &Plan::tokens_per_gpu_per_s).format(short_count).csv();
  add("flops_per_gpu_per_s", "TFLOP/s/GPU", &Plan::flop_rate).format(teraflops).csv();
  add("phases", "", &Plan::phases);
  add("headroom_bytes", "", &Plan::headroom);
  add("", "Memory", peak(&StageMemory::total));
  add("peak_allocated_bytes", "", peak(&StageMemory::allocated));
  add("peak_reserved_bytes", "", peak(&StageMemory::reserved));
  add("recomputes_feed_forward", "", &Plan::recomputes_feed_forward);
  add("routing", "", &Plan::routing);
  add("stages", "", &Plan::stages);
  columns.add("run", &PlanRow::run).omit_null();
  columns.add("software", &PlanRow::software).omit_null();

  const auto share = [&](const char* heading, const std::vector<Phase>& phases) {
    const auto of_step = [phases](const Plan& plan) {
      Seconds time;
      for (const Phase phase : phases) time += plan.phases[phase];
      return time / plan.step_time;
    };
    add("", heading, of_step).percent(0).unless_all("0%");
  };
  share("Compute", {Phase::Forward, Phase::Backward, Phase::Optimizer});
  share("All-to-all", {Phase::AllToAll});
  share("Bubble", {Phase::PipelineWait});
  share("Sync", {Phase::GradientSync, Phase::TensorParallel, Phase::ContextParallel, Phase::Sharding});
  share("Other", {Phase::Data, Phase::Offload, Phase::Host, Phase::Stragglers});
}

PlanRow settled_row(const estimate::Problem& problem, const Plan& plan, const std::optional<goodput::RunTerms>& terms) {
  PlanRow row(plan, terms);
  row.software = estimate::settled(problem, plan);
  return row;
}

Table ranking_table(const std::vector<PlanRow>& rows) {
  Table table = Table::of(rows);
  table.lead_with(
      {"TP", "CP", "PP", "VPP", "EP", "ETP", "DP", "Micro", "ZeRO", "Shards", "Schedule", "Order", "Layer split"});
  return std::move(table.numbered("#", 1));
}

}  // namespace plan
}  // namespace caravan
