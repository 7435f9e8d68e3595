#pragma once

#include "runtime/comm/group.h"

// All-to-alls of one hop, which need no buffers. Each returns false if a member withheld its blocks; that can be
// noticed only where no block is empty.
namespace caravan::comm {

bool exchange_directly(const Group& group, const Parts& parts);
bool exchange_pairwise(const Group& group, const Parts& parts);

}  // namespace caravan::comm
