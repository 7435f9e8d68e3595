#pragma once

#include <atomic>

#include "base/units.h"

// How a thread that polls for a message spends the time between polls.
namespace caravan::comm {

/// Declares that the calling thread shares its core with the rank's computing, except while `awaited` is true.
/// It then polls seldom, and asks the scheduler to let it in promptly when it wakes.
void work_in_background(const std::atomic<bool>* awaited);

/// After a poll that found nothing, `waited` into the wait.
void pause_between_polls(Seconds waited);

}  // namespace caravan::comm
