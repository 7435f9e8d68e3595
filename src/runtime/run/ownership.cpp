#include "runtime/run/ownership.h"

#include <fstream>
#include <functional>
#include <regex>
#include <set>

#include "plan/replacing.h"
#include "plan/trace.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/run_record.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const fs::path& foreign, const fs::path& result) {
  throw InputError(
      "--out holds {}, which Caravan did not write, and the run needs {} for itself. Name another --out, or "
      "move that away",
      printable(foreign.string()), printable(result.string()));
}

/// Hidden files are what other programs leave in any folder that they look at.
void refuse_entries_but(const fs::path& folder, const std::function<bool(const fs::path&)>& is_ours) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (!entry.path().filename().string().starts_with('.') && !is_ours(entry.path())) refuse(entry.path(), folder);
  }
}

bool is_checkpoint(const fs::path& path) {
  static const std::regex kName(R"(step-\d{10}(\.partial|\.(damaged|rolled-back)(-\d+)?)?)");
  std::error_code ignored;
  const auto holds = [&](const char* name) { return fs::exists(path / name, ignored); };
  return std::regex_match(path.filename().string(), kName) &&
         (path.has_extension() || holds("checkpoint.xxh3") || holds("rank-00000.safetensors"));
}

/// Of this run and of those that were set aside.
std::vector<Field> all_starts(const std::string& out) {
  std::vector<Field> starts = read_starts(out);
  std::error_code ignored;
  for (const fs::directory_entry& run : fs::directory_iterator(RunFolder::earlier_path(out), ignored))
    std::ranges::copy(read_starts(run.path()), std::back_inserter(starts));
  return starts;
}

/// Any one sign will do, since users remove what they no longer need.
bool has_held_a_run(const std::string& out) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(RunFolder::checkpoints_path(out), ignored)) {
    if (is_checkpoint(entry.path())) return true;
  }
  std::string head(512, '\0');
  if (fs::is_regular_file(RunFolder::metrics_path(out), ignored))
    std::ifstream(RunFolder::metrics_path(out)).read(head.data(), std::ssize(head));
  return head.find(R"("predicted_step_time_s":)") != std::string::npos || !all_starts(out).empty();
}

}  // namespace

void refuse_foreign_results(const std::string& out) {
  refuse_entries_but(RunFolder::checkpoints_path(out), is_checkpoint);
  refuse_entries_but(RunFolder::tensorboard_path(out),
                     [](const fs::path& path) { return path.extension() == ".caravan"; });
  const bool known = has_held_a_run(out);
  for (const std::string& result : RunFolder::results_of(out)) {
    if (!RunFolder::is_occupied(result)) continue;
    if (!known) refuse(result, result);
    if (!fs::is_symlink(result)) continue;
    throw InputError(
        "{} is a link to what an earlier run left, which a new run would have to move. Point it at an empty folder, "
        "or name another --out",
        printable(result));
  }
}

void refuse_foreign_model(const std::string& out) {
  const std::string model = RunFolder::model_path(out);
  std::error_code ignored;
  if (fs::is_symlink(model, ignored)) refuse(model, model);
  if (!RunFolder::is_occupied(model)) return;
  if (!fs::is_directory(model) || !has_held_a_run(out)) refuse(model, model);

  const std::vector<Field> starts = all_starts(out);
  const auto names_its_files = [](const Field& start) { return start["model_files"].is_list(); };
  const bool lost_starts = read_starts(out).empty() || fs::exists(RunFolder::record_path(out) + ".damaged", ignored);
  if (lost_starts || !std::ranges::all_of(starts, names_its_files)) return;
  std::set<std::string> written;
  for (const Field& start : starts) {
    for (const Field& name : start["model_files"].items()) written.insert(name.text());
  }
  refuse_entries_but(model, [&](const fs::path& path) { return written.contains(path.filename()); });
}

void refuse_inputs_among_results(TrainRequest request) {
  const std::vector<plan::Input> inputs = plan::inputs_of(Settings(request));
  // The parser has seen only the inputs that were typed.
  if (request->trace) check_replacing("--trace", *request->trace, plan::kTraceFile, inputs, request.command_line);
  for (const auto& [flag, path] : inputs) {
    std::error_code ignored;
    const auto result = fs::exists(path, ignored) ? RunFolder::result_holding(request->out, path) : std::nullopt;
    if (!result) continue;
    throw InputError("{} {} lies in {}, which the run needs for itself. Name another --out", flag,
                     printable(path.string()), printable(*result));
  }
}

}  // namespace caravan::run
