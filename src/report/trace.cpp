#include "report/trace.h"

#include <cmath>

#include "base/json_writer.h"
#include "base/names.h"
#include "report/step.h"

namespace caravan::report {
namespace {

/// About 25 MB.
constexpr int kMostPasses = 200'000;

// Whole numbers, because a viewer drops a slice that a rounding error makes overlap the next.
std::int64_t microseconds(Seconds time) { return std::llround(time.value() * 1e6); }

Json name_json(std::string_view what, int track, const std::string& name) {
  return Json::object(
      {{"name", what}, {"ph", "M"}, {"pid", 1}, {"tid", track}, {"args", Json::object({{"name", name}})}});
}

Json event_json(const Event& event, int track) {
  Json json = Json::object({{"name", name_of(event.activity)},
                            {"ph", "X"},
                            {"pid", 1},
                            {"tid", track},
                            {"ts", microseconds(event.start)},
                            {"dur", microseconds(event.end) - microseconds(event.start)}});
  if (event.action) {
    json.set("args", Json::object({{"chunk", event.action->stage}, {"micro_batch", event.action->micro_batch}}));
  }
  return json;
}

}  // namespace

Trace plan_trace(const estimate::Problem& problem, const estimate::Plan& plan) {
  const layout::Layout& layout = plan.layout;
  const Step step = predict_step(problem, plan, kMostPasses / layout.pp / passes_per_micro_batch(layout));
  std::string title = fmt::format("Predicted step of {}: {}", problem.model.name, describe(layout, problem.job));
  if (!plan.fits()) title += " (does not fit)";
  if (!step.cut.empty()) title += fmt::format(" ({})", step.cut);

  // Written event by event: as one JSON value, a long trace would take ten times its size in memory.
  std::string events = name_json("process_name", 0, title).on_one_line();
  for (int rank = 0; rank < layout.pp; ++rank) {
    // Perfetto takes thread 0 for the idle task, and thread 1 for the main thread of process 1.
    const int track = rank + 2;
    events += ",\n" + name_json("thread_name", track, fmt::format("pipeline rank {}", rank)).on_one_line();
    for (const Event& event : step.ranks[rank]) events += ",\n" + event_json(event, track).on_one_line();
  }
  const Json about = Json::object({{"predicted", true},
                                   {"layout", as_flags(layout)},
                                   {"step_time_s", plan.step_time},
                                   {"micro_batches", layout.micro_batches(problem.job)},
                                   {"micro_batches_shown", step.micro_batches}});
  return {fmt::format("{{\"displayTimeUnit\":\"ms\",\"otherData\":{},\"traceEvents\":[\n{}\n]}}\n", about.on_one_line(),
                      events),
          step.cut};
}

}  // namespace caravan::report
