#pragma once

#include "base/error.h"
#include "base/report/columns.h"
#include "base/report/document.h"
#include "tune/chooser.h"
#include "tune/trial.h"

namespace caravan::tune {

struct Trial {
  int number = 0;
  /// What sets it apart, as flags.
  std::string flags;
  std::string layout;
  /// Before it ran; nothing for one from an earlier start.
  std::optional<Seconds> predicted;
  Result result;
  std::string script;
};

/// Of the trials that are still to run.
struct Bill {
  int trials = 0;
  /// Of one. The first counts an assumed start-up.
  Seconds expected;
  Seconds longest;
  int gpus = 0;
  std::string_view noun;
  std::optional<double> usd_per_hour;

  double gpu_hours(Seconds each) const { return trials * gpus * each.value() / 3600; }
  std::string text() const;
};

enum class Ending { Trials, Gain, Layouts, Failures, Shortlist };
constexpr auto names(Ending /*tag*/) {
  return std::to_array<std::string_view>({"trials", "gain", "layouts", "failures", "shortlist"});
}

/// The whole answer of `tune`.
struct Tuning {
  std::vector<Trial> trials;
  Bill bill;
  /// What ran out.
  Ending ending = Ending::Trials;
  /// The fastest trial that ran, as it is predicted now; and its number.
  std::optional<Candidate> best;
  int best_number = 0;
  std::string runs_file;
  std::string plan_file;
  std::vector<std::string> notes;
};

/// "1.20 s a step", or why there is none.
std::string describe(const Result& result);

void list_columns(Columns<Tuning>& columns);
void compose(Document& document, const Tuning& tuning);
ExitCode exit_code(const Tuning& tuning);

}  // namespace caravan::tune
