#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "data/blend.h"
#include "data/samples.h"

namespace caravan::data {

/// What the training data holds, before a fraction is held out.
struct Contents {
  std::int64_t files = 0;
  std::int64_t documents = 0;
  std::int64_t tokens = 0;
  std::int64_t tokens_with_loss = 0;
  /// The ids that answers end in, in order.
  std::vector<int> stop_tokens;
  /// Those of the tokenizer's added tokens that have a loss somewhere, in order.
  std::vector<int> added_tokens;
  /// The source of the template that made the chats, unless it is the tokenizer's own.
  std::string chat_template;
};

/// How many tokens runs have taken of each corpus, by its fingerprint.
using Consumed = std::map<std::string, std::int64_t>;

/// The samples that a run trains on, in their order, and those that it is judged by. Which sample comes when depends
/// only on the seed, and takes no memory to know.
class Dataset {
 public:
  struct Options {
    int seq = 0;
    int global_batch = 0;
    /// Without one the samples keep the order of the data.
    std::optional<std::uint64_t> shuffle_seed;
    /// Whether documents are kept apart. By default only conversations are.
    std::optional<bool> separate;
    /// This share of the samples, from the end, validates.
    double validation_fraction = 0;
    /// In steps.
    int read_ahead = 2;
    Contents contents;
    /// One for each corpus of a blend.
    std::vector<double> weights;
    /// Each corpus goes on from there.
    Consumed consumed;
    /// Nothing is trained on, and all samples validate.
    bool holds_out_all = false;
  };

  /// Refuses data that is shorter than one batch, unless it is blended; or packed, when its user cannot know how many
  /// samples it makes.
  Dataset(std::vector<Corpus> training, std::optional<Corpus> validation, const Options& options);
  Dataset(Corpus training, std::optional<Corpus> validation, const Options& options);

  const Contents& contents() const { return options_.contents; }
  /// In one epoch of every corpus.
  std::int64_t samples() const;
  bool shuffled() const { return options_.shuffle_seed.has_value(); }
  /// Whether a sample may hold several documents that must not see each other.
  bool separate() const;
  int read_ahead() const { return options_.read_ahead; }
  /// Of all that decides the training samples but the sequence length, as it was when the run started.
  const std::string& fingerprint() const { return fingerprint_; }
  std::vector<std::string> warnings() const;

  /// What the run takes at `position`. Each epoch of a corpus takes every sample of it once.
  Sample sample(std::int64_t position) const;
  std::int64_t counted_targets(std::int64_t position) const;

  /// What the samples before a position have taken of one corpus.
  struct Use {
    std::string name;
    std::int64_t samples = 0;
    /// Its epochs when the run began, and by then.
    double first_epoch = 0;
    double last_epoch = 0;
  };
  std::vector<Use> use_before(std::int64_t position) const;
  /// With what earlier runs took.
  Consumed consumed_before(std::int64_t position) const;

  bool has_validation() const { return validation_samples() > 0; }
  std::int64_t validation_samples() const;
  Sample validation_sample(std::int64_t index) const;
  std::int64_t counted_validation_targets(std::int64_t index) const;

 private:
  struct Part {
    Samples samples;
    /// So many are trained on, and the rest are held out.
    std::int64_t trained = 0;
    /// What earlier runs took.
    std::int64_t earlier = 0;
  };
  using Choice = std::pair<const Samples*, std::int64_t>;

  void add(Corpus corpus, bool is_blended);
  Choice chosen(std::int64_t position) const;
  Choice held_out(std::int64_t index) const;
  Sample read(Choice choice) const;

  Options options_;
  std::vector<Part> parts_;
  Blend blend_;
  std::optional<Samples> validation_;
  std::string fingerprint_;
};

/// Element `index` of a random permutation of 0 .. `count` - 1.
std::int64_t permuted(std::int64_t index, std::int64_t count, std::uint64_t seed);

}  // namespace caravan::data
