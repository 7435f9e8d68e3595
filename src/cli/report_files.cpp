#include "cli/report_files.h"

#include <algorithm>
#include <cctype>

#include "base/files.h"
#include "cli/options.h"
#include "plan/trace.h"
#include "search/search.h"

namespace caravan::cli {
namespace {

using estimate::Plan;
using estimate::Problem;
using layout::LayoutChoices;

std::optional<Plan> best_that_fits(const Problem& problem, const LayoutChoices& fixed) {
  const search::Ranking ranking = search::search(problem, fixed, 1, search::Mode::FittingOnly);
  return ranking.plans.empty() ? std::nullopt : std::optional(ranking.plans.front());
}

/// From a quarter of the job's GPUs to four times as many.
std::vector<search::ScalePoint> scale_around(const Problem& problem, const LayoutChoices& fixed) {
  const int most = problem.cluster.gpus > 0 ? problem.cluster.gpus : cluster::kMaxGpus;
  std::vector<int> sizes;
  for (const int quarters : {1, 2, 4, 8, 16}) {
    const int times_four = problem.job.gpus * quarters;
    if (times_four % 4 == 0 && times_four / 4 <= most) sizes.push_back(times_four / 4);
  }
  return search::scale(problem, fixed, sizes);
}

/// Each is the fastest in a fifth less memory than the one before.
std::vector<Plan> leaner_plans(Problem problem, const LayoutChoices& fixed, const Plan& best) {
  constexpr std::size_t kMost = 4;
  std::vector<Plan> plans;
  while (best.fits() && plans.size() < kMost) {
    problem.cluster.accelerator.memory =
        0.8 * (plans.empty() ? best : plans.back()).peak(&estimate::StageMemory::total);
    std::optional<Plan> plan = best_that_fits(problem, fixed);
    if (!plan) break;
    plans.push_back(std::move(*plan));
  }
  return plans;
}

/// Leaves only data parallelism free.
LayoutChoices pinned(LayoutChoices typed, const layout::Layout& layout) {
  typed.tp = layout.tp;
  typed.cp = layout.cp;
  typed.pp = layout.pp;
  typed.vpp = layout.vpp;
  typed.ep = layout.ep;
  typed.etp = layout.etp;
  typed.micro_batch = layout.micro_batch;
  typed.zero = layout.zero;
  typed.recompute = layout.recompute;
  typed.offload = layout.offload;
  typed.schedule = layout.schedule;
  typed.order = layout.order;
  if (!layout.layers_per_chunk.empty()) typed.layers_per_chunk = layout.layers_per_chunk;
  return typed;
}

std::string shell_word(const std::string& word) {
  const auto plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("+,-./:=_").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, plain)) return word;
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string(R"('\'')") : std::string(1, c);
  return quoted + "'";
}

/// The job is spelled out, because its defaults depend on each other.
std::string problem_flags(const Arguments& arguments, const layout::Job& job) {
  if (arguments.has("--plan")) return "--plan " + shell_word(arguments["--plan"]);
  std::string flags =
      fmt::format("{} --cluster {} --gpus {} --seq {} --global-batch {}", shell_word(arguments["MODEL"]),
                  shell_word(arguments["--cluster"]), job.gpus, job.seq, job.global_batch);
  for (const Option& option : software_options().options) {
    for (const std::string& spelling : option.spellings()) {
      if (!arguments.has(spelling)) continue;
      flags += ' ' + spelling;
      if (!option.is_switch()) flags += ' ' + shell_word(arguments[spelling]);
    }
  }
  return flags;
}

}  // namespace

OptionGroup report_file_options() {
  return {"Reports",
          {{"--html", "FILE", "Write a self-contained page with charts"},
           {"--trace", "FILE", "Write the predicted step as a trace for Perfetto"}}};
}

void write_report_files(const Arguments& arguments, const LayoutChoices& fixed, plan::PlanPage page) {
  const Plan& best = page.plans.front();
  if (const auto path = arguments.text("--trace")) {
    const plan::Trace trace = plan::plan_trace(page.problem, best);
    write_text(*path, trace.json);
    if (!trace.cut.empty()) complain("the trace is " + trace.cut);
  }
  if (const auto path = arguments.text("--html")) {
    page.problem_flags = problem_flags(arguments, page.problem.job);
    if (page.scaling.empty())
      page.scaling = scale_around(page.problem, page.searched ? fixed : pinned(fixed, best.layout));
    if (page.searched) page.leaner = leaner_plans(page.problem, fixed, best);
    write_text(*path, plan::plan_html(page));
  }
}

}  // namespace caravan::cli
