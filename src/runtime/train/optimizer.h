#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "runtime/nn/parameters.h"
#include "runtime/train/backend.h"
#include "runtime/train/phase_clock.h"
#include "runtime/train/process_group.h"
#include "runtime/train/recipe.h"

namespace caravan::train {

/// A bucket, and the ranks that hold it too.
struct Replicated {
  nn::Bucket bucket;
  std::shared_ptr<ProcessGroup> holders;
  /// For experts that may have copies in redundant slots: fetches the copies' gradients, and sends them the new
  /// weights.
  std::function<void()> before_reducing;
  std::function<void()> after_updating;
  /// For Muon: the ranks that hold the other slices of its matrices.
  std::shared_ptr<ProcessGroup> slices;
};

/// What one rank keeps of a bucket under a stage of ZeRO, and the collectives that make the rest.
///
/// From stage 1 it has the master weights and the moments of its own shard alone. From stage 2 the whole gradients, and
/// at stage 3 the whole weights, have memory only while they are in use.
class BucketState : public Replicated {
 public:
  BucketState(Replicated replicated, int zero);

  bool trained() const { return bucket.gradients.defined(); }
  bool shards_gradients() const { return zero_ >= 2 && trained(); }
  bool shards_weights() const { return zero_ == 3; }

  /// The part of the bucket that `master`, `mean` and `variance` cover.
  comm::Shard owned() const { return zero_ >= 1 ? shard() : comm::Shard{0, size()}; }
  /// The part of that which no other holder counts as its own.
  comm::Shard shard() const { return holders->group().own_shard(size()); }

  /// The weights as they are updated and saved: in fp32 if they are trained. It may be a view of the bucket's.
  const at::Tensor& master() const { return master_; }
  const at::Tensor& mean() const { return mean_; }
  /// Muon has none, and its momentum is the mean.
  const at::Tensor& variance() const { return variance_; }

  // The caller may run these two on a stream. Each is empty if there is nothing to send.
  /// Sums the gradients over the holders.
  std::function<void()> reduction();
  /// Brings the other holders' parts of the weights, once this one's are in the bucket.
  std::function<void()> publication();

  /// The masters' place in the bucket. Undefined if they lie there themselves, or the bucket has no lasting memory.
  at::Tensor working_copy() const;
  void copy_masters() const;

  /// After the reduction: the sums of `range`, which lies within `owned`.
  at::Tensor summed(comm::Shard range) const;
  /// Zeroes what lies outside `owned`.
  void clear_others_gradients() const;

  /// All the bucket's master weights, perhaps as a view. All holders call it.
  at::Tensor whole_masters() const { return master_.is_alias_of(bucket.values) ? bucket.values : gathered(master_); }
  /// From each holder's part of something as large as the bucket. All holders call it.
  at::Tensor gathered(const at::Tensor& owned_part) const;

  /// Lets `change` rewrite the whole master weights, and each whole moment. All holders call it.
  void rewrite(const std::function<void(const at::Tensor&)>& change) const;

 private:
  std::size_t size() const { return bucket.values.numel(); }

  int zero_;
  at::Tensor master_;
  at::Tensor mean_;
  at::Tensor variance_;
  /// Of the owned gradients.
  at::Tensor sums_;
};

/// AdamW or Muon over a whole job: it sums gradients over their holders, clips them by one global norm, and updates.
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

    Stream::JobId weights_job = 0;
    Stream::JobId gradients_job = 0;
    /// The gradients have been sent to be summed, and nothing may add to them.
    bool reducing = false;
    /// Passes that are in the unit, and the backward ones among them.
    int readers = 0;
    int writers = 0;
  };

  void communicate(Stream::JobId& job_id, std::function<void()> job);
  void await(Stream::JobId& job_id);
  void gather(int unit);
  void reduce(State& state);
  void end_reduction(State& state);
  /// Gives back what no pass is using.
  void release(int unit);
  void update(const State& state, int step, const at::Tensor& gradient_scale) const;
  void publish(State& state);

  std::deque<State> states_;
  std::shared_ptr<ProcessGroup> world_;
  at::Device device_;
  Options options_;
  Recipe recipe_;
  PhaseClock& clock_;
  std::unique_ptr<Stream> stream_;
};

}  // namespace caravan::train
