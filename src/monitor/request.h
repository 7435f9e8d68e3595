#pragma once

#include <cstddef>
#include <optional>
#include <string_view>

namespace caravan::monitor {

inline constexpr std::size_t kMostRequestBytes = 8192;

struct Reply {
  /// Such as "404 Not Found".
  std::string_view status;
  bool has_metrics = false;
  bool head_only = false;
};

/// To the bytes of an HTTP request that have come so far. Nothing while more must come.
std::optional<Reply> reply_to(std::string_view request);

}  // namespace caravan::monitor
