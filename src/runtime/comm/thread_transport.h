#pragma once

#include <functional>

#include "runtime/comm/transport.h"

namespace caravan::comm {

/// Runs `body` as each of `ranks` ranks, on threads of this process. If one throws, the others' waits fail at once,
/// and the first error is thrown here after all have ended.
void run_on_threads(int ranks, Seconds timeout, const std::function<void(Transport&)>& body);

}  // namespace caravan::comm
