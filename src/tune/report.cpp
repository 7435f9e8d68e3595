#include "tune/report.h"

#include <algorithm>

#include "plan/lessons.h"
#include "plan/plan_row.h"

namespace caravan::tune {
namespace {

std::string ending_text(const Tuning& tuning) {
  switch (tuning.ending) {
    case Ending::Trials: return "The trials are used up; a higher --trials goes on from them.";
    case Ending::Gain: return "No other layout is likely enough to be faster.";
    case Ending::Layouts: return "No other layout is predicted to fit.";
    case Ending::Failures:
      return "The last trials all failed. See output.log in their folders; the same command tries them again.";
    case Ending::Shortlist:
      return fmt::format("Nothing was run. {} Run any of the scripts; the same command then learns from their logs.",
                         tuning.bill.text());
  }
  return "";
}

std::string best_text(const Tuning& tuning) {
  const Trial& best = *std::ranges::find(tuning.trials, tuning.best_number, &Trial::number);
  const Seconds time = best.result.outcome.step_time.value();
  const std::optional<Seconds> first = tuning.trials.front().result.outcome.step_time;
  const std::string gain = first > time ? fmt::format(", {} less than the first", percent(1 - time / *first)) : "";
  return fmt::format("The best is trial {}, measured at {} a step{}: {}\nSaved {}, and the runs for --measured in {}.",
                     best.number, to_string(time), gain, best.flags, printable(tuning.plan_file),
                     printable(tuning.runs_file));
}

}  // namespace

std::string Bill::text() const {
  const auto amount = [&](Seconds each) {
    const double hours = gpu_hours(each);
    return fmt::format("{:.{}f} {}-hours{}", hours, hours < 10 ? 2 : 0, noun,
                       usd_per_hour ? ", or " + dollars(hours * *usd_per_hour) : "");
  };
  return fmt::format("{} on {} should take {} ({}), and at most {} ({}).", counted(trials, "trial"),
                     counted(gpus, noun), to_string(expected * trials), amount(expected), to_string(longest * trials),
                     amount(longest));
}

std::string describe(const Result& result) {
  if (result.outcome.step_time) return to_string(*result.outcome.step_time) + " a step";
  return fmt::format("{}{}{}", name_of(result.status), result.cause.empty() ? "" : ": ", result.cause);
}

static void list_columns(Columns<Trial>& columns) {
  columns.name("Trial", "A layout that was run for a few steps.");
  const auto of_outcome = [](auto member) {
    return [member](const Trial& trial) { return trial.result.outcome.*member; };
  };
  columns.add("number", "Trial", &Trial::number);
  columns.add("layout", "<Layout", &Trial::layout);
  columns.add("flags", &Trial::flags);
  columns.add("predicted_s", "Predicted", &Trial::predicted);
  columns.add("step_time_s", "Measured", of_outcome(&learn::Outcome::step_time));
  columns.add("peak_reserved_bytes", "Memory", of_outcome(&learn::Outcome::peak_reserved));
  columns.add("status", "<Status", [](const Trial& trial) { return trial.result.status; }).unless_all("ran");
  columns.add("script", "<Script", &Trial::script)
      .shown([](const Trial& trial) { return trial.result.status == Status::Planned ? trial.script : ""; })
      .unless_all("");
}

static void list_columns(Columns<Bill>& columns) {
  columns.name("TrialsCost", "What the trials that were still to run were predicted to take, and at most.");
  const auto usd = [](const Bill& bill, Seconds each) {
    return bill.usd_per_hour ? std::optional(bill.gpu_hours(each) * *bill.usd_per_hour) : std::nullopt;
  };
  columns.add("trials", &Bill::trials);
  columns.add("gpu_hours", [](const Bill& bill) { return bill.gpu_hours(bill.expected); });
  columns.add("most_gpu_hours", [](const Bill& bill) { return bill.gpu_hours(bill.longest); });
  columns.add("cost_usd", [usd](const Bill& bill) { return usd(bill, bill.expected); });
  columns.add("most_cost_usd", [usd](const Bill& bill) { return usd(bill, bill.longest); });
}

void list_columns(Columns<Tuning>& columns) {
  columns.name("Tuning", "The trials, and the best of them.");
  columns.add("trials", &Tuning::trials);
  columns.add("best_trial", [](const Tuning& tuning) { return tuning.best ? &tuning.best_number : nullptr; });
  columns.add("plan", [](const Tuning& tuning) {
    return tuning.best ? std::optional(plan::settled_row(tuning.best->problem, tuning.best->plan)) : std::nullopt;
  });
  columns.add("ended_by", &Tuning::ending);
  columns.add("cost", &Tuning::bill);
  columns.add("learnt",
              [](const Tuning& tuning) { return tuning.best ? tuning.best->problem.lessons.get() : nullptr; });
  columns.add("notes", &Tuning::notes);
}

void compose(Document& document, const Tuning& tuning) {
  document.section().table(Table::of(tuning.trials));
  document.section().say(tuning.best ? best_text(tuning) : "").say(ending_text(tuning));
  if (tuning.best) plan::add_lessons(document, tuning.best->problem, plan::Runs::Hidden);
  document.section("notes", "Notes:").list(tuning.notes);
}

ExitCode exit_code(const Tuning& tuning) {
  if (tuning.ending == Ending::Failures) return ExitCode::Failed;
  if (tuning.best || tuning.ending == Ending::Shortlist) return ExitCode::Done;
  const auto is_too_large = [](const Trial& trial) { return trial.result.status == Status::OutOfMemory; };
  return std::ranges::all_of(tuning.trials, is_too_large) ? ExitCode::NothingFits : ExitCode::Failed;
}

}  // namespace caravan::tune
