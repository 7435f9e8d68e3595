#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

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
  };

  /// Refuses data that is shorter than one batch, unless it is packed, when its user cannot know how many samples it
  /// makes.
  Dataset(Corpus training, std::optional<Corpus> validation, const Options& options);

  const Contents& contents() const { return options_.contents; }
  /// In one epoch.
  std::int64_t samples() const { return samples_; }
  bool shuffled() const { return options_.shuffle_seed.has_value(); }
  /// Whether a sample may hold several documents that must not see each other.
  bool separate() const { return training_.separate(); }
  int read_ahead() const { return options_.read_ahead; }
  /// Of all that decides the training samples but the sequence length, as it was when the run started.
  const std::string& fingerprint() const { return fingerprint_; }
  std::vector<std::string> warnings() const;

  /// What the run takes at `position`. Each epoch takes every sample once.
  Sample sample(std::int64_t position) const { return training_.read(chosen(position)); }
  std::int64_t counted_targets(std::int64_t position) const { return training_.counted_targets(chosen(position)); }

  bool has_validation() const { return validation_samples() > 0; }
  std::int64_t validation_samples() const { return held_out().count() - first_held_out(); }
  Sample validation_sample(std::int64_t index) const { return held_out().read(first_held_out() + index); }
  std::int64_t counted_validation_targets(std::int64_t index) const {
    return held_out().counted_targets(first_held_out() + index);
  }

 private:
  std::int64_t chosen(std::int64_t position) const;
  const Samples& held_out() const { return validation_ ? *validation_ : training_; }
  std::int64_t first_held_out() const { return validation_ ? 0 : samples_; }
  void require_a_batch() const;

  Options options_;
  Samples training_;
  std::optional<Samples> validation_;
  std::int64_t samples_;
  std::string fingerprint_;
};

/// Element `index` of a random permutation of 0 .. `count` - 1.
std::int64_t permuted(std::int64_t index, std::int64_t count, std::uint64_t seed);

}  // namespace caravan::data
