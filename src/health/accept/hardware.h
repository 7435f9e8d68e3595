#pragma once

#include "health/accept/check.h"
#include "health/accept/spec.h"
#include "health/evidence/evidence.h"

namespace caravan::health {

/// The counts, the GPU's name and the versions that the spec gives.
std::vector<Check> check_inventory(const cluster::Survey& survey, const Evidence& evidence, const Spec& spec);

/// ECC, Xid, throttling and link state, as far as the evidence speaks of them.
std::vector<Check> check_devices(const Evidence& evidence, const Spec& spec);

}  // namespace caravan::health
