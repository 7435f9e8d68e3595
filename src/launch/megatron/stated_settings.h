#pragma once

#include "launch/statements.h"
#include "plan/stated_run.h"

namespace caravan::launch::megatron {

/// States the job, the layout and the software that Megatron-LM's arguments amount to, whether a script passes them or
/// a log prints them. A key that is absent says nothing. Adds to `unread` the keys whose values have no setting.
void state_settings(const Statements& stated, plan::StatedRun& run, std::vector<std::string>& unread);

}  // namespace caravan::launch::megatron
