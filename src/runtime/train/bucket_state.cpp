#include "runtime/train/bucket_state.h"

namespace caravan::train {
namespace {

at::Tensor part(const at::Tensor& flat, comm::Shard range) {
  return flat.narrow(0, static_cast<std::int64_t>(range.first), static_cast<std::int64_t>(range.count));
}

int stage_for(const Replicated& replicated, int zero) {
  if (replicated.holders->group().size() == 1) return 0;
  // Tied weights serve both ends of the model, which may be on two stages, so they stay whole.
  if (replicated.bucket.sharing == nn::Sharing::Tied) zero = std::min(zero, 1);
  return replicated.bucket.gradients.defined() || zero == 3 ? zero : 0;
}

}  // namespace

BucketState::BucketState(Replicated replicated, int zero)
    : Replicated(std::move(replicated)), zero_(stage_for(*this, zero)) {
  const at::Tensor& values = bucket.values;
  const at::ScalarType type = trained() ? at::kFloat : values.scalar_type();
  const auto zeros = [&] { return values.new_zeros({static_cast<std::int64_t>(owned().count)}, type); };
  if (!shards_weights()) nn::occupy(values);
  master_ = shards_weights() || type != values.scalar_type() ? zeros() : part(values, owned());
  if (!trained()) return;
  if (!shards_gradients()) nn::occupy(bucket.gradients);
  sums_ = shards_gradients() ? zeros() : part(bucket.gradients, owned());
  mean_ = zeros();
  variance_ = zeros();
}

std::function<void()> BucketState::reduction() {
  if (holders->group().size() == 1) return before_reducing;
  return [this] {
    if (before_reducing) before_reducing();
    zero_ >= 1 ? holders->reduce_scatter(bucket.gradients) : holders->all_reduce(bucket.gradients);
    if (shards_gradients()) sums_.add_(part(bucket.gradients, owned()));
  };
}

at::Tensor BucketState::working_copy() const {
  return shards_weights() || master_.is_alias_of(bucket.values) ? at::Tensor() : part(bucket.values, owned());
}

void BucketState::copy_masters() const {
  nn::occupy(bucket.values);
  if (!master_.is_alias_of(bucket.values)) part(bucket.values, owned()).copy_(master_);
}

std::function<void()> BucketState::publication() {
  if (zero_ == 0) return after_updating;
  return [this] {
    holders->all_gather(bucket.values);
    if (after_updating) after_updating();
  };
}

at::Tensor BucketState::summed(comm::Shard range) const {
  return part(sums_, {range.first - owned().first, range.count});
}

void BucketState::clear_others_gradients() const {
  if (shards_gradients()) return;
  const auto [first, count] = owned();
  part(bucket.gradients, {0, first}).zero_();
  part(bucket.gradients, {first + count, size() - first - count}).zero_();
}

void BucketState::rewrite(const std::function<void(const at::Tensor&)>& change) const {
  for (const at::Tensor& kept : {master_, mean_, variance_}) {
    if (!kept.defined()) continue;
    if (zero_ == 0) {
      change(kept.slice(0, bucket.padding));
      continue;
    }
    const at::Tensor whole = kept.new_empty(bucket.values.sizes());
    part(whole, owned()).copy_(kept);
    holders->all_gather(whole);
    change(whole.slice(0, bucket.padding));
    kept.copy_(part(whole, owned()));
  }
}

}  // namespace caravan::train
