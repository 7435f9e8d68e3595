#include "runtime/run/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <fstream>
#include <functional>
#include <regex>
#include <set>
#include <sstream>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "plan/replacing.h"
#include "plan/trace.h"
#include "runtime/run/launch.h"
#include "runtime/run/run_record.h"
#include "runtime/train/checkpoint_writer.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

/// Marks the earlier run that made `final/`. Any number of interrupted runs may have come after it.
constexpr std::string_view kNote = "final.txt";

/// A link whose target is gone still takes its name.
bool taken(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(fs::symlink_status(path, ignored));
}

void check_can_make(const fs::path& folder, const std::string& out) {
  fs::path existing = fs::absolute(folder);
  for (; !taken(existing); existing = existing.parent_path()) {
    if (existing.filename().string().size() > NAME_MAX) throw InputError("--out {}: the name is too long", out);
  }
  std::error_code ignored;
  if (!fs::is_directory(existing, ignored)) throw InputError("--out {}: {} is not a folder", out, existing.string());
  if (access(existing.c_str(), W_OK | X_OK) != 0) throw InputError("--out {}: {}", out, std::strerror(errno));
}

fs::path made(const std::string& out) {
  std::error_code error;
  fs::create_directories(out, error);
  if (error) throw InputError("--out {}: {}", out, error.message());
  return out;
}

fs::path next_earlier(const fs::path& out) {
  int n = 1;
  const fs::path earlier = RunFolder::earlier_path(out);
  while (taken(earlier / std::to_string(n))) ++n;
  return earlier / std::to_string(n);
}

std::optional<fs::path> maker_of_model(const fs::path& out) {
  std::error_code ignored;
  for (const fs::directory_entry& run : fs::directory_iterator(RunFolder::earlier_path(out), ignored)) {
    if (taken(run.path() / kNote)) return run.path();
  }
  return std::nullopt;
}

void move_into(const fs::path& folder, const fs::path& result) {
  if (!RunFolder::is_occupied(result)) return;
  fs::create_directories(folder);
  fs::rename(result, folder / result.filename());
  say(fmt::format("Moved {} of an earlier run to {}", result.filename().string(), folder.string()));
}

/// With links followed, as far as it exists.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(fs::absolute(path), error);
  return ((error ? fs::absolute(path) : real) / "").parent_path();
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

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

RunFolder::Lock::Lock(const std::string& path, int operation)
    : descriptor_(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
  // The ranks of a command that has just been killed take a few seconds to go.
  constexpr int kTries = 50;
  for (int i = 0; i < kTries; ++i) {
    // Some network file systems have no locks, which is no reason to refuse a run.
    if (flock(descriptor_, operation | LOCK_NB) == 0 || errno != EWOULDBLOCK) return;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  close(descriptor_);
  throw InputError("--out {} is in use by another run; wait for it, or name another folder", path);
}

RunFolder::Lock::Lock(const std::string& path) : Lock(made(path), LOCK_EX) {}

RunFolder::Lock::~Lock() { close(descriptor_); }

std::vector<std::string> RunFolder::results_of(const std::string& path) {
  return {metrics_path(path), loads_path(path),  report_path(path),      draft_path(path),      checkpoints_path(path),
          saves_path(path),   record_path(path), tensorboard_path(path), rolled_back_path(path)};
}

std::optional<std::string> RunFolder::result_holding(const std::string& path, const std::string& file) {
  const fs::path real = resolved(file);
  for (const std::string& result : results_of(path)) {
    if (lies_in(real, resolved(result))) return result;
  }
  return std::nullopt;
}

bool RunFolder::is_occupied(const std::string& result) {
  std::error_code ignored;
  if (!fs::is_directory(result, ignored)) return taken(result);
  const bool of_checkpoints = result == checkpoints_path(fs::path(result).parent_path());
  return std::ranges::any_of(fs::directory_iterator(result, ignored), [&](const fs::path& entry) {
    return !of_checkpoints || !(entry.filename().string().starts_with('.') || train::is_unfinished(entry));
  });
}

std::string RunFolder::state(const std::string& path) {
  std::ostringstream state;
  for (const fs::path& checkpoint : train::list_checkpoints(checkpoints_path(path))) state << checkpoint;
  if (std::error_code ignored; fs::is_regular_file(record_path(path), ignored))
    state << std::ifstream(record_path(path)).rdbuf();
  return state.str();
}

void RunFolder::check(const std::string& path) {
  constexpr std::size_t kRoomForFiles = 100;
  if (path.empty()) throw InputError("--out is empty, but must name a folder");
  if (fs::absolute(path).string().size() + kRoomForFiles > PATH_MAX)
    throw InputError("--out {}: the name is too long", path);
  check_can_make(path, path);
  check_can_make(earlier_path(path), path);
  const Lock trial(path, LOCK_SH);  // shared, because all ranks check at once
}

void RunFolder::check_trace(const std::string& path, const std::string& trace) {
  const bool in_new_folder = !trace.empty() && !taken(path) && fs::path(trace).has_filename() &&
                             resolved(trace).parent_path() == resolved(path);
  if (!in_new_folder) check_writable(trace);
  std::vector<std::string> own = results_of(path);
  own.insert(own.end(), {model_path(path), earlier_path(path)});
  const auto holds_trace = [&](const std::string& result) { return lies_in(resolved(trace), resolved(result)); };
  if (lies_in(resolved(path), resolved(trace)) || std::ranges::any_of(own, holds_trace))
    throw InputError("--trace {} is a path that the run needs for --out; name another file", trace);
}

RunFolder::RunFolder(const std::string& path, int first_step) : path_(path) {
  if (first_step == 1) set_earlier_run_aside();
}

void RunFolder::set_earlier_run_aside() const {
  const fs::path earlier = next_earlier(path_);
  const bool has_model = is_occupied(model_path(path_));
  const std::optional<fs::path> maker = maker_of_model(path_);
  if (maker && !has_model) fs::remove(*maker / kNote);
  if (has_model && !maker) {
    fs::create_directories(earlier);
    write_text(earlier / kNote, "The model of this run is ../../final. It moves here when a later run finishes.\n");
  }
  for (const std::string& result : results_of(path_)) move_into(earlier, result);
}

void RunFolder::cut_metrics(int first_step, const std::optional<std::string>& keep_in) const {
  constexpr std::string_view kOpening = R"({"step":)";
  std::ifstream file(metrics_path(path_), std::ios::binary);
  if (!file) return;
  std::streamoff kept = 0;
  for (std::string line; std::getline(file, line) && !file.eof(); kept += std::ssize(line) + 1) {
    if (line.starts_with(kOpening) && std::strtol(&line[kOpening.size()], nullptr, 10) >= first_step) break;
  }
  if (keep_in) std::ofstream(*keep_in, std::ios::app) << file.seekg(kept).rdbuf();
  fs::resize_file(metrics_path(path_), kept);
}

void RunFolder::publish_model() const {
  const fs::path earlier = maker_of_model(path_).value_or(next_earlier(path_));
  move_into(earlier, model_path(path_));
  fs::remove(earlier / kNote);
  fs::rename(draft_path(path_), model_path(path_));
}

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
