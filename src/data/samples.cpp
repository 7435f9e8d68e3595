#include "data/samples.h"

#include <algorithm>

namespace caravan::data {

Samples::Samples(Corpus corpus, int seq, std::optional<bool> separate)
    : corpus_(std::move(corpus)),
      seq_(seq),
      separate_(separate.value_or(corpus_.masked())),
      fingerprint_(corpus_.fingerprint(separate_) + (separate_ ? ", documents apart" : "")) {
  if (packed()) {
    pack_all();
  } else if (corpus_.tokens() > 1) {
    count_ = std::max<std::int64_t>(1, (corpus_.tokens() - 1) / seq_);
  }
}

Samples::Stretch Samples::pack_from(std::int64_t first, Corpus::Cursor& cursor) const {
  const std::int64_t limit = first + seq_ + 1;
  std::int64_t end = cursor.end_of_document(first);
  if (end > limit) return {first, limit, limit - 1};
  while (end < corpus_.tokens() && cursor.end_of_document(end) <= limit) end = cursor.end_of_document(end);
  return {first, end, end};
}

void Samples::pack_all() {
  constexpr std::size_t kMaxLandmarks = 1U << 16U;
  Corpus::Cursor cursor(corpus_, 0);
  std::int64_t last_split = 0;
  for (std::int64_t first = 0; first < corpus_.tokens(); ++count_) {
    if (count_ % stride_ == 0 && landmarks_.size() == kMaxLandmarks) {
      for (std::size_t i = 0; i < kMaxLandmarks / 2; ++i) landmarks_[i] = landmarks_[2 * i];
      landmarks_.resize(kMaxLandmarks / 2);
      stride_ *= 2;
    }
    if (count_ % stride_ == 0) landmarks_.push_back(first);
    const Stretch stretch = pack_from(first, cursor);
    first = stretch.next;
    if (stretch.next == stretch.end || cursor.end_of_document(first) == last_split) continue;
    last_split = cursor.end_of_document(first);
    ++split_documents_;
    longest_split_ = std::max(longest_split_, last_split - stretch.first);
  }
}

Samples::Stretch Samples::stretch_of(std::int64_t index) const {
  if (!packed()) return {index * seq_, std::min(corpus_.tokens(), (index + 1) * seq_ + 1)};
  Stretch stretch{.next = landmarks_.at(index / stride_)};
  Corpus::Cursor cursor(corpus_, stretch.next);
  for (std::int64_t i = 0; i <= index % stride_; ++i) stretch = pack_from(stretch.next, cursor);
  return stretch;
}

Samples::Roles Samples::roles_in(Stretch stretch) const {
  Roles roles{std::vector<std::uint8_t>(stretch.end - stretch.first)};
  corpus_.read_mask(stretch.first, roles.is_target);
  roles.is_target.front() = 0;
  if (!separate_) return roles;
  Corpus::Cursor cursor(corpus_, stretch.first);
  for (std::int64_t first = stretch.first; first < stretch.end;) {
    const std::int64_t end = std::min(stretch.end, cursor.end_of_document(first));
    roles.is_target[first - stretch.first] = 0;
    for (std::int32_t place = 0; first < end; ++first) roles.positions.push_back(place++);
  }
  return roles;
}

std::int64_t Samples::counted_targets(std::int64_t index) const {
  const Stretch stretch = stretch_of(index);
  if (!separate_ && !corpus_.masked()) return stretch.end - stretch.first - 1;
  return std::ranges::count_if(roles_in(stretch).is_target, [](std::uint8_t is_target) { return is_target != 0; });
}

Sample Samples::read(std::int64_t index) const {
  const Stretch stretch = stretch_of(index);
  const std::int64_t length = stretch.end - stretch.first;
  Roles roles = roles_in(stretch);
  Sample sample{std::vector<std::int32_t>(length), std::vector(seq_, Sample::kNoLoss), std::move(roles.positions)};
  corpus_.read(stretch.first, sample.tokens);
  for (std::int64_t i = 1; i < length; ++i) {
    if (roles.is_target[i] != 0) sample.targets[i - 1] = sample.tokens[i];
  }
  // The padding repeats the sample, since a row of one token would all go to the same experts.
  for (std::vector<std::int32_t>* const row : {&sample.tokens, &sample.positions}) {
    if (row->empty()) continue;
    row->resize(seq_);
    for (std::int64_t i = length; i < seq_; ++i) (*row)[i] = (*row)[i - length];
  }
  return sample;
}

}  // namespace caravan::data
