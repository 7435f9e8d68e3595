#include "runtime/train/data_loader.h"

#include <unistd.h>

#include <filesystem>
#include <numeric>

#include "base/files.h"
#include "support.h"

namespace caravan::train {
namespace {

/// 20 samples of two tokens, of which the last five validate. A token's id is its place.
data::Dataset counting(int read_ahead) {
  const std::string path = testing::TempDir() + "caravan-loader-" + std::to_string(getpid());
  std::string text(41, '\0');
  std::iota(text.begin(), text.end(), '\0');
  write_text(path, text);
  data::Corpus corpus(path, {{path}}, 256);
  std::filesystem::remove(path);
  return {std::move(corpus),
          std::nullopt,
          {.seq = 2, .global_batch = 4, .validation_fraction = 0.25, .read_ahead = read_ahead}};
}

std::vector<std::int64_t> targets_of(const std::vector<nn::MicroBatch>& batches) {
  std::vector<std::int64_t> targets;
  for (const nn::MicroBatch& batch : batches)
    std::copy_n(batch.targets_T.data_ptr<std::int64_t>(), batch.targets_T.numel(), std::back_inserter(targets));
  return targets;
}

TEST(DataLoader, GivesTheStepThatIsAskedForWhateverItHasReadAhead) {
  for (const int read_ahead : {0, 3}) {
    const data::Dataset data = counting(read_ahead);
    DataLoader loader(data, {2, 4, 4}, at::kCPU);
    for (const int step : {1, 2, 3, 1, 7, 8})
      EXPECT_EQ(targets_of(loader.take(step)).front(), (step - 1) * 4 % 15 * 2 + 1);
  }
}

TEST(DataLoader, FillsTheLastValidationBatchWithTokensThatHaveNoLoss) {
  const data::Dataset data = counting(0);
  const DataLoader first(data, {2, 4, 1, 0, 2}, at::kCPU);
  const DataLoader second(data, {2, 4, 1, 1, 2}, at::kCPU);
  ASSERT_EQ(first.validation_batches(), 2);
  EXPECT_THAT(targets_of(second.validation_batch(0)), testing::ElementsAre(33, 34, 37, 38));
  EXPECT_THAT(targets_of(first.validation_batch(1)), testing::ElementsAre(39, 40, -1, -1));
  EXPECT_THAT(targets_of(second.validation_batch(1)), testing::ElementsAre(-1, -1, -1, -1));
  EXPECT_EQ(second.validation_batch(1).front().token_weight, 0.5);
  EXPECT_FALSE(first.validation_batch(0).front().training);
}

}  // namespace
}  // namespace caravan::train
