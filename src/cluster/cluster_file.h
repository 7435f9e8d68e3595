#pragma once

#include <string>
#include <string_view>

#include "cluster/cluster.h"

// The cluster file, in TOML. docs/clusters.md describes the format.
namespace caravan::cluster {

/// `argument` is a file or a preset.
Cluster load_cluster(const std::string& argument);

Cluster parse_cluster(std::string_view text, const std::string& source);

/// One of the built-in accelerators.
Accelerator preset_accelerator(const std::string& name);

/// Seven digits in handy units, or every digit in bytes and seconds.
enum class Digits { Readable, Exact };

/// A complete file, which refers to no preset.
std::string to_toml(const Cluster& cluster, Digits digits = Digits::Readable);

}  // namespace caravan::cluster
