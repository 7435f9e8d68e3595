#pragma once

#include <string>

#include "base/report/document.h"
#include "cost/offers/offer.h"

namespace caravan::offers {

/// What a catalog was read from. It must outlive this.
struct Sources {
  const Catalog& catalog;

  /// Each file with its age and its skipped rows, and then the warnings.
  std::vector<std::string> lines() const;
  /// The same, with more than a few files in one line.
  std::vector<std::string> summary() const;
};
void list_columns(Columns<Sources>& columns);

/// The result of `offers`.
struct PriceList {
  Catalog catalog;
  /// Otherwise people see only each instance's first region.
  bool every_region = false;
};
void list_columns(Columns<PriceList>& columns);
void compose(Document& document, const PriceList& list);
std::string to_csv(const PriceList& list);

}  // namespace caravan::offers
