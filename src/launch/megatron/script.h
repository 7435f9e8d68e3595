#pragma once

#include "launch/launch.h"

namespace caravan::launch::megatron {

/// A shell script that checks for its packages, sets its environment and starts pretrain_gpt.py.
Launch write_script(const Export& planned);

}  // namespace caravan::launch::megatron
