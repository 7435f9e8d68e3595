#include "plan/stated_run.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

namespace caravan::plan {
namespace {

std::ptrdiff_t offset_in(const RunSettings& run, const void* field) {
  return static_cast<const char*>(field) - reinterpret_cast<const char*>(&run);
}

Setting& setting_at(Settings& settings, const RunSettings& run, std::ptrdiff_t offset) {
  return *std::ranges::find(settings, offset, [&](const Setting& each) { return offset_in(run, each.binding.field); });
}

/// The flags of the statements that do not hold beside what the user has typed: those that say the same in another way,
/// and what belongs to another pipeline, precision, method or framework.
std::set<std::string> overridden_flags(const Settings& settings, const RunSettings& stated) {
  const auto typed = [&](std::string_view flag) -> std::optional<std::string> {
    const Setting* const setting = settings.find(flag);
    if (setting == nullptr || setting->origin() <= Origin::EarlierRun) return std::nullopt;
    return join(setting->typed_value(), " ");
  };
  std::set<std::string> flags;
  const auto drop_if = [&](bool condition, std::initializer_list<std::string> dropped) {
    if (condition) flags.insert(dropped);
  };
  drop_if(typed("--nodes").has_value(), {"--gpus"});
  drop_if(typed("--routing") || typed("--routing-skew"), {"--routing", "--routing-skew"});
  drop_if(typed("--selective").has_value(), {"--recompute-modules"});
  drop_if(typed("--overlap").has_value(), {"--tp-overlap", "--ep-overlap"});
  drop_if(typed("--tp").has_value() && stated.layout->tp == 1, {"--sequence-parallel"});
  drop_if(typed("--zero").has_value(), {"--shard-degree"});
  drop_if(typed("--pp") || typed("--vpp") || typed("--schedule"), {"--layers-per-chunk", "--recomputed-per-chunk"});
  drop_if(typed("--pp") == "1" || typed("--vpp") || typed("--schedule"), {"--vpp", "--schedule"});
  drop_if(typed("--recompute") || typed("--layers-per-chunk"), {"--recomputed-per-chunk"});
  drop_if(typed("--method") == "full", {"--lora-rank", "--lora-targets"});
  drop_if(typed("--precision").value_or("fp8") != "fp8", {"--fp8-recipe"});
  // A profile of the user's own that starts from the stated framework has its settings.
  const std::optional<std::string> named = typed("--framework");
  const std::optional<std::string>& own = stated.problem.software.framework;
  drop_if(named && own && framework::load_framework(*named).base != own,
          {"--layers-per-chunk", "--recomputed-per-chunk", "--shard-degree", "--tp-overlap", "--ep-overlap",
           "--cp-comm", "--cuda-graphs", "--compile", "--fused-loss", "--grouped-gemm", "--permute-fusion",
           "--recompute-modules", "--gradient-precision", "--state-precision"});
  return flags;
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
  const std::set<std::string> overridden = overridden_flags(settings, values_);
  std::vector<Taken> taken;
  for (const auto& [offset, source] : statements_) {
    const Setting& statement = setting_at(stated, values, offset);
    if (settings.find(statement.flag()) == nullptr) continue;
    Setting& setting = settings.at(statement.flag());
    if (setting.is_given() || overridden.contains(setting.flag())) continue;
    setting.set(statement.value(), Origin::EarlierRun);
    check_range(setting, source);
    taken.push_back({setting.words(), source});
  }
  return taken;
}

void forget_what_suits_one_layout(Settings settings) {
  framework::Software plain;
  Settings defaults(plain);
  for (const char* flag :
       {"--selective", "--recompute-modules", "--cp-comm", "--overlap", "--tp-overlap", "--ep-overlap"}) {
    if (settings.at(flag).origin() == Origin::EarlierRun)
      settings.at(flag).set(defaults.at(flag).value(), Origin::Default);
  }
}

}  // namespace caravan::plan
