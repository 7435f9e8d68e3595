#pragma once

#include <optional>
#include <string>
#include <vector>

#include "data/manifest.h"

namespace caravan::data {

inline constexpr std::int64_t kByteVocabulary = 256;

/// A Hugging Face tokenizer, or with no path the one that makes each byte a token.
struct Tokenizer {
  static constexpr const char* kBytes = "bytes";

  /// A folder, or a lone file in the form of tokenizer.json.
  std::string path;
  /// All that make it up.
  std::vector<std::string> files;
  std::string fingerprint = kBytes;

  /// Whether the shards' ids mean the same tokens. It starts Python unless the files are the very same.
  bool suits(const Manifest& manifest) const;
};

/// `path` is a Jinja file, a tokenizer_config.json or chat_template.json, or a folder with one of them.
std::string read_chat_template(const std::string& path);

/// The one that is named, or else the folder's, or else bytes.
Tokenizer find_tokenizer(const std::optional<std::string>& named, const std::string& model_folder);

/// Turns files of texts and chats into a folder of shards.
struct Tokenizing {
  std::vector<std::string> texts;
  Tokenizer tokenizer;
  /// The model's, which every id must be below.
  std::int64_t vocabulary = 0;
  std::int64_t shard_bytes = 0;
  /// The ids at which the model stops generating.
  std::vector<int> stop_tokens;
  /// Jinja source in place of the tokenizer's own, or empty.
  std::string chat_template;
  /// The key of each record that holds its document, or empty for the usual ones.
  std::string text_column;

  /// A fingerprint of all that decides the tokens.
  std::string recipe() const;

  /// `folder` must be absent or empty. It appears whole or not at all.
  Manifest run(const std::string& folder) const;

  /// The same in a folder of `cache` that is named by the recipe, unless it is there already. Of the processes that ask
  /// at once, one does the work. A run that `resumes` also takes the shards that release 0.1.0 left there.
  Manifest run_once(const std::string& cache, bool resumes) const;

  /// The first documents as text, with [[ ]] around the tokens that have a loss. It writes nothing.
  struct Preview {
    std::vector<std::string> samples;
    std::vector<std::string> warnings;
  };
  Preview preview(int documents) const;
};

}  // namespace caravan::data
