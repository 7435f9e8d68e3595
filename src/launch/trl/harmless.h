#pragma once

#include <string_view>

namespace caravan::launch::trl {

/// Whether an argument has no bearing on the time or the memory of a step, by its name in a `Job`.
bool is_harmless(std::string_view name);

}  // namespace caravan::launch::trl
