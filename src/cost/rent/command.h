#pragma once

#include "cost/rent/report.h"
#include "cost/rent/request.h"

namespace caravan::rent {

/// Also writes the plan and the task of the choice, if they are asked for.
RentAnswer run_rent(const RentRequest& request);

}  // namespace caravan::rent
