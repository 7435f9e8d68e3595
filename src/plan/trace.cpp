#include "plan/trace.h"

#include <cmath>

#include "base/json_writer.h"
#include "base/names.h"

namespace caravan::plan {
namespace {

using estimate::Plan;
using estimate::Problem;

/// About 25 MB.
constexpr int kMostPasses = 200'000;

// Whole numbers, because a viewer drops a slice that a rounding error makes overlap the next.
std::int64_t microseconds(Seconds time) { return std::llround(time.value() * 1e6); }

Json name_json(std::string_view what, int process, int track, const std::string& name) {
  return Json::object(
      {{"name", what}, {"ph", "M"}, {"pid", process}, {"tid", track}, {"args", Json::object({{"name", name}})}});
}

Json event_json(const Event& event, int process, int track) {
  Json json = Json::object({{"name", name_of(event.activity)},
                            {"ph", "X"},
                            {"pid", process},
                            {"tid", track},
                            {"ts", microseconds(event.start)},
                            {"dur", microseconds(event.end) - microseconds(event.start)}});
  if (event.action) {
    json.set("args", Json::object({{"chunk", event.action->chunk}, {"micro_batch", event.action->micro_batch}}));
  }
  return json;
}

/// Written event by event: as one JSON value, a long trace would take ten times its size in memory.
std::string process_events(int process, std::string_view kind, const Step& step, const Problem& problem,
                           const Plan& plan) {
  std::string title = fmt::format("{} step of {}: {}", kind, problem.model.name, describe(plan.layout, problem.job));
  if (!plan.fits()) title += " (does not fit)";
  if (!step.cut.empty()) title += fmt::format(" ({})", step.cut);

  std::string events = name_json("process_name", process, 0, title).on_one_line();
  for (int rank = 0; rank < plan.layout.pp; ++rank) {
    // Perfetto takes thread 0 for the idle task, and a thread with a process's number for its main thread.
    const int track = process + 1 + rank;
    events += ",\n" + name_json("thread_name", process, track, fmt::format("pipeline rank {}", rank)).on_one_line();
    for (const Event& event : step.ranks[rank]) events += ",\n" + event_json(event, process, track).on_one_line();
  }
  return events;
}

Json about_json(bool predicted, Seconds time, const Step& step, const Problem& problem, const Plan& plan) {
  return Json::object({{"predicted", predicted},
                       {"layout", as_flags(plan.layout)},
                       {"step_time_s", time},
                       {"micro_batches", plan.layout.micro_batches(problem.job)},
                       {"micro_batches_shown", step.micro_batches}});
}

std::string trace_json(const Json& about, const std::string& events) {
  return fmt::format("{{\"displayTimeUnit\":\"ms\",\"otherData\":{},\"traceEvents\":[\n{}\n]}}\n", about.on_one_line(),
                     events);
}

Step predicted_to_write(const Problem& problem, const Plan& plan) {
  return predict_step(problem, plan, kMostPasses / plan.layout.pp / passes_per_micro_batch(plan.layout));
}

}  // namespace

Trace plan_trace(const Problem& problem, const Plan& plan) {
  const Step step = predicted_to_write(problem, plan);
  return {trace_json(about_json(true, plan.step_time, step, problem, plan),
                     process_events(1, "Predicted", step, problem, plan)),
          step.cut};
}

Trace run_trace(const Problem& problem, const Plan& plan, const LastStep& last) {
  const Step predicted = predicted_to_write(problem, plan);
  const Step measured = measured_step(last, predicted.micro_batches);
  Json about = about_json(false, last.end(), measured, problem, plan);
  about.set("predicted_step_time_s", plan.step_time);
  // Processes and threads share one range of numbers, so the second process starts after the tracks of the first.
  return {trace_json(about, process_events(1, "Measured", measured, problem, plan) + ",\n" +
                                process_events(plan.layout.pp + 2, "Predicted", predicted, problem, plan)),
          measured.cut};
}

}  // namespace caravan::plan
