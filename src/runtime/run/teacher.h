#pragma once

#include "runtime/run/train_plan.h"

// The model that `--teacher` names.
namespace caravan::run {

/// Opens it, and refuses one whose tokens are not the student's. The data must have been read.
void read_teacher(const std::string& folder, TrainInput& input);

/// A teacher beside a student's plan.
struct Teaching {
  std::shared_ptr<const train::Run> teacher;
  /// With the teacher's time and memory.
  estimate::Plan plan;
};
/// The fastest of these plans that the teacher can follow and has room beside; or else one that does not fit. The
/// teacher's weights are sharded only if they have to be.
Teaching plan_teaching(const estimate::Problem& student, const std::vector<estimate::Plan>& plans,
                       const train::Run& teacher);

}  // namespace caravan::run
