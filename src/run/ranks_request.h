#pragma once

#include "base/settings.h"

// The settings of every command that starts ranks.
namespace caravan::run {

inline constexpr int kMaxLocalRanks = 1024;

enum class Device { Cpu, Cuda };
constexpr auto names(Device /*tag*/) { return std::to_array<std::string_view>({"cpu", "cuda"}); }

struct RankSettings {
  std::optional<int> ranks;
  std::optional<int> threads;
  std::optional<Device> device;
  Seconds timeout{600};

  bool wants_gpu() const { return device == Device::Cuda; }
};

/// The base of such a command's request.
struct RanksRequest : RankSettings {
  /// What each rank is started with.
  std::vector<std::string> command_line;
};

/// `by_default` is for the help: "2".
Settings::Row list_ranks(Settings& settings, RankSettings& request, std::string_view by_default);
Settings::Row list_threads(Settings& settings, RankSettings& request);
Settings::Row list_device(Settings& settings, RankSettings& request);
Settings::Row list_timeout(Settings& settings, RankSettings& request);
/// All four.
void list_settings(Settings& settings, RanksRequest& request);

}  // namespace caravan::run
