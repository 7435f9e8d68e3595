#pragma once

#include "base/fields.h"
#include "base/report/columns.h"
#include "base/report/document.h"
#include "estimate/lessons.h"

// How answers show, and plan files keep, what the user's runs have taught.
namespace caravan {

namespace estimate {
void list_columns(Columns<Lessons>& columns);
}

namespace plan {

/// Nothing for a problem without lessons.
enum class Runs { Shown, Hidden };
void add_lessons(Document& document, const estimate::Problem& problem, Runs runs = Runs::Shown);

/// All that the plan's prediction needs of them. Those of the links are in its cluster already.
Json stored_lessons(const estimate::Problem& problem, const estimate::Plan& plan);
void restore_lessons(const Field& table, const layout::Layout& layout, estimate::Problem& problem);

}  // namespace plan
}  // namespace caravan
