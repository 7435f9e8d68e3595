#pragma once

#include "base/error.h"
#include "base/fields.h"

namespace caravan {

/// For each of Caravan's own formats: refuses a file that has no `version`, or one from a later release.
inline void require_version(const Field& file, int newest) {
  const Field version = file["version"];
  if (!version.present()) throw InputError("{} must start with version = {}", file.source(), newest);
  if (version.integer({1, 1'000'000}) > newest)
    version.refuse(fmt::format("this Caravan reads versions up to {}", newest));
}

}  // namespace caravan
