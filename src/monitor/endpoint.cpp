#include "monitor/endpoint.h"

#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <list>
#include <mutex>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "base/stopwatch.h"
#include "base/text.h"
#include "monitor/request.h"

namespace caravan::monitor {
namespace {

constexpr std::size_t kMostClients = 128;
constexpr Seconds kPatience{30};
constexpr int kTickMs = 200;

class Socket {
 public:
  explicit Socket(int descriptor) : descriptor_(descriptor) {}
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() {
    if (descriptor_ >= 0) close(descriptor_);
  }
  int get() const { return descriptor_; }

 private:
  int descriptor_;
};

using Address = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Address resolve(const std::string& typed) {
  const std::size_t colon = typed.rfind(':');
  std::string host = colon == std::string::npos ? "" : typed.substr(0, colon);
  const std::string port = typed.substr(colon + 1);
  std::uint16_t number = 0;
  const auto [end, error] = std::from_chars(port.data(), port.data() + port.size(), number);
  if (error != std::errc() || end != port.data() + port.size())
    throw InputError("--listen is {}, but must be PORT or HOST:PORT, with a port from 0 to 65535", quote(typed));
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.empty() || host == "localhost") host = "127.0.0.1";
  addrinfo wanted{};
  wanted.ai_socktype = SOCK_STREAM;
  wanted.ai_flags = AI_NUMERICSERV;
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), port.c_str(), &wanted, &found); status != 0)
    throw InputError("--listen is {}, whose host is not known: {}", quote(typed), gai_strerror(status));
  return {found, freeaddrinfo};
}

using Text = std::shared_ptr<const std::string>;

/// One request, one answer, and the connection ends.
class Client {
 public:
  explicit Client(int descriptor) : socket_(descriptor) {}

  pollfd interest() const { return {socket_.get(), static_cast<std::int16_t>(body_ ? POLLOUT : POLLIN), 0}; }
  bool expired() const { return age_.elapsed() > kPatience; }
  bool has_asked() const { return body_ != nullptr; }

  /// Whether there is more to do.
  bool advance(const Text& metrics) { return body_ ? write() : read(metrics); }

 private:
  bool read(const Text& metrics) {
    std::array<char, kMostRequestBytes> block{};
    const ssize_t count = recv(socket_.get(), block.data(), block.size(), 0);
    if (count <= 0) return count < 0 && errno == EAGAIN;
    request_.append(block.data(), static_cast<std::size_t>(count));
    const std::optional<Reply> reply = reply_to(request_);
    return !reply || answer(*reply, metrics);
  }

  bool answer(const Reply& reply, const Text& metrics) {
    body_ = reply.has_metrics ? metrics : std::make_shared<const std::string>("Only GET /metrics is served.\n");
    head_ = fmt::format(
        "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n"
        "Allow: GET, HEAD\r\nConnection: close\r\n\r\n",
        reply.status, body_->size());
    if (reply.head_only) body_ = std::make_shared<const std::string>();
    return write();
  }

  bool write() {
    while (sent_ < head_.size() + body_->size()) {
      const std::string_view rest = sent_ < head_.size() ? std::string_view(head_).substr(sent_)
                                                         : std::string_view(*body_).substr(sent_ - head_.size());
      const ssize_t count = send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
      if (count < 0) return errno == EAGAIN;
      sent_ += static_cast<std::size_t>(count);
    }
    return false;
  }

  Socket socket_;
  Stopwatch age_;
  std::string request_;
  std::string head_;
  Text body_;
  std::size_t sent_ = 0;
};

}  // namespace

class Endpoint::Server {
 public:
  Server(const std::string& typed, const addrinfo& address, std::string metrics)
      : socket_(socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0)) {
    const int on = 1;
    if (socket_.get() < 0 || setsockopt(socket_.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(socket_.get(), address.ai_addr, address.ai_addrlen) != 0 || listen(socket_.get(), SOMAXCONN) != 0) {
      const std::string reason = std::generic_category().message(errno);
      throw InputError("--listen is {}, which cannot be used: {}", quote(typed), reason);
    }
    publish(std::move(metrics));
    thread_ = std::thread([this] {
      while (!stopping_) serve();
    });
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() {
    stopping_ = true;
    thread_.join();
  }

  std::string url() const {
    sockaddr_storage storage{};
    socklen_t size = sizeof storage;
    auto* const address = reinterpret_cast<sockaddr*>(&storage);
    std::array<char, NI_MAXHOST> host{};
    std::array<char, NI_MAXSERV> port{};
    getsockname(socket_.get(), address, &size);
    getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
    return storage.ss_family == AF_INET6 ? fmt::format("http://[{}]:{}/metrics", host.data(), port.data())
                                         : fmt::format("http://{}:{}/metrics", host.data(), port.data());
  }

  void publish(std::string metrics) {
    const std::scoped_lock lock(mutex_);
    metrics_ = std::make_shared<const std::string>(std::move(metrics));
  }

 private:
  Text metrics() {
    const std::scoped_lock lock(mutex_);
    return metrics_;
  }

  void serve() {
    std::vector<pollfd> waits{{socket_.get(), POLLIN, 0}};
    for (const Client& client : clients_) waits.push_back(client.interest());
    poll(waits.data(), waits.size(), kTickMs);
    auto wait = waits.begin();
    for (auto client = clients_.begin(); client != clients_.end();) {
      const bool done = ((++wait)->revents != 0 && !client->advance(metrics())) || client->expired();
      client = done ? clients_.erase(client) : std::next(client);
    }
    if (waits.front().revents != 0) admit();
  }

  /// When there is no room, the oldest client that has not asked for anything makes way, or else the oldest.
  void admit() {
    if (clients_.size() == kMostClients) {
      const auto idle = std::ranges::find(clients_, false, &Client::has_asked);
      clients_.erase(idle == clients_.end() ? clients_.begin() : idle);
    }
    if (const int descriptor = accept4(socket_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC);
        descriptor >= 0) {
      clients_.emplace_back(descriptor);
    } else if (errno == EMFILE && !clients_.empty()) {
      clients_.pop_front();
    }
  }

  Socket socket_;
  std::list<Client> clients_;
  std::mutex mutex_;
  Text metrics_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};

Endpoint::Endpoint(const std::string& address, std::string metrics)
    : server_(std::make_unique<Server>(address, *resolve(address), std::move(metrics))) {}

Endpoint::~Endpoint() = default;

std::string Endpoint::url() const { return server_->url(); }

void Endpoint::publish(std::string metrics) { server_->publish(std::move(metrics)); }

}  // namespace caravan::monitor
