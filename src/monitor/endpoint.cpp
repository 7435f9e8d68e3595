#include "monitor/endpoint.h"

#include <dlfcn.h>
#include <netdb.h>

#include <array>
#include <charconv>
#include <cstdint>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/installation.h"
#include "base/text.h"
#include "monitor/http_server.h"

namespace caravan::monitor {
namespace {

/// The numeric address and the port.
std::pair<std::string, int> resolve(const std::string& typed) {
  const std::size_t colon = typed.rfind(':');
  std::string host = colon == std::string::npos ? "" : typed.substr(0, colon);
  const std::string port = typed.substr(colon + 1);
  std::uint16_t number = 0;
  const auto [end, error] = std::from_chars(port.data(), port.data() + port.size(), number);
  if (error != std::errc() || end != port.data() + port.size())
    throw InputError("--listen is {}, but must be PORT or HOST:PORT, with a port from 0 to 65535", quote(typed));
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.empty() || host == "localhost") host = "127.0.0.1";
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), nullptr, nullptr, &found); status != 0)
    throw InputError("--listen is {}, whose host is not known: {}", quote(typed), gai_strerror(status));
  std::array<char, NI_MAXHOST> address{};
  getnameinfo(found->ai_addr, found->ai_addrlen, address.data(), address.size(), nullptr, 0, NI_NUMERICHOST);
  freeaddrinfo(found);
  return {address.data(), number};
}

std::unique_ptr<HttpServer> make_server() {
  void* const library = dlopen((support_folder() / "libcaravan_http.so").c_str(), RTLD_NOW);
  if (library == nullptr) throw RunError("--listen needs a part of the installation that is missing: {}", dlerror());
  std::unique_ptr<HttpServer> server;
  reinterpret_cast<decltype(&caravan_make_http_server)>(dlsym(library, "caravan_make_http_server"))(server);
  return server;
}

}  // namespace

Endpoint::Endpoint(const std::string& address, std::string metrics) : metrics_(std::move(metrics)) {
  const auto [host, wanted] = resolve(address);
  server_ = make_server();
  try {
    const int port = server_->serve(host, wanted, [this] {
      const std::scoped_lock lock(mutex_);
      return metrics_;
    });
    url_ = fmt::format("http://{}:{}/metrics", host.find(':') == std::string::npos ? host : '[' + host + ']', port);
  } catch (const std::system_error& error) {
    throw InputError("--listen is {}, which cannot be used: {}", quote(address), error.code().message());
  }
}

Endpoint::~Endpoint() = default;

void Endpoint::publish(std::string metrics) {
  const std::scoped_lock lock(mutex_);
  metrics_ = std::move(metrics);
}

}  // namespace caravan::monitor
