#pragma once

#include <functional>
#include <memory>
#include <string>

// The interface of lib/caravan/libcaravan_http.so. Only `monitor --listen` opens it, since cpp-httplib comes with
// OpenSSL, which would slow the start of every command.
namespace caravan::monitor {

/// Serves until it is destroyed.
class HttpServer {
 public:
  HttpServer() = default;
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  virtual ~HttpServer() = default;

  /// Returns the port, which is any free one for 0. `metrics` is called from many threads. Throws std::system_error.
  virtual int serve(const std::string& address, int port, std::function<std::string()> metrics) = 0;
};

extern "C" void caravan_make_http_server(std::unique_ptr<HttpServer>& server);

}  // namespace caravan::monitor
