#include "train/optimizer.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/adamw.h"

namespace caravan::train {
namespace {

using schedule::Phase;

std::span<float> floats(const at::Tensor& flat) {
  return {flat.data_ptr<float>(), static_cast<std::size_t>(flat.numel())};
}

at::Tensor part(const at::Tensor& flat, std::size_t first, std::size_t end) {
  return flat.slice(0, static_cast<std::int64_t>(first), static_cast<std::int64_t>(end));
}

}  // namespace

Optimizer::Optimizer(std::vector<Replicated> buckets, comm::Group world, bool sharded, const Recipe& recipe,
                     PhaseClock& clock)
    : world_(std::move(world)), sharded_(sharded), recipe_(recipe), clock_(clock) {
  for (Replicated& replicated : buckets) {
    const at::Tensor values = replicated.bucket.values;
    const std::size_t size = values.numel();
    if (size == 0) continue;
    const comm::Shard owned = sharded ? replicated.copies.own_shard(size) : comm::Shard{0, size};
    const auto moment = [&] { return values.new_zeros({static_cast<std::int64_t>(owned.count)}); };
    states_.push_back({std::move(replicated), owned, moment(), moment()});
  }
}

double Optimizer::reduce_gradients() {
  // After the reduce-scatter each gradient is complete on exactly one rank of the job. So the squares of those
  // shards add up to the global norm, with no stage, expert or tied weight left out or counted twice.
  double squares = 0;
  for (const State& state : states_) {
    const at::Tensor& gradients = state.bucket.gradients;
    const auto sync = clock_.enter(Phase::GradientSync);
    state.copies.reduce_scatter(floats(gradients));
    if (!sharded_) state.copies.all_gather(floats(gradients));
    const auto local = clock_.enter(Phase::Optimizer);
    const auto [first, count] = state.copies.own_shard(gradients.numel());
    squares += kernels::sum_of_squares(recipe_.path, part(gradients, first, first + count));
  }
  // Stages that finish early wait here for the first one.
  const bool pipelined = states_.front().copies.size() < world_.size();
  const auto scope = clock_.enter(pipelined ? Phase::PipelineWait : Phase::GradientSync);
  const std::vector<double> all = world_.collect(squares);
  return std::sqrt(std::accumulate(all.begin(), all.end(), 0.0));
}

void Optimizer::update(const State& state, int step, double gradient_scale) const {
  const nn::Bucket& bucket = state.bucket;
  const std::size_t first = state.owned.first;
  const std::size_t end = first + state.owned.count;
  const auto apply = [&](std::size_t from, std::size_t to, double weight_decay) {
    kernels::adamw(recipe_.path, {step, recipe_.rate_at(step), weight_decay, gradient_scale},
                   part(bucket.values, from, to), part(bucket.gradients, from, to),
                   part(state.mean, from - first, to - first), part(state.variance, from - first, to - first));
  };
  const std::size_t decay_end = std::clamp<std::size_t>(bucket.decay_end, first, end);
  apply(first, decay_end, recipe_.weight_decay);
  apply(decay_end, end, 0);
  part(bucket.gradients, 0, first).zero_();
  part(bucket.gradients, end, bucket.gradients.numel()).zero_();
}

double Optimizer::step(int step) {
  const double norm = reduce_gradients();
  if (!std::isfinite(norm)) return norm;
  // The small constant is that of PyTorch's clip_grad_norm_.
  const double scale = recipe_.clip > 0 ? std::min(1.0, recipe_.clip / (norm + 1e-6)) : 1;
  for (const State& state : states_) {
    const auto local = clock_.enter(Phase::Optimizer);
    update(state, step, scale);
    const auto sync = clock_.enter(Phase::GradientSync);
    if (sharded_) state.copies.all_gather(floats(state.bucket.values));
  }
  return norm;
}

}  // namespace caravan::train
