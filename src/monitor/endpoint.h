#pragma once

#include <memory>
#include <string>

namespace caravan::monitor {

/// Serves one text at /metrics, from a thread of its own that waits for no client.
class Endpoint {
 public:
  /// "9400" and ":9400" are on loopback; "0.0.0.0:9400" and "[::1]:9400" are where they say. Port 0 is any free one.
  Endpoint(const std::string& address, std::string metrics);
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  std::string url() const;
  void publish(std::string metrics);

 private:
  class Server;
  std::unique_ptr<Server> server_;
};

}  // namespace caravan::monitor
