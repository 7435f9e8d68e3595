#pragma once

#include "base/settings.h"

// What `tokenize` and `train` share.
namespace caravan::data {

struct TokenizerSettings {
  std::optional<std::string> tokenizer;
  std::optional<std::string> chat_template;
  std::optional<std::string> text_column;
};

inline constexpr Bytes kDefaultShardSize = kGiB;

void list_tokenizing(Settings& settings, TokenizerSettings& request, Bytes& shard_size);

}  // namespace caravan::data
