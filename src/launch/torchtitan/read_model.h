#pragma once

#include <optional>

#include "launch/reading.h"
#include "launch/torchtitan/options.h"

namespace caravan::launch::torchtitan {

/// States the preset that a flavor is, or else gives `stated` a Hugging Face config. Returns the model, if it is known.
std::optional<model::Model> read_model(const std::string& path, Options& options, StatedLaunch& stated);

}  // namespace caravan::launch::torchtitan
