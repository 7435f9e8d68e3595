#include "runtime/run/hub_record.h"

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "base/environment.h"
#include "base/fields.h"
#include "base/files.h"
#include "base/format_version.h"
#include "base/json_writer.h"
#include "data/file_lock.h"
#include "model/hub.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/run_record.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

constexpr int kVersion = 1;
constexpr double kLatestTime = 1e12;

/// The ranks of a job all start before any reads its input, and those of --ranks inherit their parent's time.
const Seconds kProcessStart = unix_time();

Seconds launch_time() {
  constexpr const char* kVariable = "CARAVAN_LAUNCHED_UNIX_S";
  setenv(kVariable, fmt::format("{}", kProcessStart.value()).c_str(), /*replace=*/0);
  return Seconds(std::strtod(environment(kVariable).c_str(), nullptr));
}

/// When the run began its first step. A later pin is that of a --fresh run that never began.
Seconds time_of_first_step(const std::string& out) {
  try {
    const std::string path = RunFolder::record_path(out);
    const std::vector<Field> starts = Field::parse_json(read_text(path), path)["starts"].items();
    return Seconds(starts.empty() ? kLatestTime : starts.front()["ready_unix_s"].number(0, kLatestTime));
  } catch (const InputError&) {
    return Seconds(kLatestTime);
  }
}

std::vector<std::string> texts_in(const Field& list) {
  std::vector<std::string> texts;
  for (const Field& item : list.items()) texts.push_back(item.text());
  return texts;
}

std::string part_name(data::HubPart part) {
  if (part == data::HubPart::WeightsAndTokenizer) return "weights and tokenizer";
  return part == data::HubPart::Weights ? "weights" : "tokenizer";
}

}  // namespace

HubRecord::HubRecord(std::string out, bool resumes) : out_(std::move(out)), resumes_(resumes) {}

std::string HubRecord::path() const { return fs::path(out_) / "hub.json"; }

std::vector<HubRecord::Pin> HubRecord::read() const {
  std::vector<Pin> pins;
  if (!fs::exists(path())) return pins;
  const Field record = Field::parse_json(read_text(path()), path());
  require_version(record, kVersion);
  for (const Field& pin : record["pins"].items()) {
    if (!model::is_plain_name(pin["commit"].text())) pin["commit"].refuse("must be a commit");
    pins.push_back({pin["id"].text(), pin["commit"].text(), Seconds(pin["found_unix_s"].number(0, kLatestTime)),
                    texts_in(pin["parts"]), texts_in(pin["files"])});
    pin.refuse_unknown_keys();
  }
  record.refuse_keys_but({});
  return pins;
}

void HubRecord::write(const std::vector<Pin>& pins) const {
  Json list = Json::list();
  for (const Pin& pin : pins) {
    list.push(Json::object({{"id", pin.id},
                            {"commit", pin.commit},
                            {"found_unix_s", pin.time},
                            {"parts", pin.parts},
                            {"files", pin.files}}));
  }
  write_text(path(), Json::object({{"version", kVersion}, {"pins", list}}).indented() + '\n');
  flush_to_disk(path());
}

HubRecord::Pin* HubRecord::find(std::vector<Pin>& pins, const model::HubId& id) const {
  const Seconds launched = launch_time();
  const Seconds began = resumes_ ? time_of_first_step(out_) : Seconds(-1);
  const auto last = std::find_if(pins.rbegin(), pins.rend(), [&](const Pin& pin) {
    return pin.id == id.text() && (pin.time <= began || pin.time >= launched);
  });
  return last == pins.rend() ? nullptr : &*last;
}

std::string HubRecord::commit(const model::HubId& id, data::HubPart part) const {
  std::string commit;
  const auto look = [&] {
    std::vector<Pin> pins = read();
    if (const Pin* const pin = find(pins, id)) commit = pin->commit;
    return pins;
  };
  if (look(); !commit.empty()) return commit;
  RunFolder::check(out_);
  fs::create_directories(out_);
  data::with_file_lock(path() + ".lock", [&](bool /*alone*/) {
    std::vector<Pin> pins = look();
    if (!commit.empty()) return;
    commit = data::find_commit(id, part);
    pins.push_back({id.text(), commit, std::max(unix_time(), launch_time())});
    write(pins);
  });
  return commit;
}

std::string HubRecord::fetch(const model::HubId& id, data::HubPart part) const {
  const std::string commit = this->commit(id, part);
  const fs::path folder = model::hub_folder(id) / "snapshots" / commit;
  const auto is_whole = [&](const Pin* pin) {
    return pin != nullptr && std::ranges::count(pin->parts, part_name(part)) > 0 &&
           std::ranges::all_of(pin->files, [&](const std::string& file) { return fs::exists(folder / file); });
  };
  if (std::vector<Pin> pins = read(); is_whole(find(pins, id))) return folder;
  data::with_file_lock(fmt::format("{}.{}.lock", path(), static_cast<int>(part)), [&](bool /*alone*/) {
    std::vector<Pin> pins = read();
    Pin* const pin = find(pins, id);
    if (is_whole(pin)) return;
    // An earlier launch's commit must not become what the cache takes the branch for.
    data::fetch_from_hub(pin != nullptr && pin->time >= launch_time() ? id : id.at(commit), commit, part);
    if (pin == nullptr) return;
    if (std::ranges::count(pin->parts, part_name(part)) == 0) pin->parts.push_back(part_name(part));
    pin->files.clear();
    for (const fs::directory_entry& entry : fs::directory_iterator(folder))
      pin->files.push_back(entry.path().filename());
    std::ranges::sort(pin->files);
    write(pins);
  });
  return folder;
}

}  // namespace caravan::run
