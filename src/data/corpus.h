#pragma once

#include <memory>
#include <span>

#include "data/index.h"
#include "data/manifest.h"

namespace caravan::data {

/// Shards end to end, as one row of tokens. Any thread may read it.
class Corpus {
 public:
  /// Walks over the ends of the documents.
  class Cursor {
   public:
    Cursor(const Corpus& corpus, std::int64_t token) : corpus_(corpus), ends_(corpus.ends_after(token)) {}
    /// The end of the document that holds `token`, which must not go back from call to call.
    std::int64_t end_of_document(std::int64_t token);

   private:
    const Corpus& corpus_;
    std::vector<std::int64_t> ends_;
    std::size_t next_ = 0;
  };

  /// Messages call it `name`.
  Corpus(std::string name, const std::vector<ShardFiles>& shards, std::int64_t vocabulary);

  const std::string& name() const { return name_; }
  std::int64_t tokens() const { return firsts_.back(); }
  std::int64_t documents() const;
  /// It reads every mask.
  std::int64_t count_tokens_with_loss() const;
  /// Whether some tokens are not to be learnt.
  bool masked() const { return masked_; }

  /// Refuses an id beyond the vocabulary.
  void read(std::int64_t first, std::span<std::int32_t> ids) const;
  void read_mask(std::int64_t first, std::span<std::uint8_t> mask) const;

  /// Reads, and so checks, 64 Mi tokens from all over it, which is all of a smaller one. How they are sharded does not
  /// change the result.
  std::string fingerprint(bool with_documents) const;

 private:
  struct Shard {
    explicit Shard(const ShardFiles& files);
    void read(std::int64_t first, std::span<std::int32_t> ids, std::int64_t vocabulary) const;

    MappedFile file;
    std::optional<Index> index;
    std::optional<MappedFile> mask;
    bool continues;
    std::int64_t tokens;
  };

  std::size_t shard_of(std::int64_t token) const;
  template <typename T, typename Read>
  void read_across(std::int64_t first, std::span<T> values, Read read) const;
  /// The next few, and at least one.
  std::vector<std::int64_t> ends_after(std::int64_t token) const;

  std::string name_;
  std::int64_t vocabulary_;
  std::vector<std::unique_ptr<Shard>> shards_;
  /// Each shard's first token, and then the end.
  std::vector<std::int64_t> firsts_{0};
  bool masked_ = false;
};

}  // namespace caravan::data
