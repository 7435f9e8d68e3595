#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>

namespace caravan::importers {

enum class Layer { Hardware, Network, Storage, Training };
constexpr auto names(Layer /*tag*/) {
  return std::to_array<std::string_view>({"hardware", "network", "storage", "training"});
}

/// From the best to the worst. What could not run is skipped.
enum class Status { Pass, Skipped, Warn, Fail };
constexpr auto names(Status /*tag*/) { return std::to_array<std::string_view>({"pass", "skipped", "warn", "fail"}); }

/// Times are better when lower; rates and ratios when higher. A count is never compared with a baseline.
enum class Unit { None, Count, Ratio, Time, ByteRate, FlopsRate, Rate };
constexpr auto names(Unit /*tag*/) {
  return std::to_array<std::string_view>({"", "count", "ratio", "s", "bytes_per_s", "flops_per_s", "per_s"});
}

struct Check {
  Layer layer = Layer::Hardware;
  /// What a spec calls it. spec.cpp lists every name.
  std::string name;
  Status status = Status::Skipped;
  std::optional<double> measured;
  std::optional<double> expected;
  Unit unit = Unit::None;
  /// Why it has this status. It names whatever is at fault.
  std::string detail;
  /// Tells checks of one name apart, in the same words from run to run: "16 ranks on 2 nodes". May be empty.
  std::string qualifier;
  /// It warns because its evidence could have missed a fault, and so it meets no requirement of a spec.
  bool inconclusive = false;
  /// It ran on more than one node.
  bool multi_node = false;
  /// It would show a slow network between nodes, which small messages and some collectives would not.
  bool measures_network = false;

  /// For a pass that its evidence cannot bear out.
  void doubt(std::string_view why) {
    if (status != Status::Pass) return;
    status = Status::Warn;
    inconclusive = true;
    detail.append(", but ").append(why);
  }
  bool is_judged() const { return status != Status::Skipped && !inconclusive; }
};

}  // namespace caravan::importers
