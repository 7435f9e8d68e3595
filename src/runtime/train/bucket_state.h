#pragma once

#include <functional>

#include "runtime/nn/parameters.h"
#include "runtime/train/channel.h"

namespace caravan::train {

/// A bucket, and the ranks that hold it too.
struct Replicated {
  nn::Bucket bucket;
  std::shared_ptr<Channel> holders;
  /// For experts that may have copies in spare slots: fetches the copies' gradients, and sends them the new weights.
  std::function<void()> before_reducing;
  std::function<void()> after_updating;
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

}  // namespace caravan::train
