#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/math.h"
#include "base/names.h"
#include "base/report/chart.h"
#include "base/report/page.h"
#include "plan/charts.h"
#include "plan/step.h"

namespace caravan::plan {
namespace {

/// With more on one rank, passes are too thin to tell apart.
constexpr int kMostPassesInRow = 200;
/// A step that is cut anyway needs only to show its pattern.
constexpr int kPassesInCutRow = 64;
constexpr std::size_t kMostWithHints = 2'000;
constexpr std::size_t kMostDrawn = 30'000;

std::string_view colour_of(Activity activity) {
  constexpr auto kColours =
      std::to_array<std::string_view>({"sky", "orange", "red", "yellow", "green", "wine", "slate", "pink", "grey"});
  static_assert(kColours.size() == names(Activity{}).size());
  return kColours.at(static_cast<std::size_t>(activity));
}

html::Html activity_legend(std::initializer_list<const Step*> steps) {
  std::set<Activity> seen;
  for (const Step* step : steps) {
    for (const std::vector<Event>& events : step->ranks) {
      for (const Event& event : events) seen.insert(event.activity);
    }
  }
  std::vector<html::Series> list;
  list.reserve(seen.size());
  for (const Activity activity : seen) list.push_back({name_of(activity), colour_of(activity)});
  return html::legend(list);
}

std::string hint_of(const Event& event) {
  const std::string which =
      event.action ? fmt::format(", micro-batch {}, chunk {}", event.action->micro_batch, event.action->chunk) : "";
  return fmt::format("{}{}: {}", name_of(event.activity), which, to_string(event.end - event.start));
}

/// Two passes that run together share their row's height.
html::Box place(const std::vector<Event>& events, std::size_t i, double row) {
  const auto overlaps_next = [&](std::size_t at) {
    return at + 1 < events.size() && events[at + 1].start < events[at].end;
  };
  const bool lower = i > 0 && overlaps_next(i - 1);
  const bool upper = !lower && overlaps_next(i);
  return {{events[i].start.value(), row + (lower ? 0.5 : 0.06)}, {events[i].end.value(), row + (upper ? 0.5 : 0.94)}};
}

/// Either all passes of a kind show their micro-batch or none does, since a few scattered numbers look like a fault.
std::set<Activity> too_thin_to_number(const Step& step) {
  const Seconds needed = step.end * 0.007 * static_cast<double>(std::to_string(step.micro_batches - 1).size());
  std::set<Activity> thin;
  for (const std::vector<Event>& events : step.ranks) {
    for (const Event& event : events) {
      if (event.end - event.start < needed) thin.insert(event.activity);
    }
  }
  return thin;
}

std::size_t count_events(const Step& step) {
  std::size_t events = 0;
  for (const std::vector<Event>& rank : step.ranks) events += rank.size();
  return events;
}

/// One rank in this many is drawn.
std::size_t stride_of(const Step& step) { return ceil_div(count_events(step), kMostDrawn); }

html::Html timeline_chart(const Step& step) {
  const std::size_t stride = stride_of(step);
  const bool hints = count_events(step) <= kMostWithHints;
  std::vector<std::string> labels;
  for (std::size_t rank = 0; rank < step.ranks.size(); rank += stride) labels.push_back(std::to_string(rank));
  const auto rows = static_cast<double>(labels.size());
  const double row_px = std::round(std::clamp(260 / rows, 7.0, 36.0));
  const bool brief = step.end < Seconds(1);
  const auto time_label = [&](double at) { return fmt::format("{:g}", brief ? 1000 * at : at); };
  html::Chart chart(html::number_axis(brief ? "Milliseconds" : "Seconds", step.end.value(), time_label),
                    html::row_axis("Pipeline rank", labels, static_cast<std::size_t>(std::ceil(13 / row_px))),
                    rows * row_px);

  const std::set<Activity> unnumbered = too_thin_to_number(step);
  std::map<std::string, std::vector<html::Box>> plain;
  double row = 0;
  for (std::size_t rank = 0; rank < step.ranks.size(); rank += stride, ++row) {
    const std::vector<Event>& events = step.ranks[rank];
    for (std::size_t i = 0; i < events.size(); ++i) {
      const Event& event = events[i];
      const html::Box box = place(events, i, row);
      const bool pale = event.action && event.action->chunk / std::ssize(step.ranks) % 2 == 1;
      const std::string style = fmt::format("{}{}", colour_of(event.activity), pale ? " pale" : "");
      if (!hints) {
        plain[style].push_back(box);
        continue;
      }
      chart.box(box, style, hint_of(event));
      if (!event.action || unnumbered.contains(event.activity) || (box.to.y - box.from.y) * row_px < 11) continue;
      chart.text({(box.from.x + box.to.x) / 2, (box.from.y + box.to.y) / 2}, std::to_string(event.action->micro_batch),
                 html::Anchor::Middle, {}, fmt::format("small within {}", colour_of(event.activity)));
    }
  }
  for (const auto& [style, list] : plain) chart.boxes(list, style);
  return chart.render("What each pipeline rank does during the step", step.ranks.front().size() > 16 ? "wide" : "");
}

Step predicted_to_draw(const estimate::Problem& problem, const estimate::Plan& plan) {
  const int passes = passes_per_micro_batch(plan.layout);
  const int all = plan.layout.micro_batches(problem.job);
  return predict_step(problem, plan, all <= kMostPassesInRow / passes ? all : kPassesInCutRow / passes);
}

std::string how_to_read(const Step& step, const layout::Layout& layout) {
  std::string note = " Passes include their communication, and gaps are idle time.";
  if (layout.vpp > 1) note += " Every second chunk of a rank is fainter.";
  if (stride_of(step) > 1) note += fmt::format(" One rank in {} is drawn.", stride_of(step));
  return note;
}

}  // namespace

html::Html timeline_section(const estimate::Problem& problem, const estimate::Plan& plan) {
  const Step step = predicted_to_draw(problem, plan);
  const std::string note = step.cut.empty()
                               ? fmt::format("One predicted step of {}.", counted(step.micro_batches, "micro-batch"))
                               : fmt::format("One predicted step, {}.", step.cut);
  return html::section("timeline", plan.layout.pp > 1 ? "The pipeline" : "The step",
                       note + how_to_read(step, plan.layout), activity_legend({&step}) + timeline_chart(step));
}

html::Html last_step_section(const estimate::Problem& problem, const estimate::Plan& plan, const LastStep& last) {
  Step predicted = predicted_to_draw(problem, plan);
  Step measured = measured_step(last, predicted.micro_batches);
  const Seconds end = std::max(measured.end, predicted.end);
  html::Html content = activity_legend({&measured, &predicted});
  for (const auto& [kind, step] : {std::pair{"Measured", &measured}, {"Predicted", &predicted}}) {
    const html::Html heading =
        html::tag("h3", fmt::format("{}: {}", kind, step->cut.empty() ? to_string(step->end) : step->cut));
    step->end = end;
    content += html::tag("div", heading + timeline_chart(*step));
  }
  return html::section("timeline", "The last step", "Both are on one scale." + how_to_read(measured, plan.layout),
                       content);
}

}  // namespace caravan::plan
