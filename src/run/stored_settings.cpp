#include "run/stored_settings.h"

#include <filesystem>

#include "base/environment.h"
#include "base/presets.h"
#include "base/report/setting_columns.h"
#include "model/model.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;
using Train = TrainSettings;

bool is_stored(const Train& all, const Setting& setting) {
  return is_inherited(all, setting) || setting.binding.field == &all.plan;
}

std::vector<std::string> texts_in(const Field& list) {
  std::vector<std::string> texts;
  for (const Field& item : list.items()) texts.push_back(item.text());
  return texts;
}

GivenSettings read_inheritable(const Field& table) {
  GivenSettings given;
  for (Setting& setting : Settings(given)) {
    if (const Field stored = table[setting.key()]; is_stored(*given, setting) && stored.present())
      setting.read(stored, Origin::EarlierRun);
  }
  return given;
}

/// Release 0.1.0 stored the command alone, so what that leaves out had the defaults of its time.
GivenSettings migrate(const Field& command, const Field& run, const std::vector<Field>& starts) {
  GivenSettings given = settings_of_command(command);
  for (const Field& start : starts) {
    if (const Field used = start["settings"]["precision"];
        start["command"].to_json() == command.to_json() && used.is_text())
      given.set(&Train::precision, used.choice<cluster::Precision>());
  }
  if (!given->plan) given.fill(&Train::precision, cluster::Precision::Fp32);
  given.fill(&Train::device, Device::Cpu)
      .fill(&Train::lr, 1e-3)
      .fill(&Train::weight_decay, 0.1)
      .fill(&Train::bias_rate, 0);
  const auto count = [](const Field& text, std::int64_t max) {
    return static_cast<int>(parse_count(text.text(), text.where(), 1, max));
  };
  given.set(&Train::seq, count(run["identity"]["--seq"], model::kMaxSequence));
  given.set(&Train::global_batch, count(run["identity"]["--global-batch"], layout::kMaxGlobalBatch));
  const Field config = Field::parse_json(run["config"].text(), run["config"].where());
  if (const Field weight = config["router_aux_loss_coef"];
      weight.present() || config["model_type"].text("") == "deepseek_v3")
    given.fill(&Train::aux_loss, weight.number(0, 1e3, 0));
  if (const Field lora = run["lora"]; lora.present()) {
    set_lora(given, static_cast<int>(lora["rank"].integer({1, 1 << 16})), lora["alpha"].number(0, 1e9),
             texts_in(lora["targets"]));
  }
  return given;
}

void relocate_inputs(GivenSettings& given, const fs::path& typed_in) {
  std::error_code ignored;
  if (fs::equivalent(typed_in, ".", ignored)) return;
  for (Setting& setting : Settings(given)) {
    if (!setting.is_input || !setting.is_given()) continue;
    std::vector<std::string> paths = setting.typed_value();
    for (std::string& path : paths) {
      if (fs::exists(typed_in / path, ignored)) path = typed_in / path;
    }
    setting.parse(setting.flag(), paths, setting.origin());
  }
}

}  // namespace

Json inheritable_json(GivenSettings given) {
  Schema schema;
  for (const Setting& setting : Settings(given)) {
    if (setting.is_given() && is_stored(*given, setting)) schema.columns.push_back(column_of(setting, &*given));
  }
  return schema.json(&*given);
}

void set_lora(GivenSettings& given, int rank, double alpha, const std::vector<std::string>& targets) {
  given.set(&Train::method, framework::Method::Lora).set(&Train::lora_rank, rank).set(&Train::lora_alpha, alpha);
  given.set(&Train::lora_targets, targets, targets.empty() ? Origin::Default : Origin::Typed);
}

GivenSettings stored_settings(const Field& start, const Field& run, const std::vector<Field>& starts) {
  const Field table = start["inheritable"];
  GivenSettings given = table.present() ? read_inheritable(table) : migrate(start["command"], run, starts);
  relocate_inputs(given, start["folder"].text("."));
  return given;
}

GivenSettings settings_of_command(const Field& command) {
  GivenSettings given;
  Settings settings(given);
  const std::vector<std::string> words = texts_in(command);
  for (auto word = words.begin(); word != words.end() && *word != "--"; ++word) {
    const std::size_t equals = word->find('=');
    const std::string flag = word->substr(0, equals);
    if (!flag.starts_with("--") || settings.find(flag) == nullptr) continue;
    Setting& setting = settings.at(flag);
    // A list that is named again goes on.
    std::vector<std::string> values = setting.takes_words() ? setting.typed_value() : std::vector<std::string>();
    if (equals != std::string::npos) {
      values.push_back(expand_home(word->substr(equals + 1)));
    } else if (!setting.is_switch() && word + 1 != words.end()) {
      values.push_back(*++word);
    }
    while (setting.takes_words() && word + 1 != words.end() && !word[1].starts_with('-')) values.push_back(*++word);
    if (!is_stored(*given, setting)) continue;
    if (!setting.is_switch() && values.empty()) command.refuse(fmt::format("{} needs a value", flag));
    if (!setting.presets.empty())
      values.front() = own_version(setting.presets, values.front()).value_or(values.front());
    setting.parse(flag, values, Origin::EarlierRun);
  }
  return given;
}

}  // namespace caravan::run
