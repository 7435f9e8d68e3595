#pragma once

#include <string>
#include <vector>

#include "base/report/document.h"
#include "calibrate/calibration.h"

namespace caravan::calibrate {

struct CalibrationReport {
  importers::Evidence evidence;
  Calibration calibration;
  /// Tests that the fit did not see, to set beside their prediction.
  std::vector<cluster::CollectiveCurve> held_out;
  /// Where the cluster file was saved; may be empty.
  std::string path;
};
void list_columns(Columns<CalibrationReport>& columns);
void compose(Document& document, const CalibrationReport& report);

}  // namespace caravan::calibrate
