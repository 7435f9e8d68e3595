#pragma once

#include "data/corpus.h"

namespace caravan::data {

/// One sequence. Each list has an entry for each of its S places.
struct Sample {
  static constexpr std::int32_t kNoLoss = -1;

  std::vector<std::int32_t> tokens;
  /// The next token, or `kNoLoss`.
  std::vector<std::int32_t> targets;
  /// Each token's place in its document; empty unless documents are kept apart.
  std::vector<std::int32_t> positions;
};

/// A corpus cut into sequences of S tokens. Sample i is tokens i x S to i x S + S, inclusive, unless they are packed:
/// then each holds as many whole documents as fit, and only a longer one is split.
class Samples {
 public:
  /// By default documents are kept apart if they are conversations, which are then packed.
  Samples(Corpus corpus, int seq, std::optional<bool> separate);

  const Corpus& corpus() const { return corpus_; }
  const std::string& fingerprint() const { return fingerprint_; }
  bool separate() const { return separate_; }
  bool packed() const { return separate_ && corpus_.masked(); }
  std::int64_t count() const { return count_; }
  /// How many packed documents are longer than a sequence.
  std::int64_t split_documents() const { return split_documents_; }
  /// The tokens of the longest of those.
  std::int64_t longest_split() const { return longest_split_; }

  Sample read(std::int64_t index) const;
  /// How many of its targets have a loss. It is quicker than `read`.
  std::int64_t counted_targets(std::int64_t index) const;

 private:
  /// Up to S + 1 tokens.
  struct Stretch {
    std::int64_t first = 0;
    std::int64_t end = 0;
    /// Where the next sample starts.
    std::int64_t next = 0;
  };
  /// For each token of a stretch.
  struct Roles {
    std::vector<std::uint8_t> is_target;
    std::vector<std::int32_t> positions;
  };

  Stretch pack_from(std::int64_t first, Corpus::Cursor& cursor) const;
  void pack_all();
  Stretch stretch_of(std::int64_t index) const;
  Roles roles_in(Stretch stretch) const;

  Corpus corpus_;
  std::int64_t seq_;
  bool separate_;
  std::string fingerprint_;
  std::int64_t count_ = 0;
  std::int64_t split_documents_ = 0;
  std::int64_t longest_split_ = 0;
  /// Where every `stride_`th packed sample starts. The stride grows, so that the list does not.
  std::vector<std::int64_t> landmarks_;
  std::int64_t stride_ = 1;
};

}  // namespace caravan::data
