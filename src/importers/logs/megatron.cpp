#include <fmt/core.h>

#include <algorithm>

#include "importers/logs/formats.h"
#include "importers/logs/scan.h"
#include "launch/megatron/keys.h"
#include "launch/megatron/stated_model.h"
#include "launch/megatron/stated_settings.h"

namespace caravan::importers::logs {
namespace {

namespace megatron = launch::megatron;

using framework::AttentionKernel;
using framework::Software;
using layout::Layout;
using plan::StatedRun;

// The lines.

constexpr auto kNone = std::string_view::npos;

/// "NAME ........ VALUE" is an argument, and "NAME ........: (MIN, MAX)" or "NAME ........: MAX" a timer.
void read_dotted(std::string_view line, Recorder& recorder) {
  const std::size_t dots = line.find(" ...");
  const std::size_t end = dots == kNone ? kNone : line.find_first_not_of('.', dots + 1);
  if (end == kNone) return;
  const std::string_view front = trim(line.substr(0, dots));
  const std::string_view name = front.substr(front.find_last_of(" \t:]") + 1);
  if (line[end] == ':') {
    const std::string_view figures = line.substr(end + 1);
    std::string_view most = contains(figures, "(") ? after(figures, contains(figures, ", ") ? ", " : ",") : figures;
    if (const auto time = take_number(most)) recorder.timer(name, Seconds(*time / 1e3));
    return;
  }
  // DeepSpeed prints its own settings in the same style, and its world_size counts only data-parallel ranks.
  if (contains(front, "config.py:")) return;
  // A restart changes other arguments, such as `load`, without changing the work.
  if (megatron::find_key(name)) recorder.state(name, trim(line.substr(end)));
}

/// From the last "iteration N/ TOTAL".
std::optional<double> step_number(std::string_view text) {
  std::optional<double> number;
  while (!(text = after(text, "iteration")).empty()) {
    if (const auto found = number_after(text, "", "/")) number = found;
  }
  return number;
}

/// Megatron leaves a loss that is not finite out of the line. In fp16 it skips a step whose gradients overflow and
/// lowers the loss scale, which is routine until the scale can go no lower.
std::string_view not_finite_in_step(std::string_view fields) {
  const auto value = [&](std::string_view label) {
    std::string_view rest = after(fields, label);
    return take_number(rest).value_or(0);
  };
  if (value("number of nan iterations:") > 0) return "loss";
  const std::string_view figure = not_finite_figure(fields);
  const bool overflow = figure != "loss" && value("number of skipped iterations:") > 0 && value("loss scale:") > 1;
  return overflow ? "" : figure;
}

/// What an evaluation prints, and the errors with which a rank stops on a NaN.
std::string_view not_finite_between_steps(std::string_view line) {
  if (contains(line, "found NaN in") || contains(line, "found Inf in") ||
      is_not_finite(after(line, "Unexpected result ")))
    return contains(line, "grad norm") ? "gradient norm" : "loss";
  return contains(line, "validation loss at") ? not_finite_figure(line) : "";
}

void read_step(std::string_view before, std::string_view fields, Recorder& recorder) {
  // Primus prints "current/average".
  constexpr std::string_view kEnds = " /|";
  const auto number = step_number(before);
  const bool in_seconds = fields.starts_with("s)");
  // Megatron always prints decimals, so where there is no point a comma is the decimal mark.
  std::string figure(fields.substr(0, fields.find('|')));
  if (!contains(figure, ".")) std::ranges::replace(figure, ',', '.');
  const double time = number_after(figure, "):", " /").value_or(0) / (in_seconds ? 1 : 1e3);
  if (!number || time <= 0) return recorder.unreadable_step();

  // The batch of the arguments is the one that a ramp-up ends with.
  if (const auto batch = number_after(fields, "global batch size:", kEnds)) {
    recorder.restate("global_batch_size", fmt::format("{:.0f}", *batch));
  }
  const double tflops =
      number_after(fields, "(TFLOP/s/GPU):", kEnds).value_or(number_after(fields, " TFLOPs:", kEnds).value_or(0));
  recorder.step({.number = static_cast<std::int64_t>(*number),
                 .time = Seconds(time),
                 .flop_rate = FlopRate(tflops * 1e12),
                 .loss = number_after(fields, "lm loss:", kEnds).value_or(0)},
                Recorder::Printers::OneRank);
  recorder.not_finite(not_finite_in_step(fields));
  if (contains(before, "consumed tokens:") && contains(fields, "actual seqlen:")) {
    recorder.log().format = LogFormat::MegatronDeepSpeed;
  } else if (contains(fields.substr(0, fields.find('|')), "/")) {
    recorder.log().format = LogFormat::Primus;
  }
}

void read_steps(std::string_view line, Recorder& recorder) {
  constexpr std::string_view kLabel = "elapsed time per iteration (";
  for (std::size_t at = line.find(kLabel); at != kNone;) {
    const std::string_view before = line.substr(0, at);
    line.remove_prefix(at + kLabel.size());
    at = line.find(kLabel);
    read_step(before, line.substr(0, at), recorder);
  }
}

void read_memory(std::string_view line, Recorder& recorder) {
  while (!(line = after(line, "| max allocated:")).empty()) {
    if (const auto size = take_number(line)) recorder.memory(&TrainingLog::peak_allocated, *size * kMiB);
    line = after(line, "| max reserved:");
    if (const auto size = take_number(line)) recorder.memory(&TrainingLog::peak_reserved, *size * kMiB);
  }
}

// What they amount to.

void find_model(const Statements& stated, TrainingLog& log, std::vector<std::string>& unread) {
  if (!megatron::states_shape(stated)) return;
  if (!megatron::undescribed_by(stated).empty()) {
    log.notes.emplace_back("the shape of a hybrid model is not read from the log");
    return;
  }
  const std::int64_t vocabulary = megatron::vocabulary_of(stated);
  const bool is_whole = vocabulary > 0 && stated.has("swiglu") && !stated.on(kSummaryOnly);
  if (const auto preset = is_whole ? std::nullopt : megatron::preset_of_shape(stated, log.parameters)) {
    log.model = {.preset = *preset, .source = "a preset with the shape of its arguments"};
    return;
  }
  log.model = {
      .description = megatron::describe_model(stated, vocabulary > 0 ? vocabulary : megatron::kGpt2Vocabulary, unread),
      .source = "its arguments"};
  if (vocabulary == 0)
    log.model->source += fmt::format(", assuming GPT-2's vocabulary of {}", megatron::kGpt2Vocabulary);
  if (!stated.has("swiglu")) log.model->source += ", assuming two-matrix MLPs";
  if (stated.on(kSummaryOnly)) log.model->source += ", assuming RoPE and untied embeddings";
}

/// Sequence parallelism came with `recompute_granularity`, and flash attention and the overlaps after it.
void add_age(const Statements& stated, TrainingLog& log) {
  const bool old_names = stated.has("checkpoint_activations") || log.timers.contains("backward-params-all-reduce");
  if (!old_names || stated.has("recompute_granularity")) return;
  const StatedRun::Source age{.text = "the log is from an early Megatron", .assumed = true};
  log.settings.state(&Layout::sequence_parallel, false, age);
  log.settings.state(&Software::attention, AttentionKernel::Eager, age);
  log.settings.state(&Software::overlap, false, age);
}

}  // namespace

void read_megatron_line(std::string_view line, Recorder& recorder) {
  if (contains(line, "-- arguments --")) return recorder.begin();
  read_dotted(line, recorder);
  read_steps(line, recorder);
  read_nemo_line(line, recorder);
  recorder.not_finite(not_finite_between_steps(line));
  read_memory(line, recorder);
  for (const std::string_view field : split(after(line, "time (ms) |"), '|')) {
    std::string_view value = after(field, ":");
    if (const auto time = take_number(value)) recorder.timer(field.substr(0, field.find(':')), Seconds(*time / 1e3));
  }
  if (const auto size = number_after(after(line, "padded vocab"), "new size:", ")")) {
    recorder.state("padded_vocab_size", fmt::format("{:.0f}", *size));
  }
  std::string_view billions = after(line, "Total number of parameters in billions:");
  if (const auto count = take_number(billions)) recorder.log().parameters = *count * 1e9;
}

void interpret_megatron(const Statements& printed, TrainingLog& log) {
  Statements stated = printed;
  if (stated.has("deepspeed")) log.format = LogFormat::MegatronDeepSpeed;
  if (log.format == LogFormat::MegatronDeepSpeed) stated.fill("deepspeed", "True");
  complete_nemo(stated, log);
  std::vector<std::string> unread;
  megatron::state_settings(stated, log.settings, unread);
  add_age(stated, log);
  find_model(stated, log, unread);
  for (const std::string& key : unread)
    log.notes.push_back(fmt::format("{} is {}, which the prediction does not follow", key, quote(stated.text(key))));
}

}  // namespace caravan::importers::logs
