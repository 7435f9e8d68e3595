#include "data/corpus.h"

#include <sys/resource.h>

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"

namespace caravan::data {
namespace {

constexpr std::int64_t kBlock = 1 << 17;
/// Data of up to this many blocks is read whole before a run.
constexpr std::int64_t kBlocks = 512;

/// Shards stay open, and the usual soft limit is only 1,024 files.
void allow_open_files() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

template <typename T>
std::string checksum_of(const std::vector<T>& values) {
  return checksum({static_cast<const char*>(static_cast<const void*>(values.data())), values.size() * sizeof(T)});
}

}  // namespace

Corpus::Shard::Shard(const ShardFiles& files) : file(files.tokens), continues(files.continues), tokens(file.size()) {
  if (!files.index.empty()) tokens = index.emplace(files.index, file).tokens();
  if (!files.mask.empty() && mask.emplace(files.mask).size() != tokens)
    throw InputError("{} has {} bytes, but needs one for each of {} tokens", files.mask, mask->size(), tokens);
  if (files.expected_tokens.value_or(tokens) != tokens)
    throw InputError("{} has {} tokens, but {} counts {}", files.tokens, tokens, Manifest::kName,
                     *files.expected_tokens);
}

void Corpus::Shard::read(std::int64_t first, std::span<std::int32_t> ids, std::int64_t vocabulary) const {
  const auto fill = [&](const auto& id_at) {
    for (std::int64_t i = 0; i < std::ssize(ids); ++i) {
      const auto id = std::int64_t{id_at(i)};
      if (id < 0 || id >= vocabulary) {
        throw InputError("{} has the {} {} at {} {}, but the model's vocab_size is {}", file.path(),
                         index ? "token id" : "byte", id, index ? "token" : "offset", first + i, vocabulary);
      }
      ids[i] = static_cast<std::int32_t>(id);
    }
  };
  if (index) {
    with_type(index->type(), [&]<typename Id>(Id /*type*/) {
      constexpr std::int64_t kWidth = sizeof(Id);
      const MappedFile::Window window(file, first * kWidth, std::ssize(ids) * kWidth);
      fill([&](std::int64_t i) { return window.at<Id>(i); });
    });
    return;
  }
  // A text may be open in an editor, and cut short at any moment; unlike a mapping, a copy survives that.
  std::vector<std::uint8_t> bytes(ids.size());
  file.read(first, std::as_writable_bytes(std::span(bytes)));
  fill([&](std::int64_t i) { return bytes[i]; });
}

Corpus::Corpus(std::string name, const std::vector<ShardFiles>& shards, std::int64_t vocabulary)
    : name_(std::move(name)), vocabulary_(vocabulary) {
  if (shards.size() > 100) allow_open_files();
  for (const ShardFiles& files : shards) {
    auto shard = std::make_unique<Shard>(files);
    if (shard->tokens == 0) continue;
    masked_ = masked_ || shard->mask.has_value();
    firsts_.push_back(tokens() + shard->tokens);
    shards_.push_back(std::move(shard));
  }
  if (tokens() > kBlocks * kBlock) return;
  for (const auto& shard : shards_) {
    shard->file.remember_contents();
    if (shard->index) shard->index->remember_contents();
    if (shard->mask) shard->mask->remember_contents();
  }
}

std::int64_t Corpus::documents() const {
  std::int64_t count = 0;
  for (const auto& shard : shards_)
    count += (shard->index ? shard->index->documents() : 1) - (shard->continues ? 1 : 0);
  return count;
}

std::int64_t Corpus::count_tokens_with_loss() const {
  std::int64_t count = tokens();
  std::vector<std::uint8_t> mask;
  for (std::int64_t first = 0; masked_ && first < tokens(); first += kBlock) {
    mask.resize(std::min(kBlock, tokens() - first));
    read_mask(first, mask);
    count -= std::ranges::count(mask, 0);
  }
  return count;
}

std::size_t Corpus::shard_of(std::int64_t token) const {
  return std::ranges::upper_bound(firsts_, token) - firsts_.begin() - 1;
}

template <typename T, typename Read>
void Corpus::read_across(std::int64_t first, std::span<T> values, Read read) const {
  for (std::size_t shard = shard_of(first); !values.empty(); ++shard) {
    const std::int64_t count = std::min(std::ssize(values), firsts_.at(shard + 1) - first);
    read(*shards_[shard], first - firsts_[shard], values.first(count));
    values = values.subspan(count);
    first += count;
  }
}

void Corpus::read(std::int64_t first, std::span<std::int32_t> ids) const {
  read_across(first, ids, [&](const Shard& shard, std::int64_t at, auto part) { shard.read(at, part, vocabulary_); });
}

void Corpus::read_mask(std::int64_t first, std::span<std::uint8_t> mask) const {
  std::ranges::fill(mask, 1);
  read_across(first, mask, [](const Shard& shard, std::int64_t at, auto part) {
    if (shard.mask) shard.mask->read(at, std::as_writable_bytes(part));
  });
}

std::vector<std::int64_t> Corpus::ends_after(std::int64_t token) const {
  for (std::size_t at = shard_of(token); at < shards_.size(); ++at) {
    const Shard& shard = *shards_[at];
    if (firsts_[at] > token && !shard.continues) return {firsts_[at]};
    if (!shard.index) continue;
    std::vector<std::int64_t> ends = shard.index->starts_after(std::max<std::int64_t>(0, token - firsts_[at]));
    for (std::int64_t& end : ends) end += firsts_[at];
    if (!ends.empty()) return ends;
  }
  return {tokens()};
}

std::int64_t Corpus::Cursor::end_of_document(std::int64_t token) {
  while (next_ < ends_.size() && ends_[next_] <= token) ++next_;
  if (next_ == ends_.size()) {
    ends_ = corpus_.ends_after(token);
    next_ = 0;
  }
  return ends_[next_];
}

std::string Corpus::fingerprint(bool with_documents) const {
  const std::int64_t stride = std::max(kBlock, tokens() / kBlocks);
  std::string sums;
  std::vector<std::int32_t> ids;
  for (std::int64_t first = 0; first < tokens();) {
    ids.resize(std::min(kBlock, tokens() - first));
    const std::int64_t end = first + std::ssize(ids);
    read(first, ids);
    sums += checksum_of(ids);
    if (masked_) {
      std::vector<std::uint8_t> mask(ids.size());
      read_mask(first, mask);
      sums += checksum_of(mask);
    }
    if (with_documents) {
      Cursor cursor(*this, first);
      std::vector<std::int64_t> ends{first};
      while (ends.back() < end) ends.push_back(cursor.end_of_document(ends.back()));
      sums += checksum_of(ends);
    }
    first = std::max(end, std::min(first + stride, tokens() - kBlock));
  }
  return fmt::format("{}:{}", tokens(), checksum(sums));
}

}  // namespace caravan::data
