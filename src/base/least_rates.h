#pragma once

#include "base/units.h"

// The slowest rates that a settings file takes. A slower one has most likely lost its unit.
namespace caravan {

constexpr Bandwidth kLeastBandwidth(1e4);
constexpr FlopRate kLeastFlopRate(1e6);

}  // namespace caravan
