#pragma once

#include <optional>
#include <string>
#include <vector>

#include "accept/acceptance.h"
#include "base/report/document.h"
#include "base/setting.h"

namespace caravan::importers {
void list_columns(Columns<Check>& columns);
}  // namespace caravan::importers

namespace caravan::accept {

void list_columns(Columns<Slowdown>& columns);
/// Its JSON is also the saved result, which `load_baseline` reads.
void list_columns(Columns<Acceptance>& columns);
void compose(Document& document, const Acceptance& acceptance);

inline constexpr OutputKind kResultFile{"result", ".json", R"("required_but_skipped")"};
std::vector<Check> load_baseline(const std::string& path);

inline constexpr OutputKind kJunitFile{"JUnit report", ".xml", R"(<testsuites name="caravan accept")"};
/// A suite for each layer, and a case for each check.
std::string to_junit(const Acceptance& acceptance);

/// With its unit; empty for nothing.
std::string figure_text(std::optional<double> value, Unit unit);

}  // namespace caravan::accept
