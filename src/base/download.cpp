#include "base/download.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <memory>
#include <utility>

#include "base/environment.h"
#include "base/error.h"
#include "base/text.h"

namespace caravan {
namespace {

constexpr long kMaxRedirects = 10;

/// Opened at the first download: linked, it and the libraries that it needs would slow the start of every command.
template <typename Function>
Function* find(const char* name) {
  void* const library = dlopen("libcurl.so.4", RTLD_NOW);
  if (library == nullptr) throw RunError("a download needs libcurl; install curl ({})", dlerror());
  return reinterpret_cast<Function*>(dlsym(library, name));
}

struct Libcurl {
  CURLcode started = find<decltype(curl_global_init)>("curl_global_init")(CURL_GLOBAL_DEFAULT);
  decltype(&curl_easy_init) init = find<decltype(curl_easy_init)>("curl_easy_init");
  decltype(&curl_easy_setopt) set = find<decltype(curl_easy_setopt)>("curl_easy_setopt");
  decltype(&curl_easy_perform) perform = find<decltype(curl_easy_perform)>("curl_easy_perform");
  decltype(&curl_easy_getinfo) get = find<decltype(curl_easy_getinfo)>("curl_easy_getinfo");
  decltype(&curl_easy_strerror) explain = find<decltype(curl_easy_strerror)>("curl_easy_strerror");
  decltype(&curl_easy_cleanup) cleanup = find<decltype(curl_easy_cleanup)>("curl_easy_cleanup");
};

struct Body {
  std::size_t max_bytes;
  std::string bytes;
};

/// The limit is kept here, because libcurl's own holds only where the server states a length.
std::size_t receive(const char* bytes, std::size_t /*one*/, std::size_t count, void* state) {
  auto& body = *static_cast<Body*>(state);
  body.bytes.append(bytes, count);
  return body.bytes.size() > body.max_bytes ? 0 : count;
}

}  // namespace

std::string download(const HttpRequest& request) {
  static const Libcurl curl;
  const std::unique_ptr<CURL, decltype(curl.cleanup)> handle(curl.init(), curl.cleanup);
  Body body{request.max_bytes, {}};
  curl.set(handle.get(), CURLOPT_URL, request.url.c_str());
  curl.set(handle.get(), CURLOPT_USERAGENT, "caravan");
  curl.set(handle.get(), CURLOPT_FOLLOWLOCATION, 1L);
  // CURLOPT_PROTOCOLS, which holds for redirects too. Its name is deprecated, but older versions lack its successor.
  constexpr auto kProtocols = static_cast<CURLoption>(CURLOPTTYPE_LONG + 181);
  curl.set(handle.get(), kProtocols, static_cast<long>(CURLPROTO_HTTP | CURLPROTO_HTTPS));
  curl.set(handle.get(), CURLOPT_MAXREDIRS, kMaxRedirects);
  curl.set(handle.get(), CURLOPT_NOSIGNAL, 1L);
  curl.set(handle.get(), CURLOPT_CONNECTTIMEOUT, static_cast<long>(request.connect_time.value()));
  curl.set(handle.get(), CURLOPT_TIMEOUT, static_cast<long>(request.total_time.value()));
  curl.set(handle.get(), CURLOPT_WRITEFUNCTION, receive);
  curl.set(handle.get(), CURLOPT_WRITEDATA, &body);
  // As curl's program does, and its library does not. The last that is set wins.
  for (const auto& [name, option] : {std::pair{"SSL_CERT_DIR", CURLOPT_CAPATH},
                                     {"SSL_CERT_FILE", CURLOPT_CAINFO},
                                     {"CURL_CA_BUNDLE", CURLOPT_CAINFO}}) {
    if (const std::string path = environment(name); !path.empty()) curl.set(handle.get(), option, path.c_str());
  }
  const CURLcode result = curl.perform(handle.get());
  if (body.bytes.size() > body.max_bytes) throw RunError("the answer is larger than {} MiB", body.max_bytes >> 20U);
  if (result != CURLE_OK) throw RunError("{}", curl.explain(result));
  long status = 0;
  curl.get(handle.get(), CURLINFO_RESPONSE_CODE, &status);
  if (status != 200) throw RunError("the server answered {}", status);
  return std::move(body.bytes);
}

std::string public_url(std::string_view url) {
  // They reach to the last '@', since a password may hold an unescaped '/'.
  const std::size_t at = url.rfind('@');
  if (at == std::string_view::npos) return printable(url);
  const std::size_t start = url.find("://") < at ? url.find("://") + 3 : 0;
  return printable(fmt::format("{}{}", url.substr(0, start), url.substr(at + 1)));
}

}  // namespace caravan
