#include "data/dataset.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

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

std::vector<Corpus> alone(Corpus corpus) {
  std::vector<Corpus> all;
  all.push_back(std::move(corpus));
  return all;
}

void require_a_batch(const Samples& samples, const Dataset::Options& options) {
  const Corpus& corpus = samples.corpus();
  const std::int64_t needed = std::int64_t{options.seq} * options.global_batch + 1;
  if (samples.packed() || corpus.tokens() >= needed) return;
  throw InputError("{} is shorter than one batch: it has {} tokens, but --global-batch {} x --seq {} + 1 is {}",
                   corpus.name(), with_commas(corpus.tokens()), options.global_batch, options.seq, with_commas(needed));
}

void warn_of_split_chats(const Samples& samples, int seq, std::vector<std::string>& warnings) {
  if (samples.split_documents() == 0) return;
  warnings.push_back(fmt::format(
      "{} has {} longer than --seq {}. Each is split over sequences: no token is lost, but a later part "
      "does not see the earlier ones. With --seq {} all are whole",
      samples.corpus().name(), counted(samples.split_documents(), "conversation"), seq, samples.longest_split() - 1));
}

}  // namespace

Dataset::Dataset(Corpus training, std::optional<Corpus> validation, const Options& options)
    : Dataset(alone(std::move(training)), std::move(validation), options) {}

Dataset::Dataset(std::vector<Corpus> training, std::optional<Corpus> validation, const Options& options)
    : options_(options), blend_(options.weights.empty() ? std::vector{1.0} : options.weights) {
  if (validation) options_.validation_fraction = 0;
  for (Corpus& corpus : training) add(std::move(corpus), training.size() > 1);
  if (validation && validation_.emplace(std::move(*validation), options.seq, options.separate).count() == 0)
    throw InputError("--validation {} is too short: it needs two tokens", validation_->corpus().name());
}

void Dataset::add(Corpus corpus, bool is_blended) {
  Part& part = parts_.emplace_back(Part{{std::move(corpus), options_.seq, options_.separate}});
  const Samples& samples = part.samples;
  const std::string& name = samples.corpus().name();
  if (!is_blended && !options_.holds_out_all) require_a_batch(samples, options_);
  if (samples.count() == 0) throw InputError("{} is too short: it needs two tokens", name);
  if (is_blended)
    fingerprint_ += fmt::format("{}{} of ", parts_.size() > 1 ? "; " : "", blend_.weight(parts_.size() - 1));
  fingerprint_ += samples.fingerprint();
  part.trained = options_.holds_out_all ? 0 : samples.count();
  if (const auto taken = options_.consumed.find(samples.fingerprint()); taken != options_.consumed.end())
    part.earlier = ceil_div<std::int64_t>(taken->second, options_.seq);
  const double fraction = options_.validation_fraction;
  if (fraction == 0) return;
  const auto held = std::max<std::int64_t>(1, std::llround(fraction * static_cast<double>(part.trained)));
  part.trained -= held;
  fingerprint_ += fmt::format(", {} held out", counted(held, "sample"));
  if (part.trained >= (samples.packed() || is_blended ? 1 : options_.global_batch)) return;
  throw InputError("--validation {} holds out {} of the {} in {}, which leaves less than one batch of {}", fraction,
                   held, counted(samples.count(), "sample"), name, options_.global_batch);
}

std::int64_t Dataset::samples() const {
  return std::transform_reduce(parts_.begin(), parts_.end(), std::int64_t{0}, std::plus(), std::mem_fn(&Part::trained));
}

bool Dataset::separate() const {
  return std::ranges::any_of(parts_, [](const Part& part) { return part.samples.separate(); });
}

std::vector<std::string> Dataset::warnings() const {
  std::vector<std::string> warnings;
  for (const Part& part : parts_) warn_of_split_chats(part.samples, options_.seq, warnings);
  if (validation_) warn_of_split_chats(*validation_, options_.seq, warnings);
  if (options_.holds_out_all) return warnings;
  for (const auto& [samples, trained, earlier] : parts_) {
    const std::string& name = samples.corpus().name();
    if (has_windows_line_ends(samples.corpus()))
      warnings.push_back(fmt::format("{} is read as bytes, so the CR of each CRLF line end is learnt too", name));
    if (parts_.size() == 1 && trained < options_.global_batch) {
      warnings.push_back(fmt::format("{} packs into {}, so a batch of {} repeats some", name,
                                     counted(trained, "sequence"), options_.global_batch));
    }
    if (validation_ && validation_->fingerprint() == samples.fingerprint())
      warnings.emplace_back("--validation has the same tokens as --data, so its loss does not show overfitting");
  }
  return warnings;
}

Dataset::Choice Dataset::chosen(std::int64_t position) const {
  const auto [source, before] = blend_.at(position);
  const Part& part = parts_[source];
  const std::int64_t place = part.earlier + before;
  const std::int64_t index = place % part.trained;
  const auto& seed = options_.shuffle_seed;
  return {&part.samples, seed ? permuted(index, part.trained, mix(mix(0, *seed), place / part.trained)) : index};
}

Dataset::Choice Dataset::held_out(std::int64_t index) const {
  if (validation_) return {&*validation_, index};
  auto part = parts_.begin();
  for (; part->trained + index >= part->samples.count(); ++part) index -= part->samples.count() - part->trained;
  return {&part->samples, part->trained + index};
}

Sample Dataset::read(Choice choice) const {
  Sample sample = choice.first->read(choice.second);
  // Beside samples whose documents are kept apart, it counts as one.
  if (sample.positions.empty() && parts_.size() > 1 && separate()) {
    sample.positions.resize(options_.seq);
    std::iota(sample.positions.begin(), sample.positions.end(), 0);
  }
  return sample;
}

Sample Dataset::sample(std::int64_t position) const { return read(chosen(position)); }

std::int64_t Dataset::counted_targets(std::int64_t position) const {
  const auto [samples, index] = chosen(position);
  return samples->counted_targets(index);
}

std::vector<Dataset::Use> Dataset::use_before(std::int64_t position) const {
  std::vector<Use> uses;
  for (std::size_t i = 0; const std::int64_t taken : blend_.counts_before(position)) {
    const Part& part = parts_[i++];
    const auto epochs = [&](std::int64_t count) {
      return static_cast<double>(count) / static_cast<double>(part.trained);
    };
    uses.push_back({part.samples.corpus().name(), taken, epochs(part.earlier), epochs(part.earlier + taken)});
  }
  return uses;
}

Consumed Dataset::consumed_before(std::int64_t position) const {
  Consumed consumed = options_.consumed;
  for (std::size_t i = 0; const std::int64_t taken : blend_.counts_before(position)) {
    const Part& part = parts_[i++];
    consumed[part.samples.fingerprint()] = (part.earlier + taken) * options_.seq;
  }
  return consumed;
}

std::int64_t Dataset::validation_samples() const {
  if (validation_) return validation_->count();
  std::int64_t count = 0;
  for (const Part& part : parts_) count += part.samples.count() - part.trained;
  return count;
}

Sample Dataset::validation_sample(std::int64_t index) const { return read(held_out(index)); }

std::int64_t Dataset::counted_validation_targets(std::int64_t index) const {
  const auto [samples, place] = held_out(index);
  return samples->counted_targets(place);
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
