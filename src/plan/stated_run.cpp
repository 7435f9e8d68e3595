#include "plan/stated_run.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace caravan::plan {
namespace {

std::ptrdiff_t offset_in(const RunSettings& run, const void* field) {
  return static_cast<const char*>(field) - reinterpret_cast<const char*>(&run);
}

Setting& setting_at(Settings& settings, const RunSettings& run, std::ptrdiff_t offset) {
  return *std::ranges::find(settings, offset, [&](const Setting& each) { return offset_in(run, each.binding.field); });
}

/// By a value of its own, or by another setting that says the same.
bool is_settled(const Setting& setting, const Settings& settings) {
  const auto yields = [&](std::string_view flag, std::string_view to) {
    const Setting* const other = settings.find(to);
    return setting.flag() == flag && other != nullptr && other->origin() > Origin::EarlierRun;
  };
  return setting.is_given() || yields("--gpus", "--nodes") || yields("--routing", "--routing-skew") ||
         yields("--routing-skew", "--routing") || yields("--recompute-modules", "--selective");
}

void check_range(const Setting& setting, const StatedRun::Source& source) {
  if (setting.kind != Setting::Kind::Count) return;
  const auto min = static_cast<std::int64_t>(setting.min);
  const auto max = static_cast<std::int64_t>(setting.max);
  for (const Setting::Item& item : setting.value().value_or(std::vector<Setting::Item>())) {
    if (const auto count = std::get<std::int64_t>(item); count >= min && count <= max) continue;
    throw InputError("{} must be from {} to {}, and by {} it is not; give the flag", setting.flag(), with_commas(min),
                     with_commas(max), source.text);
  }
}

}  // namespace

void list_settings(Settings& settings, RunSettings& run) {
  settings.include(run.problem);
  settings.group("Layout");
  settings.include(run.layout);
}

int StatedRun::to_int(double count) {
  return static_cast<int>(std::nearbyint(std::min<double>(count, std::numeric_limits<int>::max())));
}

bool StatedRun::record(const void* field, Source source) {
  const std::ptrdiff_t offset = offset_in(values_, field);
  if (std::ranges::count(statements_, offset, &Statement::offset) > 0) return false;
  statements_.push_back({offset, std::move(source)});
  return true;
}

void StatedRun::state_flags(std::string_view flags, const Source& source) {
  RunSettings parsed;
  Settings given(parsed);
  given.parse_flags(flags, "job");
  Settings own(values_);
  for (const Setting& setting : given) {
    Setting& mine = own.at(setting.flag());
    if (setting.is_given() && record(mine.binding.field, source)) mine.set(setting.value(), Origin::EarlierRun);
  }
}

std::vector<StatedRun::Taken> StatedRun::fill_in(Partial<RunSettings>& run) const {
  Settings settings(run);
  return fill_in(settings);
}

std::vector<StatedRun::Taken> StatedRun::fill_in(Settings& settings) const {
  RunSettings values = values_;
  Settings stated(values);
  std::vector<Taken> taken;
  for (const auto& [offset, source] : statements_) {
    const Setting& statement = setting_at(stated, values, offset);
    if (settings.find(statement.flag()) == nullptr) continue;
    Setting& setting = settings.at(statement.flag());
    if (is_settled(setting, settings)) continue;
    setting.set(statement.value(), Origin::EarlierRun);
    check_range(setting, source);
    taken.push_back({setting.words(), source});
  }
  return taken;
}

}  // namespace caravan::plan
