#include "base/format_version.h"

#include <algorithm>

#include "base/error.h"
#include "base/spelling.h"

namespace caravan {

void require_version(const Field& file, int newest) {
  const Field version = file["version"];
  // A misspelt key is named when its value is asked for.
  const auto is_meant = [](const std::string& key) { return is_misspelling(key, "version"); };
  if (!version.present() && std::ranges::none_of(file.keys(), is_meant))
    throw InputError("{} has no version; it must start with version = {}", file.source(), newest);
  if (version.integer({1, 1'000'000}) > newest)
    version.refuse(fmt::format("this Caravan reads versions up to {}; use a newer one", newest));
}

}  // namespace caravan
