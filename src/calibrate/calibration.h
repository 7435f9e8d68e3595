#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cluster/provenance.h"
#include "importers/evidence/evidence.h"

// From other tools' output to a cluster. docs/clusters.md describes the rules.
namespace caravan::calibrate {

struct Calibration {
  cluster::Cluster cluster;
  cluster::Provenances provenances;
  /// What was assumed, left out or found odd.
  std::vector<std::string> notes;

  void mark(const cluster::Link& link, std::string_view key, cluster::Provenance provenance);
  /// Assumed, if nothing else is known.
  cluster::Basis basis_of(const cluster::Link& link, std::string_view key) const;
  /// A complete cluster file.
  std::string text() const;
};

/// `base` is a file or a preset. Without one, the standard node of the GPU that the evidence names stands in.
Calibration calibrate(const importers::Evidence& evidence, const std::optional<std::string>& base);

/// The last step: each link's rate and latency, from the benchmarks that cross it.
void fit_links(const importers::Evidence& evidence, Calibration& calibration);

}  // namespace caravan::calibrate
