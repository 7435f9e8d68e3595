#pragma once

#include <memory>
#include <mutex>
#include <string>

namespace caravan::monitor {

class HttpServer;

/// Serves one text at /metrics, from threads of its own.
class Endpoint {
 public:
  /// "9400" and ":9400" are on loopback; "0.0.0.0:9400" and "[::1]:9400" are where they say. Port 0 is any free one.
  Endpoint(const std::string& address, std::string metrics);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  std::string url() const { return url_; }
  void publish(std::string metrics);

 private:
  std::string url_;
  std::mutex mutex_;
  std::string metrics_;
  std::unique_ptr<HttpServer> server_;
};

}  // namespace caravan::monitor
