#include "data/dataset.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/error.h"
#include "base/math.h"
#include "base/text.h"
#include "base/units.h"

namespace caravan::data {
namespace {

/// Whether it starts as the bytes of a text in which lines end with CR and LF.
bool has_windows_line_ends(const Corpus& corpus) {
  std::vector<std::int32_t> ids(std::min<std::int64_t>(corpus.tokens(), 1 << 16));
  corpus.read(0, ids);
  int lines = 0;
  for (std::size_t i = 1; i < ids.size(); ++i) {
    if (ids[i] > 0xff || (ids[i] == '\n' && ids[i - 1] != '\r')) return false;
    if (ids[i] == '\n') ++lines;
  }
  return lines > 1;
}

}  // namespace

Dataset::Dataset(Corpus training, std::optional<Corpus> validation, const Options& options)
    : options_(options),
      training_(std::move(training), options.seq, options.separate),
      samples_(training_.count()),
      fingerprint_(training_.fingerprint()) {
  require_a_batch();
  if (validation) {
    if (validation_.emplace(std::move(*validation), options.seq, options.separate).count() == 0)
      throw InputError("--validation {} is too short: it needs two tokens", validation_->corpus().name());
  } else if (options.validation_fraction > 0) {
    const auto held =
        std::max<std::int64_t>(1, std::llround(options.validation_fraction * static_cast<double>(samples_)));
    samples_ -= held;
    fingerprint_ += fmt::format(", {} held out", counted(held, "sample"));
    if (samples_ >= (training_.packed() ? 1 : options.global_batch)) return;
    throw InputError("--validation {} holds out {} of the {} in {}, which leaves less than one batch of {}",
                     options.validation_fraction, held, counted(training_.count(), "sample"), training_.corpus().name(),
                     options.global_batch);
  }
}

void Dataset::require_a_batch() const {
  const Corpus& corpus = training_.corpus();
  const std::int64_t needed = std::int64_t{options_.seq} * options_.global_batch + 1;
  if (training_.packed() || corpus.tokens() >= needed) return;
  throw InputError("{} is shorter than one batch: it has {} tokens, but --global-batch {} x --seq {} + 1 is {}",
                   corpus.name(), with_commas(corpus.tokens()), options_.global_batch, options_.seq,
                   with_commas(needed));
}

std::vector<std::string> Dataset::warnings() const {
  std::vector<std::string> warnings;
  for (const Samples* const samples : {&training_, validation_ ? &*validation_ : nullptr}) {
    if (samples == nullptr || samples->split_documents() == 0) continue;
    warnings.push_back(
        fmt::format("{} has {} longer than --seq {}. Each is split over sequences: no token is lost, but a later part "
                    "does not see the earlier ones. With --seq {} all are whole",
                    samples->corpus().name(), counted(samples->split_documents(), "conversation"), options_.seq,
                    samples->longest_split() - 1));
  }
  if (has_windows_line_ends(training_.corpus())) {
    warnings.push_back(
        fmt::format("{} is read as bytes, so the CR of each CRLF line end is learnt too", training_.corpus().name()));
  }
  if (samples_ < options_.global_batch) {
    warnings.push_back(fmt::format("{} packs into {}, so a batch of {} repeats some", training_.corpus().name(),
                                   counted(samples_, "sequence"), options_.global_batch));
  }
  if (validation_ && validation_->fingerprint() == training_.fingerprint())
    warnings.emplace_back("--validation has the same tokens as --data, so its loss does not show overfitting");
  return warnings;
}

std::int64_t Dataset::chosen(std::int64_t position) const {
  const std::int64_t index = position % samples_;
  const auto& seed = options_.shuffle_seed;
  return seed ? permuted(index, samples_, mix(mix(0, *seed), position / samples_)) : index;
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

}  // namespace caravan::data
