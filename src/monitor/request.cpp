#include "monitor/request.h"

#include "importers/logs/scan.h"

namespace caravan::monitor {

std::optional<Reply> reply_to(std::string_view request) {
  const bool head = request.starts_with("HEAD ");
  const auto refusal = [&](std::string_view status) { return Reply{.status = status, .head_only = head}; };
  const std::string_view front = request.substr(0, kMostRequestBytes);
  if (!importers::logs::contains(front, "\n\r\n") && !importers::logs::contains(front, "\n\n")) {
    if (request.size() < kMostRequestBytes) return std::nullopt;
    return refusal("431 Request Header Fields Too Large");
  }
  if (!head && !request.starts_with("GET ")) return refusal("405 Method Not Allowed");
  const std::string_view target = importers::logs::after(request, " ");
  if (target.substr(0, target.find_first_of(" ?\r\n")) != "/metrics") return refusal("404 Not Found");
  return Reply{.status = "200 OK", .has_metrics = true, .head_only = head};
}

}  // namespace caravan::monitor
