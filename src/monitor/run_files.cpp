#include "monitor/run_files.h"

#include <algorithm>
#include <filesystem>
#include <span>

#include "base/files.h"
#include "base/format_version.h"

namespace caravan::monitor {
namespace {

constexpr std::int64_t kWindowBytes = 128 << 10;

/// A later release may add keys to these files, so an unknown one is refused only if it resembles one that is absent.
void refuse_misspelt(const Field& table, const std::vector<std::string>& known) {
  const std::vector<std::string> keys = table.keys();
  std::vector<std::string> absent = known;
  std::erase_if(absent, [&](const std::string& key) { return std::ranges::count(keys, key) > 0; });
  for (const std::string& key : keys) {
    if (std::ranges::count(known, key) > 0) continue;
    if (const std::string hint = suggestion(key, absent); !hint.empty())
      throw InputError("{}: unknown key {}{}", table.where(), quote(key), hint);
  }
}

/// A last line without its end counts once it is whole.
bool is_whole(std::string_view line) {
  try {
    return line.ends_with('}') && Field::parse_json(line, "").present();
  } catch (const InputError&) {
    return false;
  }
}

std::vector<Field> read_window(const std::string& path, End end, const std::vector<std::string>& known) {
  if (!is_there(path)) return {};
  const InputFile file(path);
  // An even offset keeps the units of UTF-16 whole.
  const std::int64_t offset = end == End::Tail ? std::max<std::int64_t>(file.size() - kWindowBytes + 1, 0) / 2 * 2 : 0;
  std::string bytes(static_cast<std::size_t>(std::min(file.size() - offset, kWindowBytes)), '\0');
  file.read(offset, std::as_writable_bytes(std::span(bytes)));
  const std::string text = decode_text(bytes);
  std::vector<std::string_view> pieces = split(text, '\n');
  if (!text.ends_with('\n') && !pieces.empty() && !is_whole(pieces.back())) pieces.pop_back();
  std::vector<Field> lines;
  for (std::size_t i = offset > 0 ? 1 : 0; i < pieces.size(); ++i) {
    if (pieces[i].empty()) continue;
    const std::string place = offset > 0 ? fmt::format("{} from the end", pieces.size() - i) : std::to_string(i + 1);
    lines.push_back(Field::parse_json(pieces[i], fmt::format("{}, line {}", path, place)));
    refuse_misspelt(lines.back(), known);
  }
  if (lines.empty() && file.size() > kWindowBytes)
    throw InputError("{} has no whole line in {} KiB, the limit for a line", path, kWindowBytes >> 10U);
  return lines;
}

}  // namespace

bool is_there(const std::string& path) {
  std::error_code cause;
  // One that cannot be looked at is opened, so that the refusal gives the cause.
  return std::filesystem::exists(path, cause) || cause;
}

std::vector<Field> read_metrics(const std::string& path, End end) {
  return read_window(path, end,
                     {"step", "loss", "step_time_s", "predicted_step_time_s", "tokens_per_s", "mfu", "slowest_rank",
                      "slowest_rank_lag_s", "imbalance", "evaluation_time_s"});
}

std::vector<Field> read_save_lines(const std::string& path) {
  return read_window(path, End::Tail, {"step", "stall_s", "failure"});
}

std::vector<Field> read_starts(const std::string& path) {
  if (!is_there(path)) return {};
  const Field record = Field::parse_json(read_text(path), path);
  refuse_misspelt(record, {"version", "starts"});
  require_version(record, 1);
  std::vector<Field> starts = record["starts"].items();
  for (const Field& start : starts) {
    refuse_misspelt(start, {"started_unix_s", "ready_unix_s", "ended_unix_s", "first_step", "last_step", "ending",
                            "cause", "machine", "settings", "rollbacks"});
  }
  return starts;
}

}  // namespace caravan::monitor
