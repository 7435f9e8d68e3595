#include "base/download.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>

#include "base/error.h"
#include "base/subprocess.h"
#include "base/text.h"

namespace caravan {
namespace {

constexpr int kMaxRedirects = 10;
constexpr std::size_t kMaxHeaderBytes = std::size_t{256} << 10U;

/// A line of curl's config file.
std::string setting(std::string_view name, std::string_view value) {
  std::string line = fmt::format("{} = \"", name);
  for (const char letter : value) {
    if (static_cast<unsigned char>(letter) < ' ') throw RunError("the {} holds a control character", name);
    if (letter == '"' || letter == '\\') line += '\\';
    line += letter;
  }
  return line + "\"\n";
}

RunError too_large(std::size_t max_bytes) { return RunError("the answer is larger than {} MiB", max_bytes >> 20U); }

/// What curl prints. The limit is kept here, because curl's own holds only where the server states a length.
std::string run_curl(const std::string& settings, std::size_t max_bytes) {
  // --disable must come first. It keeps out the user's .curlrc, which might follow redirects or write a trace.
  const Subprocess curl{.words = {"curl", "--disable", "--config", "-"},
                        .input = settings,
                        .capture_errors = true,
                        .max_output = max_bytes + kMaxHeaderBytes,
                        .advice = "Install curl"};
  const auto [status, printed, said] = curl.run();
  if (printed.size() > curl.max_output) throw too_large(max_bytes);
  if (status != 0) throw RunError("{}", said.empty() ? "curl failed" : said.substr(0, said.find('\n')));
  return printed;
}

/// Takes the headers off the front of `reply.body`, after those of any interim answer.
void take_headers(HttpReply& reply) {
  std::size_t at = 0;
  const auto next_line = [&] {
    const std::size_t end = reply.body.find('\n', at);
    if (end > kMaxHeaderBytes) throw RunError("the answer's headers do not end");
    const std::string_view line = std::string_view(reply.body).substr(at, end - at);
    at = end + 1;
    return trim(line);
  };
  for (bool last = false; !last;) {
    last = next_line().find(fmt::format(" {}", reply.status)) != std::string_view::npos;
    for (std::string_view line = next_line(); !line.empty(); line = next_line()) {
      const std::size_t colon = line.find(':');
      if (last && !reply.from_elsewhere && colon != std::string_view::npos)
        reply.headers[to_lower(line.substr(0, colon))] = trim(line.substr(colon + 1));
    }
  }
  reply.body.erase(0, at);
}

/// Makes one request, and returns the URL that it is redirected to, if any.
std::string ask(const HttpRequest& request, HttpReply& reply) {
  const auto in_seconds = [](Seconds time) { return fmt::format("{:.3f}", std::max(time.value(), 1e-3)); };
  std::string settings = "silent\nshow-error\ngloboff\ninclude\nsuppress-connect-headers\n";
  settings += setting("proto", "=http,https") + setting("write-out", "\\n%{http_code} %{redirect_url}");
  settings += setting("connect-timeout", in_seconds(request.connect_time));
  settings += setting("max-time", in_seconds(request.total_time)) + setting("url", request.url);
  if (request.headers_only) settings += "head\n";
  if (!request.token.empty()) settings += setting("header", fmt::format("Authorization: Bearer {}", request.token));

  reply.body = run_curl(settings, request.max_bytes);
  const std::size_t end = reply.body.rfind('\n');
  if (end == std::string::npos) throw RunError("curl gave no status");
  const std::string summary = reply.body.substr(end + 1);
  reply.body.resize(end);
  reply.status = static_cast<int>(std::strtol(summary.c_str(), nullptr, 10));
  take_headers(reply);
  if (reply.body.size() > request.max_bytes) throw too_large(request.max_bytes);
  return reply.status / 100 == 3 ? summary.substr(summary.find(' ') + 1) : "";
}

/// All before the path. It includes any user, so two URLs that agree in it cannot be read as different servers.
std::string origin_of(std::string_view url) {
  const std::size_t scheme = url.find("://");
  std::string origin = to_lower(url.substr(0, url.find_first_of("/?#", scheme == url.npos ? 0 : scheme + 3)));
  const std::string_view usual_port = origin.starts_with("https:") ? ":443" : ":80";
  if (origin.ends_with(usual_port)) origin.resize(origin.size() - usual_port.size());
  return origin;
}

/// With its '@'. It reaches to the last one, since a password may hold an unescaped '/'.
std::string_view user_of(std::string_view url) {
  const std::size_t at = url.rfind('@');
  if (at == url.npos) return {};
  const std::size_t start = url.find("://") < at ? url.find("://") + 3 : 0;
  return url.substr(start, at + 1 - start);
}

std::string without(std::string text, std::string_view secret) {
  for (std::size_t at = 0; !secret.empty() && (at = text.find(secret, at)) != std::string::npos;)
    text.erase(at, secret.size());
  return text;
}

}  // namespace

HttpReply download(const HttpRequest& request) {
  const auto started = std::chrono::steady_clock::now();
  HttpReply reply;
  HttpRequest hop = request;
  try {
    for (int redirects = 0; !(hop.url = ask(hop, reply)).empty(); ++redirects) {
      if (redirects == kMaxRedirects) throw RunError("it redirects more than {} times", kMaxRedirects);
      if (origin_of(hop.url) != origin_of(request.url)) {
        reply.from_elsewhere = true;
        hop.token.clear();
      }
      const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - started;
      hop.total_time = request.total_time - Seconds(spent.count());
    }
  } catch (const RunError& error) {
    return {.failure = printable(without(without(error.what(), request.token), user_of(request.url)))};
  }
  return reply;
}

std::string public_url(std::string_view url) { return printable(without(std::string(url), user_of(url))); }

}  // namespace caravan
