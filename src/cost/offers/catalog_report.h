#pragma once

#include <string>

#include "base/json_writer.h"
#include "cost/offers/offer.h"

namespace caravan::offers {

/// Each source with its age and its skipped rows, and then the warnings.
std::string sources_text(const Catalog& catalog);
/// The same, with more than a few files in one line.
std::string sources_summary(const Catalog& catalog);
/// An object with `files` and `warnings`.
Json sources_json(const Catalog& catalog);

/// In the catalog's order. Unless `every_region` is set, only an instance's first region is shown.
std::string offers_text(const Catalog& catalog, bool every_region);
Json offers_json(const Catalog& catalog);
std::string offers_csv(const Catalog& catalog);

}  // namespace caravan::offers
