#pragma once

#include <optional>

#include "accept/spec.h"
#include "cluster/survey.h"
#include "importers/check.h"
#include "importers/evidence/evidence.h"

namespace caravan::accept {

/// Holds measurements against their peers, the cluster's model and the spec's counts and versions. Either source may
/// be empty. What neither speaks of gets no check here: `conclude` lists it as skipped.
importers::Acceptance judge(const cluster::Survey& survey, const importers::Evidence& evidence,
                            const std::optional<cluster::Cluster>& cluster, const Spec& spec);

/// Once every check is in: applies the spec's limits and the baseline, adds the usual checks that did not run, notes
/// the required ones among them, and sorts by layer.
void conclude(importers::Acceptance& acceptance, const Spec& spec,
              const std::optional<std::vector<importers::Check>>& baseline);

/// The cluster as a job sees it. Its ranks wait for each other, so all go at the pace of the slowest.
cluster::Cluster degraded(cluster::Cluster cluster, const importers::Degradation& degradation);

/// Of the saved result.
inline constexpr int kResultVersion = 1;
std::vector<importers::Check> load_baseline(const std::string& path);

/// With its unit; empty for nothing.
std::string figure_text(std::optional<double> value, importers::Unit unit);

}  // namespace caravan::accept
