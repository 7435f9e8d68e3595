#pragma once

#include <array>
#include <map>
#include <string>
#include <string_view>

#include "base/names.h"

// Where each value of a cluster file comes from. It stands in a comment after the value.
namespace caravan::cluster {

enum class Basis {
  /// From a data sheet, or as a tool lists it.
  Nominal,
  Measured,
  Assumed
};
constexpr auto names(Basis /*tag*/) { return std::to_array<std::string_view>({"nominal", "measured", "assumed"}); }

struct Provenance {
  Basis basis = Basis::Assumed;
  std::string source;
};

/// By dotted key, such as "links.network.latency". A table's entry stands for the values in it that have none, and ""
/// for the whole file.
using Provenances = std::map<std::string, Provenance>;

/// `toml` is what `to_toml` wrote. Each value gains a comment: "# measured: all_reduce.log".
std::string with_provenance(std::string_view toml, const Provenances& provenances);

/// The provenance that `with_provenance` wrote into a file.
Provenances read_provenance(std::string_view toml);

}  // namespace caravan::cluster
