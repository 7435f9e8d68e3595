#include "runtime/train/optimizer.h"

#include <ATen/ops/zeros.h>

#include <algorithm>

#include "runtime/kernels/adamw.h"
#include "runtime/train/muon.h"

namespace caravan::train {
namespace {

using schedule::Phase;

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
  if (!bucket.takes_muon) variance_ = zeros();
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

at::Tensor BucketState::gathered(const at::Tensor& owned_part) const {
  if (zero_ == 0) return owned_part;
  at::Tensor whole = owned_part.new_empty(bucket.values.sizes());
  part(whole, owned()).copy_(owned_part);
  holders->all_gather(whole);
  return whole;
}

void BucketState::rewrite(const std::function<void(const at::Tensor&)>& change) const {
  for (const at::Tensor& kept : {master_, mean_, variance_}) {
    if (!kept.defined()) continue;
    const at::Tensor whole = gathered(kept);
    change(whole.slice(0, bucket.padding));
    if (zero_ > 0) kept.copy_(part(whole, owned()));
  }
}

Optimizer::Optimizer(Backend& backend, std::vector<Replicated> buckets, Options options, const Recipe& recipe,
                     PhaseClock& clock)
    : world_(backend.process_group(comm::Group::world(backend.transport()).members(), kPassCommunicator)),
      device_(backend.device()),
      options_(options),
      recipe_(recipe),
      clock_(clock),
      stream_(backend.stream()) {
  // Tied weights come first, because two stages must meet to gather them, and the next step starts with them.
  std::stable_partition(buckets.begin(), buckets.end(),
                        [](const Replicated& each) { return each.bucket.sharing == nn::Sharing::Tied; });
  for (Replicated& replicated : buckets) states_.emplace_back(std::move(replicated), options.zero);
}

void Optimizer::communicate(Stream::JobId& job_id, std::function<void()> job) {
  if (!job) return;
  const auto scope = clock_.enter(Phase::GradientSync);
  if (options_.overlap) {
    job_id = stream_->submit(std::move(job));
  } else {
    job();
  }
}

void Optimizer::await(Stream::JobId& job_id) {
  if (job_id == 0) return;
  const auto scope = clock_.enter(Phase::GradientSync);
  stream_->wait(std::exchange(job_id, 0));
}

void Optimizer::gather(int unit) {
  for (State& state : states_) {
    if (state.bucket.unit != unit || !nn::is_vacant(state.bucket.values)) continue;
    state.copy_masters();
    communicate(state.weights_job, state.publication());
  }
}

void Optimizer::enter(int unit, bool backward) {
  gather(unit);
  if (options_.overlap) gather(backward ? unit - 1 : unit + 1);
  for (State& state : states_) {
    const bool own = state.bucket.unit == unit;
    if (own || state.bucket.sharing == nn::Sharing::Tied) await(state.weights_job);
    if (!own) continue;
    ++state.readers;
    if (!backward || !state.shards_gradients()) continue;
    ++state.writers;
    end_reduction(state);
    nn::occupy(state.bucket.gradients);
  }
}

void Optimizer::leave(int unit, bool backward) {
  for (State& state : states_) {
    if (state.bucket.unit != unit) continue;
    --state.readers;
    if (backward && state.shards_gradients()) --state.writers;
  }
  if (options_.shards_each_pass) release(unit);
}

void Optimizer::release(int unit) {
  bool first = true;
  for (State& state : states_) {
    if (state.bucket.unit != unit) continue;
    if (state.shards_weights() && state.readers == 0) {
      await(state.weights_job);
      nn::vacate(state.bucket.values);
    }
    if (!state.shards_gradients() || state.writers > 0 || state.reducing || nn::is_vacant(state.bucket.gradients))
      continue;
    // One unit's gradients travel while the next one's are computed, and no more than that.
    for (State& earlier : states_) {
      if (first && earlier.shards_gradients()) end_reduction(earlier);
    }
    first = false;
    reduce(state);
  }
}

void Optimizer::reduce(State& state) {
  if (!state.trained() || nn::is_vacant(state.bucket.gradients) || std::exchange(state.reducing, true)) return;
  communicate(state.gradients_job, state.reduction());
}

void Optimizer::end_reduction(State& state) {
  await(state.gradients_job);
  if (std::exchange(state.reducing, false) && state.shards_gradients()) nn::vacate(state.bucket.gradients);
}

void Optimizer::unit_done(int unit) {
  release(unit);
  if (!options_.overlap) return;
  for (State& state : states_) {
    if (state.bucket.unit == unit && state.bucket.sharing != nn::Sharing::Tied) reduce(state);
  }
}

at::Tensor Optimizer::gradient_norm() {
  // Each gradient is complete in exactly one rank's shard. So the squares of those shards add up to the global norm,
  // with no stage, slice, expert or tied weight left out or counted twice.
  for (auto state = states_.rbegin(); state != states_.rend(); ++state) reduce(*state);
  const comm::Group& world = world_->group();
  const at::Tensor squares = at::zeros({world.size()}, at::TensorOptions(device_).dtype(at::kDouble));
  bool pipelined = true;
  for (auto state = states_.rbegin(); state != states_.rend(); ++state) {
    if (!state->trained()) continue;
    end_reduction(*state);
    const auto local = clock_.enter(Phase::Optimizer);
    squares[world.index()].add_(kernels::sum_of_squares(recipe_.path, state->summed(state->shard())));
    if (state->bucket.sharing == nn::Sharing::Whole && state->holders->group().size() == world.size())
      pipelined = false;
  }
  // Stages that finish early wait here for the first one.
  const auto scope = clock_.enter(pipelined ? Phase::PipelineWait : Phase::GradientSync);
  world_->all_gather(squares);
  return squares.sum().sqrt_();
}

void Optimizer::update(const State& state, int step, const at::Tensor& gradient_scale) const {
  if (state.bucket.takes_muon) return muon_update(state, recipe_, step, gradient_scale);
  const auto first = static_cast<std::int64_t>(state.owned().first);
  // Long before that many, the moments' bias is gone.
  const auto updates = static_cast<int>(std::min<std::int64_t>(recipe_.earlier_updates + step, 1 << 30));
  const at::Tensor gradients = state.summed(state.owned());
  const auto apply = [&](std::int64_t from, std::int64_t to, double weight_decay) {
    if (from == to) return;
    const auto part = [&](const at::Tensor& flat) { return flat.defined() ? flat.slice(0, from, to) : flat; };
    kernels::adamw(recipe_.path,
                   {updates, recipe_.rate_at(step), weight_decay, recipe_.beta1, recipe_.beta2, recipe_.epsilon},
                   gradient_scale,
                   {part(state.master()), part(gradients), part(state.mean()), part(state.variance()),
                    part(state.working_copy())});
  };
  const std::int64_t decay_end = std::clamp<std::int64_t>(state.bucket.decay_end - first, 0, gradients.numel());
  apply(0, decay_end, recipe_.weight_decay);
  apply(decay_end, gradients.numel(), 0);
}

void Optimizer::step(int step, const at::Tensor& norm) {
  // The small constant is that of PyTorch's clip_grad_norm_.
  const at::Tensor clipped =
      recipe_.clip > 0 ? norm.add(1e-6).reciprocal_().mul_(recipe_.clip).clamp_max_(1) : norm.new_ones({});
  const at::Tensor scale = clipped.add_(norm.mul(0)).to(at::kFloat);  // not a number, unless the norm is finite
  // Muon's own collectives may not run beside those that bring new weights.
  const bool publishes_last = recipe_.uses_muon();
  if (publishes_last) await_all_weights();
  for (State& state : states_) {
    if (!state.trained()) continue;
    const auto local = clock_.enter(Phase::Optimizer);
    state.clear_others_gradients();
    await(state.weights_job);
    update(state, step, scale);
    if (!publishes_last) publish(state);
  }
  for (State& state : states_) {
    if (publishes_last && state.trained()) publish(state);
  }
}

void Optimizer::publish(State& state) {
  if (state.shards_weights()) return nn::vacate(state.bucket.values);
  communicate(state.weights_job, state.publication());
}

void Optimizer::publish(const at::Tensor& values) {
  for (State& state : states_) {
    if (values.defined() && !state.bucket.values.is_alias_of(values)) continue;
    if (!state.shards_weights()) state.copy_masters();
    publish(state);
  }
  await_all_weights();
}

void Optimizer::await_all_weights() { stream_->wait_for_all(); }

const BucketState& Optimizer::state_with(const at::Tensor& values) const {
  return *std::ranges::find_if(states_, [&](const State& each) { return each.bucket.values.is_alias_of(values); });
}

}  // namespace caravan::train
