#pragma once

#include <string_view>

namespace caravan {

/// The numbers that Python writes into JSON, and no JSON parser takes. Each passes through the parser as a string,
/// after a zero byte, and `Field` then makes it a null that it can still name.
inline constexpr std::string_view kNonFinite[] = {"NaN", "Infinity", "-Infinity"};

}  // namespace caravan
