#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace caravan::data {

struct ShardFiles {
  std::string tokens;
  /// Without one, each byte is a token and the file is one document.
  std::string index;
  /// A byte for each token, which is 0 where it is not to be learnt. Without one, all are.
  std::string mask;
  /// Its first document began in the shard before.
  bool continues = false;
  /// What a manifest counts.
  std::optional<std::int64_t> expected_tokens;
};

/// What `caravan tokenize` leaves beside its shards.
struct Manifest {
  static constexpr const char* kName = "manifest.json";

  std::vector<ShardFiles> shards;
  /// Fingerprints: of all that the shards were made from, and of the tokenizer alone.
  std::string recipe;
  std::string tokenizer;
  /// Of its tokens and their ids, however it was saved. Empty if that is not recorded.
  std::string token_table;
  std::int64_t tokens = 0;
  std::int64_t tokens_with_loss = 0;
  std::int64_t documents = 0;
  std::int64_t largest_id = 0;
  /// The ids that answers end in.
  std::vector<int> stop_tokens;
  /// Those of the tokenizer's added tokens that have a loss somewhere.
  std::vector<int> added_tokens;
  /// The source of the one that made the chats, and whether --chat-template named it.
  std::string chat_template;
  bool chat_template_named = false;
  std::vector<std::string> warnings;
};

/// Nothing if the folder has none of Caravan's.
std::optional<Manifest> read_manifest(const std::string& folder);

}  // namespace caravan::data
