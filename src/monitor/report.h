#pragma once

#include <string>

#include "base/report/document.h"
#include "monitor/monitor.h"

namespace caravan::importers {
void list_columns(Columns<MigInstance>& columns);
void list_columns(Columns<Device>& columns);
void list_columns(Columns<Alert>& columns);
}  // namespace caravan::importers

namespace caravan::monitor {

void list_columns(Columns<Straggler>& columns);
void list_columns(Columns<Job>& columns);
void list_columns(Columns<Snapshot>& columns);
void compose(Document& document, const Snapshot& snapshot);
/// In Prometheus's text format.
std::string monitor_metrics(const Snapshot& snapshot);

}  // namespace caravan::monitor
