#include "runtime/train/muon.h"

#include <ATen/ops/cat.h>

#include <cmath>

#include "runtime/kernels/muon.h"

namespace caravan::train {
namespace {

/// Matrices of one shape that follow each other in a bucket.
struct Batch {
  const nn::Piece* piece;
  std::int64_t first;
  std::int64_t matrices = 1;

  std::int64_t size() const { return matrices * nn::element_count(piece->held_shape()); }
  at::Tensor in(const at::Tensor& flat) const {
    return flat.narrow(0, first, size()).view({matrices, piece->held_shape()[0], -1});
  }
};

/// This holder's share of the bucket's matrices.
std::vector<Batch> own_batches(const BucketState& state) {
  constexpr std::int64_t kMostValues = std::int64_t{1} << 26;
  std::vector<Batch> all;
  for (const nn::Parameter* parameter : state.bucket.parameters) {
    std::int64_t first = parameter->value.storage_offset();
    for (const nn::Piece& piece : parameter->pieces) first += all.emplace_back(Batch{&piece, first}).size();
  }
  const nn::Share share{state.holders->group().index(), state.holders->group().size()};
  std::vector<Batch> own;
  for (const Batch& next : std::span(all).subspan(share.first(std::ssize(all)), share.count(std::ssize(all)))) {
    const bool joins = !own.empty() && own.back().piece->shape == next.piece->shape &&
                       own.back().piece->held_shape() == next.piece->held_shape() &&
                       own.back().first + own.back().size() == next.first && own.back().size() < kMostValues;
    if (joins) {
      ++own.back().matrices;
    } else {
      own.push_back(next);
    }
  }
  return own;
}

at::Tensor orthogonalized(const at::Tensor& slices, const nn::Piece& piece, ProcessGroup& peers, kernels::Path path) {
  const int cut = piece.cut_dimension + 1;
  at::Tensor whole = slices;
  if (piece.share.of > 1) {
    const at::Tensor all = slices.new_empty({piece.share.of, slices.size(0), slices.size(1), slices.size(2)});
    all[piece.share.index].copy_(slices);
    peers.all_gather(all.view(-1));
    whole = at::cat(all.unbind(), cut);
  }
  const double size_of_adamw = 0.2 * std::sqrt(static_cast<double>(std::ranges::max(piece.shape)));
  return kernels::orthogonalize(path, whole)
      .narrow(cut, piece.share.first(whole.size(cut)), slices.size(cut))
      .mul(size_of_adamw);
}

}  // namespace

void muon_update(const BucketState& state, const Recipe& recipe, int step, const at::Tensor& gradient_scale) {
  const at::Tensor is_sound = gradient_scale.isfinite().to(at::kFloat);
  const at::Tensor gradient = state.summed(state.owned()).mul_(gradient_scale).nan_to_num_(0, 0, 0);
  state.mean().lerp_(gradient, is_sound.mul(1 - recipe.momentum));
  const at::Tensor directions =
      state.gathered(gradient.lerp_(state.mean(), recipe.momentum).to(state.bucket.values.scalar_type()));

  const at::Tensor updates = directions.new_zeros(directions.sizes());
  for (const Batch& batch : own_batches(state))
    batch.in(updates).copy_(orthogonalized(batch.in(directions), *batch.piece, *state.slices, recipe.path));
  if (state.holders->group().size() > 1)
    gradient.numel() < updates.numel() ? state.holders->reduce_scatter(updates) : state.holders->all_reduce(updates);

  const double rate = recipe.rate_at(step);
  state.master()
      .mul_(is_sound.mul(-rate * recipe.weight_decay).add_(1))
      .addcmul_(updates.narrow(0, static_cast<std::int64_t>(state.owned().first), gradient.numel()), is_sound, -rate);
  if (const at::Tensor copy = state.working_copy(); copy.defined()) copy.copy_(state.master());
  gradient.zero_();
}

}  // namespace caravan::train
