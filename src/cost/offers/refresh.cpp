#include "cost/offers/refresh.h"

#include <unistd.h>

#include <filesystem>
#include <future>
#include <map>

#include "base/download.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/text.h"
#include "cost/offers/offer.h"

namespace caravan::offers {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPublicCatalogs =
    "https://raw.githubusercontent.com/skypilot-org/skypilot-catalog/master/catalogs/v8";
constexpr std::string_view kProviders[] = {"aws",    "azure", "cudo",   "gcp",       "hyperbolic", "lambda",
                                           "nebius", "oci",   "runpod", "shadeform", "vast",       "verda"};

/// Empty if the user has no home.
fs::path catalog_folder() {
  const fs::path cache = cache_folder();
  return cache.empty() ? cache : cache / "catalogs";
}

bool holds_catalog(const fs::path& folder) {
  std::error_code error;
  for (fs::recursive_directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    if (entry->path().filename() == "vms.csv") return true;
  }
  return false;
}

/// Puts a catalog in the place of the old one. Returns why it did not, or else nothing.
std::string store_catalog(std::future<std::string>& answer, const fs::path& folder) {
  const std::string draft = folder / fmt::format(".vms.{}", getpid());
  std::string failure;
  try {
    const std::string body = answer.get();
    fs::create_directories(folder);
    write_text(draft, body);
    try {
      // A proxy's page of errors comes with a good status too.
      read_offers({draft});
    } catch (const InputError&) {
      throw RunError("what came is not a catalog with offers");
    }
    flush_to_disk(draft);
    fs::rename(draft, folder / "vms.csv");
  } catch (const std::runtime_error& error) {
    failure = error.what();
  }
  std::error_code ignored;
  fs::remove(draft, ignored);
  return failure;
}

}  // namespace

std::vector<std::string> refresh_catalogs() {
  const fs::path cache = catalog_folder();
  if (cache.empty()) throw RunError("there is no folder for the catalogs; set HOME or XDG_CACHE_HOME");
  std::string base = environment("CARAVAN_CATALOG_URL");
  if (base.empty()) base = kPublicCatalogs;
  if (base.ends_with('/')) base.pop_back();

  std::map<std::string_view, std::future<std::string>> replies;
  for (const std::string_view provider : kProviders) {
    const HttpRequest request{.url = fmt::format("{}/{}/vms.csv", base, provider),
                              .max_bytes = std::size_t{96} << 20U,
                              .connect_time = Seconds(15),
                              .total_time = Seconds(180)};
    replies[provider] = std::async(download, request);
  }
  std::map<std::string, std::vector<std::string>> providers_by_failure;
  for (auto& [provider, reply] : replies) {
    const std::string why = store_catalog(reply, cache / provider);
    if (!why.empty()) providers_by_failure[why].emplace_back(provider);
  }
  std::vector<std::string> warnings;
  warnings.reserve(providers_by_failure.size());
  for (const auto& [why, providers] : providers_by_failure) {
    warnings.push_back(fmt::format("could not refresh {} ({})", join(providers), why));
  }
  if (!holds_catalog(cache)) throw RunError("no catalog came from {}: {}", public_url(base), join(warnings, "; "));
  return warnings;
}

std::optional<std::string> usual_catalogs() {
  if (holds_catalog(catalog_folder())) return catalog_folder().string();
  const fs::path skypilot = fs::path(environment("HOME")) / ".sky/catalogs";
  if (skypilot.is_absolute() && holds_catalog(skypilot)) return skypilot.string();
  return std::nullopt;
}

}  // namespace caravan::offers
