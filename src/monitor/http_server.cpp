#include "monitor/http_server.h"

#include <httplib.h>
#include <sys/socket.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <future>
#include <system_error>
#include <utility>

namespace caravan::monitor {
namespace {

/// Each client takes a thread, for one request or until it has been silent so long.
constexpr std::size_t kThreads = 128;
constexpr std::chrono::seconds kSilence{2};

class Server final : public HttpServer {
 public:
  Server() = default;
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server() override { server_.stop(); }

  int serve(const std::string& address, int port, std::function<std::string()> metrics) override {
    server_.set_pre_routing_handler([metrics = std::move(metrics)](const auto& request, auto& response) {
      response.status = request.method != "GET" && request.method != "HEAD" ? 405
                        : request.path != "/metrics"                        ? 404
                                                                            : 200;
      response.set_header("Allow", "GET, HEAD");
      response.set_content(response.status == 200 ? metrics() : "Only GET /metrics is served.\n",
                           "text/plain; version=0.0.4; charset=utf-8");
      return httplib::Server::HandlerResponse::Handled;
    });
    // NOLINTNEXTLINE(cppcoreguidelines-owning-memory): the library takes it
    server_.new_task_queue = [] { return new httplib::ThreadPool(kThreads); };
    server_.set_keep_alive_max_count(1).set_keep_alive_timeout(kSilence.count()).set_read_timeout(kSilence);
    // The library's own choice, SO_REUSEPORT, would let two monitors share a port.
    server_.set_socket_options([this](int socket) {
      const int on = 1;
      setsockopt(socket_ = socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    });
    if (port == 0 ? (port = server_.bind_to_any_port(address)) < 0 : !server_.bind_to_port(address, port))
      throw std::system_error(errno, std::generic_category());
    // Its queue of five connections would make a burst of clients wait a second.
    listen(socket_, SOMAXCONN);
    listening_ = std::async(std::launch::async, [this] {
      // A client that leaves must not end the program.
      sigset_t signals;
      sigfillset(&signals);
      pthread_sigmask(SIG_BLOCK, &signals, nullptr);
      server_.listen_after_bind();
    });
    // Until then, `stop` would do nothing.
    while (!server_.is_running() && listening_.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready)
      continue;
    return port;
  }

 private:
  httplib::Server server_;
  int socket_ = -1;
  std::future<void> listening_;
};

}  // namespace

void caravan_make_http_server(std::unique_ptr<HttpServer>& server) {
  // The library ignores this signal for the whole program, which would then outlive the reader of its output.
  const auto before = std::signal(SIGPIPE, SIG_IGN);
  server = std::make_unique<Server>();
  static_cast<void>(std::signal(SIGPIPE, before));
}

}  // namespace caravan::monitor
