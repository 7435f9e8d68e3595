#pragma once

#include <optional>

#include "accept/acceptance.h"
#include "accept/spec.h"
#include "cluster/survey.h"
#include "importers/evidence/evidence.h"

namespace caravan::accept {

/// Holds measurements against their peers, the cluster's model and the spec's counts and versions. Either source may
/// be empty. What neither speaks of gets no check here: `conclude` lists it as skipped.
Acceptance judge(const cluster::Survey& survey, const importers::Evidence& evidence,
                 const std::optional<cluster::Cluster>& cluster, const Spec& spec);

/// Once every check is in: applies the spec's limits and the baseline, adds the standard checks that did not run, notes
/// the required ones among them, and sorts by layer.
void conclude(Acceptance& acceptance, const Spec& spec, const std::optional<std::vector<Check>>& baseline);

/// The cluster as a job sees it. Its ranks wait for each other, so all go at the pace of the slowest.
cluster::Cluster degraded(cluster::Cluster cluster, const Degradation& degradation);

}  // namespace caravan::accept
