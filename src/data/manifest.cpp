#include "data/manifest.h"

#include <filesystem>
#include <limits>

#include "base/fields.h"
#include "base/files.h"
#include "base/format_version.h"
#include "base/text.h"

namespace caravan::data {
namespace {

namespace fs = std::filesystem;

constexpr int kManifestVersion = 1;
constexpr Range kCount{0, std::int64_t{1} << 60};

std::vector<int> ids_in(const Field& list) {
  std::vector<int> ids;
  for (const Field& id : list.items())
    ids.push_back(static_cast<int>(id.integer({0, std::numeric_limits<int>::max()})));
  return ids;
}

}  // namespace

std::optional<Manifest> read_manifest(const std::string& folder) {
  const fs::path path = fs::path(folder) / Manifest::kName;
  if (std::error_code ignored; !fs::exists(path, ignored)) return std::nullopt;
  const Field fields = Field::parse_json(read_text(path), path);
  if (!fields.is_table() || !fields["format"].is_text() || fields["format"].text() != "caravan-shards")
    return std::nullopt;
  require_version(fields, kManifestVersion);
  Manifest manifest{.recipe = fields["recipe"].text(),
                    .tokenizer = fields["tokenizer"].text(),
                    .token_table = fields["token_table"].text(""),
                    .tokens = fields["tokens"].integer(kCount),
                    .tokens_with_loss = fields["tokens_with_loss"].integer(kCount),
                    .documents = fields["documents"].integer(kCount),
                    .largest_id = fields["largest_id"].integer(kCount),
                    .stop_tokens = ids_in(fields["stop_tokens"]),
                    .added_tokens = ids_in(fields["added_tokens"]),
                    .chat_template = fields["chat_template"].text(""),
                    .chat_template_named = fields["chat_template_named"].flag(false)};
  for (const Field& warning : fields["warnings"].items()) manifest.warnings.push_back(printable(warning.text()));
  for (const Field& shard : fields["shards"].items()) {
    const std::string prefix = fs::path(folder) / shard["name"].text();
    manifest.shards.push_back({prefix + ".bin", prefix + ".idx", shard["masked"].flag() ? prefix + ".mask" : "",
                               shard["continues"].flag(), shard["tokens"].integer(kCount)});
  }
  if (manifest.shards.empty()) throw InputError("{} lists no shards", path.string());
  return manifest;
}

}  // namespace caravan::data
