// The part of Trainer that fills its state, and hands it out to be saved.
#include <ATen/Parallel.h>

#include <future>

#include "runtime/train/tensor_parallel.h"
#include "runtime/train/trainer.h"
#include "runtime/train/weights.h"

namespace caravan::train {
namespace {

/// Adds the part of a piece that lies within `range` of its bucket. `flat` holds the bucket's values from `flat_first`
/// on.
void add_overlap(std::vector<Fragment>& fragments, Fragment whole, comm::Shard range, const at::Tensor& flat,
                 std::size_t flat_first) {
  const std::int64_t start = whole.values.storage_offset();
  const auto first = std::max(start, static_cast<std::int64_t>(range.first));
  const auto end = std::min(start + whole.values.numel(), static_cast<std::int64_t>(range.first + range.count));
  if (first >= end) return;
  whole.first = first - start;
  whole.values = flat.narrow(0, first - static_cast<std::int64_t>(flat_first), end - first);
  fragments.push_back(std::move(whole));
}

}  // namespace

std::vector<Fragment> Trainer::fragments(bool once, bool frozen) {
  optimizer_.await_all_weights();
  std::vector<Fragment> all;
  parameters_.for_each_piece([&](const nn::Piece& piece, const nn::Parameter& parameter, const at::Tensor& values) {
    if (parameter.frozen != frozen) return;
    if (parameter.sharing == nn::Sharing::Untrained) {
      if (!once || holders(parameter.sharing).front() == rank_) all.push_back({StateKind::Weights, piece, 0, values});
      return;
    }
    const BucketState& state = optimizer_.state_with(values);
    const auto add = [&](StateKind kind, const at::Tensor& flat) {
      if (!flat.defined()) return;
      add_overlap(all, {kind, piece, 0, values}, once ? state.shard() : state.owned(), flat, state.owned().first);
    };
    add(StateKind::Weights, state.master());
    add(StateKind::Mean, state.mean());
    add(StateKind::Variance, state.variance());
  });
  return all;
}

void Trainer::fill_weights(const Start& start, bool frozen) {
  // A generator runs on one thread, and would keep a GPU waiting for minutes. So several pieces are drawn at once.
  const std::size_t most = backend_.device().is_cpu() ? 0 : std::min(at::get_num_threads(), 8) - 1;
  std::deque<std::pair<Fragment, std::future<at::Tensor>>> drawing;
  const auto finish_all_but = [&](std::size_t left) {
    for (; drawing.size() > left; drawing.pop_front()) {
      auto& [fragment, drawn] = drawing.front();
      fragment.values.copy_(drawn.get().narrow(0, fragment.first, fragment.values.numel()));
    }
  };
  for (const Fragment& fragment : fragments(false, frozen)) {
    const bool is_weight = fragment.kind == StateKind::Weights;
    const bool is_missed = is_weight && fragment.piece.required && start.weights == nullptr;
    if (start.checkpoint != nullptr &&
        (is_missed || ((is_weight || start.with_moments) && start.checkpoint->holds(fragment)))) {
      start.checkpoint->read(fragment);
      continue;
    }
    if (!is_weight) continue;
    if (start.weights != nullptr && start.weights->supplies(fragment.piece)) {
      start.weights->read(fragment);
      continue;
    }
    drawing.emplace_back(fragment, std::async(most > 0 ? std::launch::async : std::launch::deferred, nn::draw,
                                              fragment.piece, run_.recipe.seed, run_.model_args.init_std));
    finish_all_but(most);
  }
  finish_all_but(0);
}

void Trainer::initialize(const Start& start) {
  if (teacher_) teacher_->initialize({start.teacher});
  for (const bool frozen : {true, false}) fill_weights(start, frozen);
  optimizer_.publish();
}

void Trainer::restore(Checkpoint& checkpoint, const std::optional<Field>& balance, const Start& start) {
  if (teacher_) teacher_->initialize({start.teacher});
  optimizer_.await_all_weights();
  if (balance) {
    const Rank first = layout::member(grid_.stage(), rank_, 0);
    balancer_.restore(Field::parse_json(balance->items().at(first.index()).text(), balance->where()));
  }
  fill_weights(start, true);
  for (const Fragment& fragment : fragments(false, false)) checkpoint.read(fragment);
  optimizer_.publish();
}

std::vector<Fragment> Trainer::state_to_save() { return fragments(true, false); }

Json Trainer::balance_to_save() const {
  const bool reports = layout::position(grid_.stage(), rank_) == 0;
  return world_.all_gather_text(reports ? balancer_.to_json().on_one_line() : "");
}

NamedTensors Trainer::tensors_to_save(const std::function<at::Tensor(const nn::Piece&, const at::Tensor&)>& convert) {
  optimizer_.await_all_weights();
  const std::shared_ptr<ProcessGroup> slices = process_group(grid_.expert_tensor(), kPassCommunicator);
  NamedTensors tensors;
  for (const nn::Bucket& bucket : parameters_.buckets()) {
    if (bucket.parameters.front()->frozen) continue;
    const at::Tensor masters =
        bucket.sharing == nn::Sharing::Untrained ? bucket.values : optimizer_.state_with(bucket.values).whole_masters();
    // Under ZeRO no rank may have room for the whole model, so the holders take turns. The two ends of a pipeline hold
    // tied weights in different units, and would not agree on one.
    const std::vector<Rank> ranks = holders(bucket.sharing);
    const bool is_shared = masters.is_alias_of(bucket.values) || run_.layout.zero == 0;
    if (ranks[is_shared || bucket.sharing == nn::Sharing::Tied ? 0 : bucket.unit % ranks.size()] != rank_) continue;
    for (const nn::Parameter* parameter : bucket.parameters) {
      std::int64_t first = parameter->value.storage_offset();
      for (const nn::Piece& piece : parameter->pieces) {
        const at::Tensor values = masters.narrow(0, first, nn::element_count(piece.held_shape()));
        first += values.numel();
        const at::Tensor whole =
            assemble(bucket.sharing == nn::Sharing::Expert ? *slices : *tensor_group_, piece, values);
        if (whole.defined())
          tensors[piece.name] = convert ? convert(piece, whole.to(at::kFloat)) : whole.to(at::kFloat);
      }
    }
  }
  backend_.check();
  return tensors;
}

}  // namespace caravan::train
