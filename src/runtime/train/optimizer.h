#pragma once

#include <deque>
#include <vector>

#include "runtime/train/backend.h"
#include "runtime/train/bucket_state.h"
#include "runtime/train/phase_clock.h"
#include "runtime/train/recipe.h"

namespace caravan::train {

/// AdamW over a whole job: it sums gradients over their holders, clips them by one global norm, and updates.
/// All ranks of a stage make the same calls in the same order.
class Optimizer {
 public:
  struct Options {
    int zero = 0;
    /// Gradients are summed behind the backward pass, and weights gathered behind the next forward pass.
    bool overlap = true;
    /// Under ZeRO-2 and 3 a unit gives its memory back after every pass. Otherwise it does so once a step, which spares
    /// a pipeline the traffic for each of its many micro-batches.
    bool shards_each_pass = true;
  };

  Optimizer(Backend& backend, std::vector<Replicated> buckets, Options options, const Recipe& recipe,
            PhaseClock& clock);

  /// Waits until a unit has its weights, and for a backward pass room for its gradients. Passes may overlap.
  void enter(int unit, bool backward);
  void leave(int unit, bool backward);
  /// A unit's gradients are final.
  void unit_done(int unit);
  /// Sums what has not been summed yet. The norm is the same on every rank, and stays on its device.
  at::Tensor gradient_norm();
  /// A norm that is not finite changes no weight.
  void step(int step, const at::Tensor& norm);

  /// Between steps, before the state is read or changed from outside.
  void await_all_weights();
  /// For the bucket that `values` is a view into.
  const BucketState& state_with(const at::Tensor& values) const;
  /// After masters were changed from outside: those of the bucket with `values`, or all.
  void publish(const at::Tensor& values = {});

 private:
  struct State : BucketState {
    using BucketState::BucketState;

    Stream::Ticket weights_ticket = 0;
    Stream::Ticket gradients_ticket = 0;
    /// The gradients have been sent to be summed, and nothing may add to them.
    bool reducing = false;
    /// Passes that are in the unit, and the backward ones among them.
    int readers = 0;
    int writers = 0;
  };

  void communicate(Stream::Ticket& ticket, std::function<void()> job);
  void await(Stream::Ticket& ticket);
  void gather(int unit);
  void reduce(State& state);
  void end_reduction(State& state);
  /// Gives back what no pass is using.
  void release(int unit);
  void update(const State& state, int step, const at::Tensor& gradient_scale) const;
  void publish(State& state);

  std::deque<State> states_;
  std::shared_ptr<Channel> world_;
  at::Device device_;
  Options options_;
  Recipe recipe_;
  PhaseClock& clock_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace caravan::train
