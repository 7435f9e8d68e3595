#pragma once

#include "base/fields.h"
#include "model/family.h"

namespace caravan::model {

/// Reads Caravan's own format for a model that has no config yet. docs/models.md lists its keys.
Model read_description(const Field& file);

/// The family of every model that is described so.
const Family& description_family();

}  // namespace caravan::model
