#pragma once

#include "base/fields.h"

namespace caravan {

/// For each of Caravan's own formats: refuses a file that has no `version`, or one from a later release.
void require_version(const Field& file, int newest);

}  // namespace caravan
