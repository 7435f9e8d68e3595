#pragma once

#include <string>
#include <vector>

#include "base/report/table.h"

namespace caravan {

/// Text that a spreadsheet would run as a formula gets an apostrophe in front, and control characters are escaped. A
/// number that is not finite leaves its cell empty.
std::string csv_of(const Schema& schema, const std::vector<const void*>& rows);

/// The columns that are marked for it, of each of a list of records.
template <typename Rows>
std::string csv_of(const Rows& rows) {
  return csv_of(schema_of<typename Rows::value_type>(), addresses_of(rows));
}

}  // namespace caravan
