#pragma once

#include <optional>
#include <string>

#include "base/report/document.h"
#include "cost/own/comparison.h"
#include "cost/own/sacct.h"

namespace caravan::own {

/// The result of `own`.
struct Ownership {
  Site site;
  Comparison comparison;
  std::optional<AccountedUse> usage;
};

void list_columns(Columns<Ownership>& columns);
void compose(Document& document, const Ownership& answer);
/// A row for each option and year.
std::string to_csv(const Ownership& answer);

}  // namespace caravan::own
