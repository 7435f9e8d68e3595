#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "accept/acceptance.h"

namespace caravan::accept {

/// The shares of an expected speed below which a check warns, and fails.
struct Tolerance {
  double warn = 1;
  double fail = 1;

  Status judge(double share) const { return share < fail ? Status::Fail : share < warn ? Status::Warn : Status::Pass; }
};

/// The contract that a cluster is held to. docs/accept.md describes its file. An empty one holds the defaults.
struct Spec {
  std::optional<int> nodes;
  std::optional<int> gpus_per_node;
  /// A part of every GPU's name; may be empty.
  std::string gpu;
  /// By component, such as "driver": "550" takes any 550.x, and ">=550.54" that or a later one.
  std::map<std::string, std::string> versions;
  /// By the name of a check, in its unit: the least that a rate may be, and the most that a time may be.
  std::map<std::string, double> limits;
  /// Checks that may not be skipped, and layers of which some check must have run: those that the file lists, and the
  /// check of each count, name, version and limit above.
  std::vector<std::string> required;

  /// Against the prediction of the cluster's model.
  Tolerance model{0.75, 0.6};
  /// Against the median of a rank's or a link's peers.
  Tolerance peers{0.85, 0.7};
  Tolerance baseline{0.9, 0.8};
};

Spec load_spec(const std::string& path);

/// A check that a spec can name.
struct CheckKind {
  std::string_view name;
  Layer layer = Layer::Hardware;
  Unit unit = Unit::None;
  /// What would have let it run. If this is given, the check is listed as skipped whenever it is missing.
  std::string_view needs;
};
const std::vector<CheckKind>& check_kinds();

/// Whether `version` meets an entry of `Spec::versions`.
bool satisfies(std::string_view version, std::string_view wanted);

}  // namespace caravan::accept
