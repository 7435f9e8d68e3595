#pragma once

#include "accept/acceptance.h"
#include "accept/spec.h"
#include "importers/evidence/evidence.h"

namespace caravan::accept {

/// The counts, the GPU's name and the versions that the spec gives.
std::vector<Check> check_inventory(const cluster::Survey& survey, const importers::Evidence& evidence,
                                   const Spec& spec);

/// ECC, Xid, throttling and link state, as far as the evidence speaks of them.
std::vector<Check> check_devices(const importers::Evidence& evidence, const Spec& spec);

}  // namespace caravan::accept
