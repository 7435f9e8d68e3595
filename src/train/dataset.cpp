#include "train/dataset.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/math.h"
#include "base/units.h"

namespace caravan::train {

Dataset::Dataset(const std::string& path, int seq, int global_batch, std::int64_t vocabulary,
                 std::optional<std::uint64_t> shuffle_seed)
    : file_(path), seq_(seq), samples_((std::ssize(file_.bytes()) - 1) / seq), seed_(shuffle_seed) {
  const auto bytes = file_.bytes();
  if (samples_ < global_batch) {
    throw InputError("{} is shorter than one batch: it has {} tokens, but --global-batch {} x --seq {} + 1 is {}", path,
                     with_commas(std::ssize(bytes)), global_batch, seq,
                     with_commas(std::int64_t{seq} * global_batch + 1));
  }
  if (vocabulary >= 256) return;
  const auto stray = std::ranges::find_if(bytes, [&](unsigned char byte) { return byte >= vocabulary; });
  if (stray != bytes.end()) {
    throw InputError("{} has the byte {} at offset {}, but the model's vocab_size is {}", path, *stray,
                     stray - bytes.begin(), vocabulary);
  }
  release_pages();
}

std::span<const unsigned char> Dataset::sample(std::int64_t position) const {
  const std::int64_t index = position % samples_;
  const std::int64_t chosen = seed_ ? permuted(index, samples_, mix(mix(0, *seed_), position / samples_)) : index;
  return file_.bytes().subspan(chosen * seq_, seq_ + 1);
}

std::int64_t permuted(std::int64_t index, std::int64_t count, std::uint64_t seed) {
  // A Feistel network permutes the next power of four; repeating it walks back into range.
  const auto half = static_cast<unsigned>((std::bit_width(static_cast<std::uint64_t>(count)) + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  auto value = static_cast<std::uint64_t>(index);
  do {
    for (std::uint64_t round = 0; round < 6; ++round) {
      const std::uint64_t low = value & mask;
      value = low << half | (((value >> half) ^ mix(mix(seed, round), low)) & mask);
    }
  } while (value >= static_cast<std::uint64_t>(count));
  return static_cast<std::int64_t>(value);
}

}  // namespace caravan::train
