#pragma once

#include <string>

#include "cluster/survey.h"
#include "runtime/comm/group.h"

namespace caravan::probe {

/// The rates of all ranks together, each on files of its own under `folder`, which are removed whatever fails.
/// Each of the three tests is sized to last about `spell`.
cluster::StorageRates measure_storage(const comm::Group& world, const std::string& folder, Seconds spell);

}  // namespace caravan::probe
