#pragma once

#include <cstddef>
#include <map>
#include <string>

#include "base/units.h"

namespace caravan {

struct HttpRequest {
  std::string url;
  /// A bearer token. It goes to the scheme, host and port of `url` alone, and to nobody once a redirect has left them.
  std::string token;
  std::size_t max_bytes = 0;
  Seconds connect_time;
  /// For all redirects together.
  Seconds total_time;
  bool headers_only = false;
};

struct HttpReply {
  /// Why no whole answer came, in words that hold no secret of the request. Empty if one did, whatever its status.
  std::string failure;
  int status = 0;
  /// A redirect led to another scheme, host or port.
  bool from_elsewhere = false;
  /// By their names in lower case: those of the first server's answers, a later one replacing an earlier one.
  std::map<std::string, std::string> headers;
  std::string body;

  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

/// Gets an http or https URL with the curl program, which sees neither it nor the token on its command line.
HttpReply download(const HttpRequest& request);

/// A URL for a message: without its user and password.
std::string public_url(std::string_view url);

}  // namespace caravan
