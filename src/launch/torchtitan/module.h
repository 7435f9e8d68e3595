#pragma once

#include "launch/launch.h"

namespace caravan::launch::torchtitan {

/// As for Caravan's trainer and TRL, a Hugging Face id means the model's weights too.
bool loads_weights(const Export& planned);

/// A module whose config function is `plan`.
Launch write_module(const Export& planned);

}  // namespace caravan::launch::torchtitan
