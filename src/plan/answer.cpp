#include "plan/answer.h"

#include "base/report/csv.h"
#include "estimate/estimator.h"
#include "estimate/evidence.h"
#include "estimate/settled.h"
#include "plan/findings.h"
#include "plan/lessons.h"

namespace caravan {
namespace {

std::optional<std::string> unless_empty(const std::string& text) {
  return text.empty() ? std::nullopt : std::optional(text);
}

}  // namespace

namespace estimate {

static void list_columns(Columns<OperationCost>& columns) {
  columns.name("Operation");
  columns.add("name", &OperationCost::name);
  columns.add("routed", &OperationCost::routed);
  columns.add("time_s", &OperationCost::time);
  columns.add("saved_bytes", &OperationCost::saved);
}

}  // namespace estimate

namespace search {

static void list_columns(Columns<Remedy>& columns) {
  columns.name("Remedy", "A change that lets the job fit.");
  columns.add("change", &Remedy::change);
  columns.add("job", &Remedy::job);
  columns.add("plan", [](const Remedy& remedy) { return plan::PlanRow(remedy.plan); });
}

namespace {

struct ScaleRow : ScalePoint {
  const estimate::Problem& problem;
};

std::vector<ScaleRow> scale_rows(const estimate::Problem& problem, const std::vector<ScalePoint>& points) {
  std::vector<ScaleRow> rows;
  rows.reserve(points.size());
  for (const ScalePoint& point : points) rows.push_back({point, problem});
  return rows;
}

void list_columns(Columns<ScaleRow>& columns) {
  columns.name("ScalePoint", "The best plan at one size.");
  const auto of_plan = [](auto figure) {
    return [figure](const ScalePoint& point) {
      return point.plan ? std::optional(std::invoke(figure, *point.plan)) : std::nullopt;
    };
  };
  using estimate::Plan;
  columns.add("gpus", &ScalePoint::gpus);
  columns.add("", "Step", of_plan(&Plan::step_time)).blank("-");
  columns.add("", "Tokens/s", of_plan(&Plan::tokens_per_s)).format(short_count).blank("-");
  columns.add("", "Tokens/s/GPU", of_plan(&Plan::tokens_per_gpu_per_s)).format(short_count).blank("-");
  columns.add("", "TFLOP/s/GPU", of_plan(&Plan::flop_rate)).format(teraflops).blank("-");
  columns.add("", "MFU", of_plan(&Plan::mfu)).percent().blank("-");
  columns
      .add("efficiency", "Efficiency", [](const ScalePoint& point) { return point.plan ? &point.efficiency : nullptr; })
      .percent()
      .blank("-");
  columns.add("", "Best layout", of_plan([](const Plan& plan) { return describe(plan.layout, plan.job); }))
      .blank("none");
  columns.add("cause", [](const ScalePoint& point) { return unless_empty(point.cause); });
  columns.add("plan", [](const ScaleRow& row) {
    estimate::Problem sized = row.problem;
    sized.job.gpus = row.gpus;
    return row.plan ? std::optional(plan::settled_row(sized, *row.plan)) : std::nullopt;
  });
}

}  // namespace

}  // namespace search

namespace plan {
namespace {

using estimate::Plan;

struct BottleneckRow : search::Bottleneck {
  Seconds step_time;
};

void list_columns(Columns<BottleneckRow>& columns) {
  using Row = BottleneckRow;
  columns.name("Bottleneck");
  columns.add("cause", [](const Row& row) { return row.phase ? name_of(*row.phase) : "recomputation"; });
  columns.add("time_s", &Row::time);
  columns.add("share", [](const Row& row) { return row.time / row.step_time; });
  columns.add("link", [](const Row& row) { return unless_empty(row.link); });
  columns.add("slowest_stage", &Row::slowest_stage);
  columns.add("stage_imbalance", &Row::imbalance);
  columns.add("fullest_stage", &Row::fullest_stage);
}

struct WhatIfRow : search::WhatIf {
  double speedup = 1;
  bool searched = false;
};

void list_columns(Columns<WhatIfRow>& columns) {
  using Row = WhatIfRow;
  columns.name("WhatIf");
  columns.add("change", [](const Row& row) { return row.link ? "bandwidth" : "memory"; })
      .choices({"bandwidth", "memory"});
  columns.add("link", &Row::link);
  columns.add("factor", &Row::factor);
  columns.add("step_time_s", [](const Row& row) { return row.plan.step_time; });
  columns.add("speedup", &Row::speedup);
  columns.add("searched", &Row::searched);
  columns.add("flags", [](const Row& row) { return as_flags(row.plan.layout); });
  columns.add("layout", [](const Row& row) { return LayoutRow{row.plan}; });
}

std::vector<WhatIfRow> what_ifs(const Answer& answer) {
  std::vector<WhatIfRow> rows;
  for (const search::WhatIf& what_if : answer.explanation.what_ifs) {
    rows.push_back({what_if, answer.best().step_time / what_if.plan.step_time,
                    answer.explanation.effort == search::Effort::Search});
  }
  return rows;
}

struct VersusRow {
  const estimate::Problem& problem;
  const search::Attempt& rival;
  const Plan& best;

  std::string_view verdict() const {
    if (!rival.plan) return "illegal";
    if (!rival.plan->fits()) return "does_not_fit";
    if (search::ties(best, *rival.plan)) return "tie";
    return best.fits() && best.step_time < rival.plan->step_time ? "slower" : "faster";
  }
};

void list_columns(Columns<VersusRow>& columns) {
  using Row = VersusRow;
  columns.name("Versus");
  const auto if_legal = [&](const char* key, auto get) {
    const auto of_row = [get](const Row& row) {
      return row.rival.plan ? std::optional(get(*row.rival.plan, row.best)) : std::nullopt;
    };
    columns.add(key, of_row).omit_null();
  };
  columns.add("verdict", &Row::verdict).choices({"illegal", "does_not_fit", "tie", "slower", "faster"});
  columns.add("rule", [](const Row& row) { return row.rival.plan ? nullptr : &row.rival.rule; });
  if_legal("gap_s", [](const Plan& rival, const Plan& best) { return rival.step_time - best.step_time; });
  if_legal("phase_gaps", [](const Plan& rival, const Plan& best) {
    schedule::PhaseTimes gaps = rival.phases;
    gaps += best.phases * -1;
    return gaps;
  });
  if_legal("shortfall_bytes", [](const Plan& rival, const Plan& /*best*/) { return rival.shortfall(); });
  if_legal("flags", [](const Plan& rival, const Plan& /*best*/) { return as_flags(rival.layout); });
  columns.add("plan", [](const Row& row) {
    return row.rival.plan ? std::optional(settled_row(row.problem, *row.rival.plan)) : std::nullopt;
  });
}

}  // namespace

static void list_columns(Columns<GivenLaunch>& columns) {
  columns.name("GivenLaunch", "The launch that was read, and what to change in it.");
  columns.add("path", &GivenLaunch::path);
  columns.add("unread", &GivenLaunch::unread);
  columns.add("plan", [](const GivenLaunch& launch) { return row_of(launch.plan); });
  columns.add("changes", &GivenLaunch::changes);
  columns.add("faster_settings", &GivenLaunch::faster);
}

static void list_columns(Columns<Contender>& columns) {
  columns.name("Contender", "A framework's best plan, or why it has none.");
  columns.add("framework", &Contender::framework);
  columns.add("plan", [](const Contender& contender) { return row_of(contender.plan); });
  columns.add("refusal", [](const Contender& contender) { return unless_empty(contender.refusal); });
}

static void list_columns(Columns<Answer>& columns) {
  columns.add("bottleneck", [](const Answer& answer) {
    return BottleneckRow{answer.explanation.bottleneck, answer.best().step_time};
  });
  columns.add("what_ifs", what_ifs);
  columns.add("findings",
              [](const Answer& answer) { return findings(answer.problem, answer.plans, answer.explanation); });
  columns.add("model", [](const Answer& answer) { return answer.problem.model.name; });
  columns.add("cluster", [](const Answer& answer) { return answer.problem.cluster.name; });
  columns.add("job", [](const Answer& answer) { return answer.problem.job; });
  columns.add("hardware_backed", [](const Answer& answer) { return estimate::is_hardware_backed(answer.problem); });
  columns.add("unmeasured", [](const Answer& answer) { return unmeasured(answer.problem, answer.best().layout); });
  columns.add("best_measured", [](const Answer& answer) { return row_of(answer.explanation.best_measured); });
  columns.add("learnt", [](const Answer& answer) { return answer.problem.lessons.get(); }).omit_null();
  columns.add("assumptions", [](const Answer& answer) { return assumptions(answer.problem); });
  columns.add("warnings", [](const Answer& answer) { return plan_warnings(answer.problem); });
  columns.add("remedies", &Answer::remedies);
  columns.add("launch_refusal", &Answer::launch_refusal);
  columns.add("launch", &Answer::given).omit_null();
}

Answer::Answer(estimate::Problem posed, std::vector<Plan> found, const layout::LayoutChoices& choices,
               search::Effort effort)
    : problem(std::move(posed)),
      plans(std::move(found)),
      remedies(best().fits() ? std::vector<search::Remedy>() : search::find_remedies(problem)),
      explanation(search::explain(problem, plans, choices, effort)),
      fixed(choices) {}

std::vector<PlanRow> Answer::rows() const {
  std::vector<PlanRow> all;
  all.reserve(plans.size());
  for (const Plan& plan : plans) all.push_back(settled_row(problem, plan, terms));
  return all;
}

void list_columns(Columns<Estimate>& columns) {
  columns.name("Estimate", "One layout's plan, with its explanation.");
  columns.include([](const Estimate& answer) { return answer.rows().front(); }, kInJson);
  columns.add("operations", [](const Estimate& answer) {
    return estimate::Estimator(answer.problem).operations(answer.best().layout);
  });
  columns.include([](const Estimate& answer) -> const Answer& { return answer; });
}

void list_columns(Columns<Ranking>& columns) {
  columns.name("Ranking", "The plans, best first, or the nearest misses if none fits.");
  columns.add("plans", &Ranking::rows);
  columns.add("software", [](const Ranking& answer) { return estimate::settled(answer.problem, answer.best()); });
  columns.add("ties", [](const Ranking& answer) { return answer.explanation.ties; });
  const auto versus = [](const Ranking& answer) {
    const std::optional<search::Attempt>& rival = answer.explanation.versus;
    return rival ? std::optional(VersusRow{answer.problem, *rival, answer.best()}) : std::nullopt;
  };
  columns.add("versus", versus).omit_null();
  columns.include([](const Ranking& answer) -> const Answer& { return answer; });
  columns.add("headroom", [](const Ranking& answer) { return answer.problem.limits.headroom; });
  columns.add("frameworks", &Ranking::contenders);
  columns
      .add("scaling",
           [](const Ranking& answer) {
             return answer.scaling.empty() ? std::nullopt
                                           : std::optional(search::scale_rows(answer.problem, answer.scaling));
           })
      .omit_null();
  columns
      .add("fewest_gpus",
           [](const Ranking& answer) { return answer.best().fits() ? &answer.problem.job.gpus : nullptr; })
      .when(&Ranking::is_fewest);
}

std::string to_csv(const Answer& answer) { return csv_of(answer.rows()); }

Table scaling_table(const estimate::Problem& problem, const std::vector<search::ScalePoint>& points) {
  const std::string heading = fmt::format("{}s", problem.cluster.accelerator.noun());
  std::vector<std::string> sizes;
  sizes.reserve(points.size());
  for (const search::ScalePoint& point : points) sizes.push_back(with_commas(point.gpus));
  return std::move(Table::of(search::scale_rows(problem, points)).add_column(heading, sizes).lead_with({heading}));
}

}  // namespace plan
}  // namespace caravan
