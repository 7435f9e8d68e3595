#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "base/units.h"

namespace caravan {

struct HttpRequest {
  std::string url;
  std::size_t max_bytes = 0;
  Seconds connect_time;
  /// For all redirects together.
  Seconds total_time;
};

/// The body of a good answer. Otherwise throws a RunError, which holds no password of the URL.
std::string download(const HttpRequest& request);

/// A URL for a message: without its user and password.
std::string public_url(std::string_view url);

}  // namespace caravan
