#pragma once

#include "base/fields.h"
#include "base/settings.h"
#include "data/source.h"
#include "data/tokenizer.h"
#include "model/hub_id.h"

// What `tokenize` and `train` share.
namespace caravan::data {

struct TokenizerSettings {
  std::optional<std::string> tokenizer;
  std::optional<std::string> chat_template;
  std::optional<std::string> text_column;

  /// Each byte is to be a token.
  bool names_bytes() const { return tokenizer == Tokenizer::kBytes; }
  std::optional<model::HubId> tokenizer_id() const;
};

inline constexpr Bytes kDefaultShardSize = kGiB;

void list_tokenizing(Settings& settings, TokenizerSettings& request, Bytes& shard_size);

/// All of it but the texts. `folder` is the model's, which may be empty, or the one fetched for the tokenizer's id.
/// `config` is the model's, and `model_folder` may hold its generation_config.json.
Tokenizing choose_tokenizing(const TokenizerSettings& request, Bytes shard_size, const std::string& folder,
                             std::int64_t vocabulary, const Field& config, const std::string& model_folder);

/// Refuses a text column that no file could have.
void check_text_column(const TokenizerSettings& request, const std::vector<Source>& sources);

}  // namespace caravan::data
