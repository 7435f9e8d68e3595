#include "data/request.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/files.h"
#include "data/file_kinds.h"
#include "model/hub.h"

namespace caravan::data {
namespace {

namespace fs = std::filesystem;

/// As in transformers, a generation config takes the place of the model's own.
std::vector<int> read_stop_tokens(const Field& config, const std::vector<std::string>& folders,
                                  std::int64_t vocabulary) {
  std::set<int> ids;
  const auto add = [&](const Field& settings) {
    const Field eos = settings["eos_token_id"];
    if (!eos.present()) return;
    for (const Field& item : eos.is_list() ? eos.items() : std::vector{eos}) {
      const std::int64_t id = item.integer({-1, std::int64_t{1} << 40});
      if (id >= 0 && id < vocabulary) ids.insert(static_cast<int>(id));
    }
  };
  for (const std::string& folder : folders) {
    const fs::path path = fs::path(folder) / "generation_config.json";
    if (std::error_code ignored; !folder.empty() && fs::exists(path, ignored))
      add(Field::parse_json(read_text(path), path));
  }
  if (ids.empty()) add(config);
  return {ids.begin(), ids.end()};
}

}  // namespace

std::optional<model::HubId> TokenizerSettings::tokenizer_id() const {
  return tokenizer ? model::find_hub_id(*tokenizer) : std::nullopt;
}

void list_tokenizing(Settings& settings, TokenizerSettings& request, Bytes& shard_size) {
  settings.add("--tokenizer", request.tokenizer, "PATH", "A folder, a tokenizer.json, a Hugging Face id, or bytes")
      .input()
      .by_default("MODEL's own");
  settings.add("--chat-template", request.chat_template, "PATH", "A Jinja file, or a folder with one")
      .input()
      .by_default("the tokenizer's own");
  settings.add("--text-column", request.text_column, "NAME", "The key or column that holds each text or chat")
      .by_default("text, messages and the like");
  settings.add("--shard-size", shard_size, "SIZE", "The largest .bin file that tokenizing makes")
      .range(Bytes(1000), 1024 * kGiB);
}

Tokenizing choose_tokenizing(const TokenizerSettings& request, Bytes shard_size, const std::string& folder,
                             std::int64_t vocabulary, const Field& config, const std::string& model_folder) {
  Tokenizing job{.tokenizer = find_tokenizer(request.tokenizer_id() ? std::nullopt : request.tokenizer, folder),
                 .vocabulary = vocabulary,
                 .shard_bytes = static_cast<std::int64_t>(shard_size.value()),
                 .text_column = request.text_column.value_or("")};
  if (request.chat_template) job.chat_template = read_chat_template(*request.chat_template);
  if (!job.tokenizer.path.empty()) {
    job.stop_tokens = read_stop_tokens(config, {model_folder, job.tokenizer.path}, vocabulary);
  } else if (!job.chat_template.empty()) {
    throw InputError("--chat-template needs a tokenizer, but the data is read as bytes; add --tokenizer");
  }
  return job;
}

void check_text_column(const TokenizerSettings& request, const std::vector<Source>& sources) {
  const auto has_columns = [](const Source& source) {
    return !source.shards.empty() || std::ranges::any_of(source.texts, holds_records);
  };
  if (request.text_column && std::ranges::none_of(sources, has_columns))
    throw InputError("--text-column needs JSON, CSV, Parquet or Arrow, but by its name {} is plain text",
                     sources.front().texts.front());
}

}  // namespace caravan::data
