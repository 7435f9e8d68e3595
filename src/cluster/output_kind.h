#pragma once

#include "base/setting.h"

namespace caravan::cluster {

/// What `to_toml` writes.
inline constexpr OutputKind kClusterFile{"cluster file", ".toml", "\ngpus_per_node = "};

}  // namespace caravan::cluster
