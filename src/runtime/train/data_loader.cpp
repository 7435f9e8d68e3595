#include "runtime/train/data_loader.h"

#include <ATen/ops/empty.h>

#include <algorithm>

#include "base/math.h"
#include "runtime/kernels/transfer.h"

namespace caravan::train {

namespace {

/// The sample as an MTP layer sees it, `depth` tokens further on. A token has no loss once that leaves its document.
data::Sample further_on(const data::Sample& sample, std::int64_t depth) {
  data::Sample later{sample.tokens, std::vector(sample.targets.size(), data::Sample::kNoLoss)};
  for (std::int64_t t = 0; t + depth < std::ssize(sample.tokens); ++t) {
    later.tokens[t] = sample.tokens[t + depth];
    if (sample.positions.empty() || sample.positions[t + depth] >= depth) later.targets[t] = sample.targets[t + depth];
  }
  return later;
}

}  // namespace

DataLoader::Batches DataLoader::assemble(std::int64_t first, std::int64_t counted_targets,
                                         const std::function<data::Sample(std::int64_t)>& sample_at) const {
  const std::int64_t size = share_.micro_batch;
  const std::int64_t stretch = share_.sequence.count(share_.seq);
  Batches batches;
  for (std::int64_t place = size * share_.position; place < share_.global_batch; place += size * share_.ranks) {
    const at::Tensor tokens = at::empty({1 + share_.mtp_layers, size * stretch}, at::kLong);
    const at::Tensor targets = tokens.new_empty(tokens.sizes());
    std::vector<std::int32_t> positions;
    for (std::int64_t i = 0; i < size; ++i) {
      const data::Sample sample = sample_at(first + place + i);
      for (std::int64_t depth = 0; depth <= share_.mtp_layers; ++depth) {
        const auto put = [&](const std::vector<std::int32_t>& values, const at::Tensor& all) {
          std::copy_n(values.begin() + share_.sequence.first(share_.seq), stretch,
                      all.data_ptr<std::int64_t>() + (depth * size + i) * stretch);
        };
        const data::Sample later = further_on(sample, depth);
        put(later.tokens, tokens);
        put(later.targets, targets);
      }
      positions.insert(positions.end(), sample.positions.begin(), sample.positions.end());
    }
    batches.push_back({.tokens_T = tokens[0],
                       .targets_T = targets[0],
                       .first_sample = first + place,
                       .token_weight = counted_targets > 0 ? 1 / static_cast<double>(counted_targets) : 0,
                       .documents = positions.empty() ? kernels::Documents() : kernels::Documents::of(positions),
                       .later_tokens_LT = share_.mtp_layers > 0 ? tokens.slice(0, 1) : at::Tensor(),
                       .later_targets_LT = share_.mtp_layers > 0 ? targets.slice(0, 1) : at::Tensor()});
  }
  return batches;
}

DataLoader::Batches DataLoader::on_device(Batches batches) const {
  for (nn::MicroBatch& batch : batches) {
    for (at::Tensor* tensor : {&batch.tokens_T, &batch.targets_T, &batch.later_tokens_LT, &batch.later_targets_LT}) {
      if (tensor->defined()) *tensor = kernels::upload(*tensor, device_);
    }
    batch.documents = batch.documents.on(device_);
  }
  return batches;
}

DataLoader::Batches DataLoader::read(int step) const {
  const std::int64_t first = std::int64_t{step - 1} * share_.global_batch;
  std::int64_t counted = 0;
  for (int i = 0; i < share_.global_batch; ++i) counted += data_.counted_targets(first + i);
  return assemble(first, counted, [&](std::int64_t position) { return data_.sample(position); });
}

std::vector<nn::MicroBatch> DataLoader::take(int step) {
  if (step != next_step_) ahead_.clear();
  while (std::ssize(ahead_) <= data_.read_ahead()) {
    const int later = step + static_cast<int>(ahead_.size());
    const auto task = std::make_shared<std::packaged_task<Batches()>>([this, later] { return read(later); });
    ahead_.push_back(task->get_future());
    reader_.submit([task] { (*task)(); });
  }
  std::future<Batches> batches = std::move(ahead_.front());
  ahead_.pop_front();
  next_step_ = step + 1;
  return on_device(batches.get());
}

int DataLoader::validation_batches() const {
  return static_cast<int>(ceil_div<std::int64_t>(data_.validation_samples(), share_.global_batch));
}

std::vector<nn::MicroBatch> DataLoader::validation_batch(int index) const {
  const std::int64_t samples = data_.validation_samples();
  const std::int64_t first = std::int64_t{index} * share_.global_batch;
  std::int64_t counted = 0;
  for (std::int64_t i = first; i < std::min(samples, first + share_.global_batch); ++i)
    counted += data_.counted_validation_targets(i);
  Batches batches = assemble(first, counted, [&](std::int64_t i) {
    data::Sample sample = data_.validation_sample(i % samples);
    if (i >= samples) std::ranges::fill(sample.targets, data::Sample::kNoLoss);
    return sample;
  });
  for (nn::MicroBatch& batch : batches) batch.training = false;
  return on_device(std::move(batches));
}

}  // namespace caravan::train
