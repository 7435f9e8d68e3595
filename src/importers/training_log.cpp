#include "importers/training_log.h"

#include <algorithm>
#include <filesystem>
#include <span>

#include "base/error.h"
#include "base/line_reader.h"
#include "importers/logs/formats.h"
#include "model/config.h"

namespace caravan::importers {
namespace {

struct Candidate {
  void (*read_line)(std::string_view, importers::logs::Recorder&);
  void (*interpret)(const importers::logs::Statements&, TrainingLog&);
  /// Why a step's line cannot be read.
  std::string_view lack;
  importers::logs::Recorder recorder;
};

std::string file_of(const std::string& path) {
  std::error_code ignored;
  for (const char* const name : {"metrics.jsonl", "trainer_state.json"}) {
    const std::filesystem::path file = std::filesystem::path(path) / name;
    if (!path.empty() && std::filesystem::exists(file, ignored)) return file.string();
  }
  return path;
}

void check_size(importers::logs::Recorder& recorder, const LineReader& reader) {
  constexpr std::int64_t kMostReports = 2'000'000;
  constexpr std::int64_t kMostReadings = 20'000'000;
  if (std::ssize(recorder.log().steps) <= kMostReports && recorder.readings() <= kMostReadings) return;
  throw InputError("{}: a log may hold {} reports of steps and {} readings of timers; give its end, as with tail",
                   reader.where(), with_commas(kMostReports), with_commas(kMostReadings));
}

/// With the settings of the run that had begun, if one had.
TrainingLog without_steps(std::span<Candidate> candidates) {
  TrainingLog log;
  const auto begun = std::ranges::find_if(candidates, [](const Candidate& each) { return each.recorder.has_begun(); });
  if (begun != candidates.end()) {
    log = begun->recorder.finish();
    begun->interpret(begun->recorder.pending(), log);
  }
  log.ran_out_of_memory = true;
  return log;
}

}  // namespace

model::Model LoggedModel::load() const {
  if (!preset.empty()) return model::load_model(preset);
  constexpr const char* kName = "the log's model";
  return model::read_model({.fields = Field::parse_toml(description, kName), .name = kName, .is_description = true});
}

bool says_gpu_is_full(std::string_view text) {
  if (text.find("out of memory") == std::string_view::npos) return false;
  return std::ranges::any_of(std::array{"CUDA", "HIP", "Cuda", "OutOfMemoryError"},
                             [&](std::string_view name) { return text.find(name) != std::string_view::npos; });
}

TrainingLog read_training_log(const std::string& path, Failures failures) {
  std::array<Candidate, 4> candidates{
      {{importers::logs::read_megatron_line,
        importers::logs::interpret_megatron,
        "lacks its iteration or its time",
        {}},
       {importers::logs::read_torchtitan_line, importers::logs::interpret_torchtitan, "has no tps above zero", {}},
       {importers::logs::read_trainer_state_line, importers::logs::interpret_trainer_state, "", {}},
       {importers::logs::read_caravan_line,
        importers::logs::interpret_caravan,
        R"(has no "step_time_s" and "step" as numbers on one line)",
        {}}}};
  // The first step decides the format.
  Candidate* found = nullptr;
  bool empty = true;
  std::string unreadable;
  // How many steps there were when a GPU last ran out of memory.
  std::optional<std::size_t> full_after;
  LineReader reader(file_of(path));
  while (const auto line = reader.next()) {
    empty = empty && trim(*line).empty();
    for (Candidate& candidate : candidates) {
      if (found != nullptr && found != &candidate) continue;
      candidate.read_line(*line, candidate.recorder);
      if (candidate.recorder.has_steps()) found = &candidate;
      if (unreadable.empty() && candidate.recorder.unreadable_steps() > 0)
        unreadable = fmt::format("{} looks like a step, but {}", reader.where(), candidate.lack);
    }
    if (found != nullptr) check_size(found->recorder, reader);
    if (says_gpu_is_full(*line)) full_after = found == nullptr ? 0 : found->recorder.log().steps.size();
  }
  if (found != nullptr) {
    TrainingLog log = found->recorder.finish();
    found->interpret(found->recorder.statements(), log);
    log.ran_out_of_memory = full_after == log.steps.size();
    return log;
  }
  if (full_after && failures == Failures::Wanted) return without_steps(candidates);
  if (empty) throw InputError("{} is empty", reader.name());
  if (std::ranges::any_of(candidates, [](const Candidate& candidate) { return candidate.recorder.has_begun(); })) {
    throw InputError("{} holds the start of a run but no finished step; {}", reader.name(),
                     full_after           ? "it ran out of memory, which diagnose --add-to can keep"
                     : unreadable.empty() ? "Megatron prints its steps on the last rank"
                                          : unreadable);
  }
  throw InputError(
      "{} holds no step of Megatron-LM, Megatron-DeepSpeed, Primus, NeMo, Megatron-Bridge, torchtitan, transformers or "
      "Caravan; for other code, give --step-time in place of the log{}{}",
      reader.name(), unreadable.empty() ? "" : ". ", unreadable);
}

}  // namespace caravan::importers
