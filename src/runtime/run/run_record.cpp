#include "runtime/run/run_record.h"

#include <sys/stat.h>

#include <chrono>

#include "base/fields.h"
#include "base/files.h"
#include "base/format_version.h"
#include "run/history.h"
#include "runtime/run/launch.h"
#include "runtime/run/run_folder.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr Range kSteps{0, 1'000'000'001};

Seconds time_in(const Field& field) { return Seconds(field.number(0, 1e12)); }

/// A start that was killed ended no sooner than its last line of metrics.
Field as_lost(const Field& start, const std::string& metrics) {
  Seconds ended = time_in(start["ready_unix_s"]);
  std::int64_t step = start["first_step"].integer(kSteps) - 1;
  if (struct stat status{}; stat(metrics.c_str(), &status) == 0) {
    const auto [seconds, nanoseconds] = status.st_mtim;
    ended = std::max(ended, Seconds(static_cast<double>(seconds) + 1e-9 * static_cast<double>(nanoseconds)));
    step = read_history(metrics).last_step;
  }
  const Json end = Json::object({{"ending", name_of(Ending::Lost)}, {"ended_unix_s", ended}, {"last_step", step}});
  return Field::parse_json(end.on_one_line(), start.source()).over(start);
}

}  // namespace

Seconds unix_time() {
  return Seconds(std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count());
}

std::string working_folder() {
  std::error_code ignored;
  return std::filesystem::current_path(ignored);
}

std::vector<Field> read_starts(const std::string& out) {
  const std::string path = RunFolder::record_path(out);
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return {};
  try {
    const Field record = Field::parse_json(read_text(path), path);
    require_version(record, kVersion);
    std::vector<Field> starts = record["starts"].items();
    std::erase_if(starts, [](const Field& start) { return !start["caravan_version"].is_text(); });
    return starts;
  } catch (const InputError&) {
    return {};
  }
}

RunRecord::RunRecord(const std::string& out)
    : path_(RunFolder::record_path(out)), has_model_(RunFolder::is_occupied(RunFolder::model_path(out))) {
  if (!fs::exists(path_)) return;
  try {
    read(out);
  } catch (const InputError& error) {
    damage_ = printable(error.what());
    earlier_.clear();
  }
}

void RunRecord::read(const std::string& out) {
  const Field record = Field::parse_json(read_text(path_), path_);
  require_version(record, kVersion);
  for (Field start : record["starts"].items()) {
    if (!start["ending"].present()) start = as_lost(start, RunFolder::metrics_path(out));
    earlier_time_ += std::max(time_in(start["ended_unix_s"]) - time_in(start["started_unix_s"]), Seconds(0));
    const Field reached = start["time_to_target_s"];
    time_to_target_ = reached.present() ? std::optional(time_in(reached)) : std::nullopt;
    const Field model = start["model_step"];
    model_step_ = model.present() ? std::optional(static_cast<int>(model.integer(kSteps))) : std::nullopt;
    last_ending_ = start["ending"].text();
    last_step_ = start["last_step"].integer(kSteps);
    for (const Field& warning : start["warnings"].items())
      add_warning(warnings_, {static_cast<int>(warning["step"].integer(kSteps)), warning["text"].text()});
    earlier_.push_back(start.to_json());
  }
}

void RunRecord::write(const Json& start) const {
  std::vector<std::string> starts = earlier_;
  starts.push_back(start.on_one_line());
  std::error_code ignored;
  if (!damage_.empty()) fs::copy_file(path_, path_ + ".damaged", fs::copy_options::skip_existing, ignored);
  try {
    write_text(path_, fmt::format("{{\"version\":{},\"starts\":[\n{}\n]}}\n", kVersion, join(starts, ",\n")));
    flush_to_disk(path_);
  } catch (const Error& error) {
    say(fmt::format("Warning: {}", error.what()));
  }
}

}  // namespace caravan::run
