#pragma once

#include "base/report/output.h"
#include "data/request.h"

// `caravan tokenize`
namespace caravan::data {

struct TokenizeRequest : TokenizerSettings {
  std::string model;
  std::vector<std::string> data;
  std::optional<std::string> folder;
  std::optional<int> show;
  Bytes shard_size = kDefaultShardSize;
  Output output;
};
void list_settings(Settings& settings, TokenizeRequest& request);

struct Shards {
  std::string folder;
  Manifest manifest;
};
void list_columns(Columns<Shards>& columns);

/// Each part is there if it was asked for.
struct Tokenized {
  std::optional<Shards> shards;
  std::optional<std::vector<std::string>> samples;
};
void list_columns(Columns<Tokenized>& columns);
void compose(Document& document, const Tokenized& result);

Tokenized run_tokenize(const TokenizeRequest& request);

}  // namespace caravan::data
