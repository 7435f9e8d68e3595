#pragma once

#include "launch/launch.h"

namespace caravan::launch::trl {

/// A Python program that fine-tunes with TRL's SFTTrainer.
Launch write_script(const Export& planned);

}  // namespace caravan::launch::trl
