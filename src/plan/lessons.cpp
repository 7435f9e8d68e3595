#include "plan/lessons.h"

#include <algorithm>
#include <cmath>

#include "estimate/evidence.h"

namespace caravan {
namespace {

using estimate::Factor;
using estimate::Lessons;
using estimate::Reckoning;

/// What each factor multiplies, and how a sentence goes on from there.
std::string sentence_on(Factor factor, double times) {
  constexpr std::array<std::string_view, estimate::kFactors> kSubjects{
      "all kernels take",
      "attention, beyond that, takes",
      "the experts, beyond that, take",
      "memory-bound kernels, beyond that, take",
      "the host's work takes",
      "transfers within a node take",
      "transfers across the network take",
      "the all-to-all, beyond its links, takes",
      "",
      "weights, gradients and the optimizer's state take",
      "activations take",
      "the logits take",
      "the allocator's slack takes"};
  if (factor == Factor::Overlap)
    return fmt::format("communication is hidden {} than was assumed", times > 1 ? "less" : "more");
  return fmt::format("{} {:.2f} times {}", kSubjects[static_cast<std::size_t>(factor)], times,
                     is_of_memory(factor) ? "the memory" : "as long");
}

std::vector<std::string> findings_of(const Lessons& lessons) {
  constexpr double kNotable = 0.02;
  std::vector<Factor> factors = all_values<Factor>();
  std::erase_if(factors, [&](Factor factor) { return std::abs(lessons.factors[factor]) < kNotable; });
  std::ranges::stable_sort(factors, std::greater(), [&](Factor factor) { return std::abs(lessons.factors[factor]); });
  std::vector<std::string> lines;
  lines.reserve(factors.size());
  for (const Factor factor : factors) lines.push_back(sentence_on(factor, std::exp(lessons.factors[factor])));
  if (lines.empty()) lines.push_back(fmt::format("no constant moves by {}", percent(kNotable, 0)));
  if (const auto others = std::ranges::count(lessons.runs, false, &Reckoning::is_related); others > 0)
    lines.push_back(counted(others, "run") + " had neither this chip nor this framework, and taught little");
  for (const Reckoning& run : lessons.runs) {
    if (run.is_outlier) lines.push_back(run.where + " is too far from like runs to count in full");
  }
  return lines;
}

std::string predicted(Seconds time, bool fits) { return to_string(time) + (fits ? "" : ", does not fit"); }

}  // namespace

namespace estimate {

static void list_columns(Columns<Reckoning>& columns) {
  using Row = Reckoning;
  columns.name("MeasuredRun", "A run of the user's, as it was predicted without those runs and with them.");
  columns.add("where", &Row::where);
  columns.add("layout", "<Run", &Row::layout);
  columns.add("step_time_s", "Measured", &Row::measured).shown([](const Row& run) {
    return run.ran_out_of_memory ? "out of memory" : run.measured ? to_string(*run.measured) : "it fits";
  });
  columns.add("oom", &Row::ran_out_of_memory);
  columns.add("before_s", "Predicted", &Row::before).shown([](const Row& run) {
    return predicted(run.before, run.fitted_before);
  });
  columns.add("after_s", "Now", &Row::after).shown([](const Row& run) { return predicted(run.after, run.fits_after); });
  columns.add("fitted_before", &Row::fitted_before);
  columns.add("fits_after", &Row::fits_after);
}

void list_columns(Columns<Lessons>& columns) {
  columns.name("Learnt", "What the user's runs taught. Each factor multiplies a time or a size.");
  columns.add("factors", [](const Lessons& lessons) {
    std::map<std::string, double> factors;
    for (const Factor factor : all_values<Factor>())
      factors[std::string(name_of(factor))] = std::exp(lessons.factors[factor]);
    return factors;
  });
  columns.add("findings", findings_of);
  columns.add("runs", &Lessons::runs);
  columns.add("notes", &Lessons::notes);
}

}  // namespace estimate

namespace plan {

void add_lessons(Document& document, const estimate::Problem& problem, Runs runs) {
  constexpr std::size_t kMostShown = 12;
  if (!problem.lessons) return;
  const Lessons& lessons = *problem.lessons;
  const std::string title = lessons.runs.empty()
                                ? "Learnt from your runs before the plan was saved:"
                                : fmt::format("Learnt from {} of yours:", counted(std::ssize(lessons.runs), "run"));
  Document::Section& section = document.section("learnt", title).list(findings_of(lessons)).list(lessons.notes);
  if (runs == Runs::Shown && (document.is_page() || lessons.runs.size() <= kMostShown))
    section.gap().table(Table::of(lessons.runs));
}

Json stored_lessons(const estimate::Problem& problem, const estimate::Plan& plan) {
  Json factors = Json::object();
  for (const Factor factor : all_values<Factor>())
    factors.set(name_of(factor), std::exp(problem.lessons->factors[factor]));
  return Json::object({{"factors", factors},
                       {"time", time_correction(problem, plan.layout)},
                       {"memory", memory_correction(problem, plan.layout)},
                       {"ran_out_of_memory", has_run_out_of_memory(problem, plan.layout)},
                       {"likely_error", plan.slowest_likely / plan.step_time}});
}

void restore_lessons(const Field& table, const layout::Layout& layout, estimate::Problem& problem) {
  const auto logarithm = [](const Field& field) { return std::log(field.number(1e-6, 1e6)); };
  Lessons lessons{.tried = estimate::novelties_of(problem, layout),
                  .saved_error = table["likely_error"].number(1, 1e6)};
  for (const Factor factor : all_values<Factor>())
    lessons.factors[factor] = logarithm(table["factors"][name_of(factor)]);
  const double time = logarithm(table["time"]);
  const double memory = logarithm(table["memory"]);
  lessons.anchors = {{.position = {problem, layout}, .likeness = 1, .time_weight = time, .memory_weight = memory}};
  std::tie(lessons.least_time, lessons.most_time) = std::minmax({0.0, time});
  std::tie(lessons.least_memory, lessons.most_memory) = std::minmax({0.0, memory});
  if (table["ran_out_of_memory"].flag()) lessons.too_large = {lessons.anchors.front().position};
  table.refuse_unknown_keys();
  apply_factors(lessons.factors, problem.software.framework);
  problem.lessons = std::make_shared<const Lessons>(std::move(lessons));
}

}  // namespace plan
}  // namespace caravan
