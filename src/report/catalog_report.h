#pragma once

#include <string>

#include "base/json_writer.h"
#include "economics/offers/offer.h"

namespace caravan::report {

/// Each source with its age and its skipped rows, and then the warnings.
std::string sources_text(const economics::Catalog& catalog);
/// The same, with more than a few files in one line.
std::string sources_summary(const economics::Catalog& catalog);
/// An object with `files` and `warnings`.
Json sources_json(const economics::Catalog& catalog);

/// In the catalog's order. Unless `every_region` is set, only an instance's first region is shown.
std::string offers_text(const economics::Catalog& catalog, bool every_region);
Json offers_json(const economics::Catalog& catalog);
std::string offers_csv(const economics::Catalog& catalog);

}  // namespace caravan::report
