#include <algorithm>
#include <array>
#include <cmath>

#include "importers/logs/formats.h"
#include "importers/logs/scan.h"

namespace caravan::importers::logs {
namespace {

using plan::ProblemRequest;

constexpr std::string_view kHistory = "log_history";

/// Of an entry of the history.
constexpr auto kKeys =
    std::to_array<std::string_view>({"step", "loss", "eval_loss", "grad_norm", "num_tokens", "num_input_tokens_seen",
                                     "train_runtime", "train_steps_per_second", "train_samples_per_second"});

/// `train_runtime` is the time since the start, and is there if the Trainer counts tokens.
void add_report(const Statements& entry, Recorder& recorder) {
  const std::vector<LoggedStep>& steps = recorder.log().steps;
  const LoggedStep before = steps.empty() ? LoggedStep() : steps.back();
  LoggedStep step{.number = entry.count("step"),
                  .clock = Seconds(entry.number("train_runtime").value_or(0)),
                  .loss = entry.number("loss").value_or(0)};
  const bool has_clock = step.clock > Seconds(0);
  if (has_clock && step.clock < before.clock) {
    // It was resumed, at a step that the file does not name.
    recorder.state(kHistory, "True");
  } else if (has_clock && step.number > before.number && (steps.empty() || before.clock > Seconds(0))) {
    step.time = (step.clock - before.clock) / static_cast<double>(step.number - before.number);
  }
  recorder.step(step, Recorder::Printers::OneRank);
  const double tokens = entry.number("num_input_tokens_seen").value_or(entry.number("num_tokens").value_or(0));
  if (const auto count = static_cast<double>(step.number); count > 0 && tokens >= count)
    recorder.log().tokens_per_step = std::round(tokens / count);
}

/// The last entry of a finished run. Its rates have three decimals, and are of the steps since the last resumption.
void add_summary(const Statements& entry, Recorder& recorder) {
  const double runtime = entry.number("train_runtime").value_or(0);
  const double rate = entry.number("train_steps_per_second").value_or(0);
  const double all = entry.number("step").value_or(0);
  const double steps = std::abs(all - rate * runtime) <= 6e-4 * runtime ? all : std::round(rate * runtime);
  if (runtime < 1e-4 || steps < 1) return;
  if (!recorder.has_steps()) recorder.step({.number = entry.count("step")}, Recorder::Printers::OneRank);
  recorder.log().mean_step_time = Seconds(runtime / steps);
  const double samples = entry.number("train_samples_per_second").value_or(0) * runtime / steps;
  recorder.conclude("samples", std::to_string(samples));
}

void add_entry(const Statements& entry, Recorder& recorder) {
  if (!entry.number("step")) return;
  if (entry.has("train_steps_per_second")) add_summary(entry, recorder);
  if (entry.has("loss")) add_report(entry, recorder);
  if (is_not_finite(entry.text("loss")) || is_not_finite(entry.text("eval_loss"))) recorder.not_finite("loss");
  if (entry.text("grad_norm") != "null" && is_not_finite(entry.text("grad_norm"))) recorder.not_finite("gradient norm");
}

}  // namespace

/// It may be on one line or on many, so it is read as a stream of fields and braces.
void read_trainer_state_line(std::string_view line, Recorder& recorder) {
  if (contains(line, R"("log_history")")) recorder.conclude(kHistory, "True");
  if (!recorder.pending().has(kHistory) && !contains(line, R"("train_batch_size")")) return;
  Statements& entry = recorder.scratch();
  while (!line.empty()) {
    const std::size_t end = std::min(line.find_first_of(",{}"), line.size());
    const std::string_view field = after(line.substr(0, end), "\"");
    const std::string_view key = field.substr(0, field.find('"'));
    const std::string_view value = trim(after(field, ":"));
    if (key == "train_batch_size") recorder.conclude(key, value);
    if (std::ranges::count(kKeys, key) > 0) entry.set(key, value);
    const std::string_view sign = line.substr(end, 1);
    if (sign == "}" && recorder.pending().has(kHistory)) add_entry(entry, recorder);
    if (sign == "{" || sign == "}") entry = {};
    line.remove_prefix(end + sign.size());
  }
}

void interpret_trainer_state(const Statements& stated, TrainingLog& log) {
  log.format = LogFormat::Transformers;
  log.settings.state(&framework::SoftwareRequest::framework, "trl", {"its format"});
  const double micro_batch = std::max(1.0, stated.number("train_batch_size").value_or(0));
  if (stated.number("train_batch_size"))
    log.settings.state_count(&layout::Layout::micro_batch, micro_batch, {"train_batch_size"});
  // An epoch's last batch may be short, and then the mean is no batch.
  const double samples = stated.number("samples").value_or(0);
  const double batch = micro_batch * std::round(samples / micro_batch);
  if (batch < 1 || std::abs(samples / batch - 1) > 0.01) return;
  log.settings.state_count(&ProblemRequest::global_batch, batch, {"its samples a step"});
  if (!log.tokens_per_step) return;
  log.settings.state_count(&ProblemRequest::seq, *log.tokens_per_step / batch,
                           {.text = "the mean length of its samples", .assumed = true});
}

}  // namespace caravan::importers::logs
