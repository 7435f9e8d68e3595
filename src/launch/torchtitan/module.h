#pragma once

#include "launch/launch.h"

namespace caravan::launch::torchtitan {

/// A module whose config function is `plan`.
Launch write_module(const Export& planned);

}  // namespace caravan::launch::torchtitan
