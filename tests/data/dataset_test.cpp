#include "data/dataset.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>
#include <set>

#include "data/source.h"
#include "support.h"

namespace caravan::data {
namespace {

namespace fs = std::filesystem;

TEST(Permuted, VisitsEveryIndexOnceInAnOrderThatFollowsTheSeed) {
  for (const std::int64_t count : {1, 2, 3, 16, 17, 1000}) {
    std::set<std::int64_t> seen;
    for (std::int64_t i = 0; i < count; ++i) seen.insert(permuted(i, count, 7));
    EXPECT_EQ(std::ssize(seen), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }
  int same = 0;
  for (int i = 0; i < 1000; ++i) same += permuted(i, 1000, 1) == permuted(i, 1000, 2) ? 1 : 0;
  EXPECT_LT(same, 10);
}

TEST(Bytes, WindowsLineEndsAreNamed) {
  const auto warnings_for = [](std::string_view text) {
    const std::string path = fmt::format("{}text-{}", testing::TempDir(), getpid());
    std::ofstream(path) << text;
    const Dataset data({path, {{path}}, 256}, std::nullopt, {.seq = 1, .global_batch = 1});
    fs::remove(path);
    return data.warnings();
  };
  EXPECT_THAT(warnings_for("one\r\ntwo\r\n"), testing::ElementsAre(testing::HasSubstr("CRLF")));
  EXPECT_THAT(warnings_for("one\ntwo\n"), testing::IsEmpty());
}

/// Each token's id is its place in the corpus, so a sample shows where it came from.
class Shards : public testing::Test {
 protected:
  Shards() { fs::create_directories(folder_); }
  ~Shards() override { fs::remove_all(folder_); }

  static bool learnt(std::int32_t id) { return id % 3 != 0; }

  /// Documents are given as the lengths of their sequences.
  void add_shard(const std::vector<std::vector<std::int32_t>>& documents, bool masked) {
    const std::string prefix = folder_ / std::to_string(files_.size());
    std::vector<std::int32_t> lengths;
    std::vector<std::int64_t> offsets;
    std::vector<std::int64_t> bounds{0};
    std::vector<std::int32_t> ids;
    std::vector<char> mask;
    for (const auto& document : documents) {
      const auto first = static_cast<std::int32_t>(start_of_.size());
      for (const std::int32_t length : document) {
        lengths.push_back(length);
        offsets.push_back(4 * std::ssize(ids));
        for (int i = 0; i < length; ++i) {
          ids.push_back(static_cast<std::int32_t>(start_of_.size()));
          mask.push_back(learnt(ids.back()) ? 1 : 0);
          start_of_.push_back(first);
        }
      }
      bounds.push_back(std::ssize(lengths));
    }
    const auto append = [&](const char* ending, const auto& values) {
      std::ofstream(prefix + ending, std::ios::app | std::ios::binary)
          .write(static_cast<const char*>(static_cast<const void*>(values.data())), values.size() * sizeof values[0]);
    };
    append(".idx", std::string_view("MMIDIDX\0\0\1\0\0\0\0\0\0\0\4", 18));
    append(".idx", std::vector<std::int64_t>{std::ssize(lengths), std::ssize(bounds)});
    append(".idx", lengths);
    append(".idx", offsets);
    append(".idx", bounds);
    append(".bin", ids);
    if (masked) append(".mask", mask);
    files_.push_back(find_source(prefix).shards.at(0));
  }

  void add_random_shards(int shards, int documents, bool masked) {
    std::mt19937 random(1);
    for (int shard = 0; shard < shards; ++shard) {
      std::vector<std::vector<std::int32_t>> all(documents);
      for (auto& document : all) {
        document.resize(random() % 4);
        for (std::int32_t& length : document) length = static_cast<std::int32_t>(random() % 8);
      }
      add_shard(all, masked);
    }
  }

  Dataset open(const Dataset::Options& options) const { return {{"shards", files_, 1 << 30}, std::nullopt, options}; }
  std::int32_t tokens() const { return static_cast<std::int32_t>(start_of_.size()); }

  /// First and last ids of each packed sample, by the rule itself.
  std::vector<std::pair<int, int>> packed(int seq) const {
    std::vector<std::pair<int, int>> samples;
    for (int first = 0; first < tokens();) {
      const int beyond = first + seq + 1;
      const bool split = beyond < tokens() && start_of_[beyond] <= first;
      const int end = beyond >= tokens() ? tokens() : split ? beyond : start_of_[beyond];
      samples.emplace_back(first, end - 1);
      first = split ? end - 1 : end;
    }
    return samples;
  }

  void expect_sample(const Dataset& data, int index, std::pair<int, int> ids, bool masked) const {
    const Sample sample = data.sample(index);
    const auto [first, last] = ids;
    int counted = 0;
    for (int i = 0; i < std::ssize(sample.tokens); ++i) {
      const int id = first + i;
      const bool has_loss = id < last && start_of_[id + 1] == start_of_[id] && (!masked || learnt(id + 1));
      counted += has_loss ? 1 : 0;
      ASSERT_EQ(sample.targets[i], has_loss ? id + 1 : Sample::kNoLoss) << index;
      ASSERT_TRUE(sample.positions[i] == 0 || sample.positions[i] == sample.positions.at(i - 1) + 1);
      if (id > last) continue;
      ASSERT_EQ(sample.tokens[i], id);
      ASSERT_EQ(sample.positions[i], id - std::max(first, start_of_[id]));
    }
    ASSERT_EQ(data.counted_targets(index), counted);
  }

 private:
  fs::path folder_ = testing::TempDir() + "caravan-shards-" + std::to_string(getpid());
  std::vector<ShardFiles> files_;
  std::vector<std::int32_t> start_of_;
};

TEST_F(Shards, ConversationsArePackedWholeUnlessLongerThanASequence) {
  add_random_shards(3, 100, true);
  for (const int seq : {1, 5, 12, 64, 5000}) {
    const Dataset data = open({.seq = seq, .global_batch = 1});
    const auto expected = packed(seq);
    ASSERT_EQ(data.samples(), std::ssize(expected));
    for (int i = 0; i < data.samples(); ++i) expect_sample(data, i, expected[i], true);
    EXPECT_EQ(data.warnings().empty(), seq >= 64);
  }
}

TEST_F(Shards, PackingFindsSamplesBetweenItsLandmarks) {
  add_random_shards(2, 60'000, true);
  const Dataset data = open({.seq = 4, .global_batch = 1});
  const auto expected = packed(4);
  ASSERT_GT(expected.size(), 1U << 17U);
  ASSERT_EQ(data.samples(), std::ssize(expected));
  for (int i = 0; i < data.samples(); i += 101) expect_sample(data, i, expected[i], true);
}

TEST_F(Shards, OtherDocumentsAreKeptApartOnRequest) {
  add_random_shards(3, 100, false);
  const Dataset joined = open({.seq = 8, .global_batch = 1});
  const Dataset apart = open({.seq = 8, .global_batch = 1, .separate = true});
  EXPECT_NE(joined.fingerprint(), apart.fingerprint());
  ASSERT_EQ(apart.samples(), (tokens() - 1) / 8);
  for (int i = 0; i < apart.samples(); ++i) {
    expect_sample(apart, i, {8 * i, 8 * i + 8}, false);
    std::vector<std::int32_t> targets(8);
    std::iota(targets.begin(), targets.end(), 8 * i + 1);
    EXPECT_EQ(joined.sample(i).targets, targets);
    EXPECT_TRUE(joined.sample(i).positions.empty());
  }
}

TEST_F(Shards, EachEpochTakesEverySampleButThoseThatValidate) {
  add_shard({{401}}, false);
  const Dataset data = open({.seq = 4, .global_batch = 2, .shuffle_seed = 3, .validation_fraction = 0.07});
  ASSERT_EQ(data.samples(), 93);
  ASSERT_EQ(data.validation_samples(), 7);
  for (int epoch = 0; epoch < 3; ++epoch) {
    std::set<std::int32_t> seen;
    for (int i = 0; i < 93; ++i) seen.insert(data.sample(93 * epoch + i).tokens[0]);
    for (int i = 0; i < 7; ++i) seen.insert(data.validation_sample(i).tokens[0]);
    EXPECT_EQ(seen.size(), 100);
  }
  const Dataset whole = open({.seq = 4, .global_batch = 2});
  EXPECT_FALSE(whole.has_validation());
  EXPECT_NE(data.fingerprint(), whole.fingerprint());
  EXPECT_REFUSED(open({.seq = 4, .global_batch = 2, .validation_fraction = 0.99}), "less than one batch");
}

}  // namespace
}  // namespace caravan::data
