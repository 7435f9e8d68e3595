#pragma once

#include "base/report/columns.h"
#include "base/settings.h"

namespace caravan {

/// The column that shows `setting`, which is bound to a field of `owner`, in any other value of that type. A table has
/// it under the setting's name, unless it has its first value in every row.
Column column_of(const Setting& setting, const void* owner);

/// The columns of a type that has settings: one for each.
template <typename T>
void add_settings(Columns<T>& columns) {
  T defaults{};
  for (const Setting& setting : Settings(defaults)) columns.add(column_of(setting, &defaults));
}

}  // namespace caravan
