#pragma once

#include "base/fields.h"
#include "model/model.h"

namespace caravan::model {

/// Reads Caravan's own format for a model that has no config yet. docs/models.md lists its keys.
Model read_description(const Field& file);

}  // namespace caravan::model
