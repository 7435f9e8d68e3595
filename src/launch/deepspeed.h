#pragma once

#include "launch/launch.h"

// What TRL takes from DeepSpeed.
namespace caravan::launch {

/// The `zero_optimization` section of a DeepSpeed config.
Json zero_section(const Export& planned);
/// Refuses what neither DeepSpeed's config nor TRL can ask of a model from transformers.
void require_transformers_trainer(const Export& planned);

}  // namespace caravan::launch
