#include "runtime/train/trainer.h"

#include <ATen/Parallel.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <future>

#include "runtime/comm/all_to_all.h"
#include "runtime/kernels/cpu.h"
#include "runtime/kernels/transfer.h"
#include "runtime/nn/chunk.h"
#include "runtime/train/balancer.h"
#include "runtime/train/tensor_parallel.h"
#include "runtime/train/weights.h"
#include "schedule/generators.h"

namespace caravan::train {
namespace {

using layout::member;
using layout::members;
using layout::position;
using nn::Sharing;
using schedule::Phase;

/// Ranks wait for each other, so their steps take equally long, and only their own work shows which is slow.
void find_slowest(const std::vector<Seconds>& work, const layout::Grid& grid, StepResult& result) {
  for (int stage = 0; stage < grid.pipeline().size; ++stage) {
    std::vector<Rank> peers = members(grid.stage(), member(grid.pipeline(), Rank(0), stage));
    std::ranges::sort(peers, {}, [&](Rank rank) { return work[rank.index()]; });
    const Seconds lag = work[peers.back().index()] - work[peers[(peers.size() - 1) / 2].index()];
    if (lag <= result.lag) continue;
    result.lag = lag;
    result.slowest_rank = peers.back().value();
  }
}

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

Trainer::Trainer(Backend& backend, Run run, const data::Dataset& data)
    : backend_(backend),
      run_(std::move(run)),
      grid_(run_.layout, run_.job),
      rank_(backend.transport().rank()),
      world_(comm::Group::world(backend.transport())),
      clock_(backend.timer()),
      tensor_group_(process_group(grid_.tensor(), kPassCommunicator)),
      expert_group_(process_group(grid_.expert(), kUpdateCommunicator)),
      dispatcher_(process_group(grid_.expert_slices(), kPassCommunicator),
                  comm::topology_of(run_.topology, members(grid_.expert_slices(), rank_)),
                  {.deduplicate = run_.deduplicate,
                   .may_block = !run_.overlap,
                   .path = run_.recipe.path,
                   .device = backend.device()}),
      executor_(make_executor()),
      optimizer_(make_optimizer()),
      loader_(data,
              {run_.job.seq, run_.job.global_batch, run_.layout.micro_batch, position(grid_.data(), rank_),
               grid_.data().size},
              backend.device()),
      balancer_(banks_, {backend.transport(), members(grid_.stage(), rank_)}, expert_group_, grid_.expert_data().size,
                run_.balance) {}

std::shared_ptr<ProcessGroup> Trainer::process_group(cluster::GroupShape group, comm::CommunicatorId communicator) {
  return backend_.process_group(members(group, rank_), communicator);
}

nn::Context Trainer::make_context() {
  const auto place = [&](cluster::GroupShape group) { return nn::Share{position(group, rank_), group.size}; };
  nn::Context context{.model = run_.model,
                      .model_args = run_.model_args,
                      .parameters = parameters_,
                      .banks = banks_,
                      .path = run_.recipe.path,
                      .device = backend_.device(),
                      .seq = run_.job.seq,
                      .global_batch = run_.job.global_batch,
                      .loss_chunk = run_.loss_chunk,
                      .seed = run_.recipe.seed,
                      .tensor = place(grid_.tensor()),
                      .expert = place(grid_.expert()),
                      .expert_tensor = place(grid_.expert_tensor()),
                      .redundant_experts = run_.redundant_experts};
  add_tensor_exchanges(tensor_group_, context.exchanges);
  if (grid_.expert_slices().size > 1) {
    context.exchanges.dispatch = {[this](nn::Flow& flow, const nn::MicroBatch&) { return dispatcher_.dispatch(flow); },
                                  Phase::AllToAll};
    context.exchanges.combine = {[this](nn::Flow& flow, const nn::MicroBatch&) { return dispatcher_.combine(flow); },
                                 Phase::AllToAll};
  }
  return context;
}

Executor Trainer::make_executor() {
  const layout::Layout& layout = run_.layout;
  const int micro_batches = layout.micro_batches(run_.job);
  Executor::Pipeline pipeline{
      schedule::generate(layout, micro_batches, run_.overlap && schedule::can_pair(layout, micro_batches)),
      members(grid_.pipeline(), rank_),
      position(grid_.pipeline(), rank_),
      {std::int64_t{layout.micro_batch} * run_.job.seq / layout.tp, run_.model.hidden},
      run_.overlap,
      run_.type};
  const auto ranges = layout::ranges_from(layout.layers_per_chunk.empty()
                                              ? layout::split_evenly(run_.model.layer_count(), layout.chunks())
                                              : layout.layers_per_chunk);
  const nn::Context context = make_context();
  std::map<int, nn::Chunk> chunks;
  for (int chunk = 0; chunk < pipeline.schedule.chunks(); ++chunk) {
    if (pipeline.schedule.rank_of_chunk[chunk] != pipeline.position) continue;
    const int recomputed =
        layout.recomputed_per_chunk.empty() ? ranges[chunk].count : layout.recomputed_per_chunk[chunk];
    chunks[chunk] = nn::build_chunk(context, {chunk == 0, ranges[chunk], chunk + 1 == pipeline.schedule.chunks()},
                                    layout.recompute, recomputed);
  }
  parameters_.allocate(backend_.device(), run_.type,
                       [&](Sharing sharing) { return static_cast<int>(holders(sharing).size()); });
  return {backend_, std::move(pipeline), std::move(chunks), clock_};
}

std::vector<Rank> Trainer::holders(Sharing sharing) const {
  if (sharing == Sharing::Split) return members(grid_.data(), rank_);
  if (sharing == Sharing::Expert) return members(grid_.expert_data(), rank_);
  if (sharing != Sharing::Tied) return members(grid_.stage(), rank_);
  const auto of_stage = [&](int stage) { return members(grid_.data(), member(grid_.pipeline(), rank_, stage)); };
  std::vector<Rank> ends = of_stage(0);
  const int last = schedule::place_chunks(run_.layout).back();
  if (last != 0) std::ranges::copy(of_stage(last), std::back_inserter(ends));
  return ends;
}

Optimizer Trainer::make_optimizer() {
  std::map<Sharing, std::shared_ptr<ProcessGroup>> process_groups;
  for (const nn::Bucket& bucket : parameters_.buckets()) process_groups[bucket.sharing];
  process_groups.erase(Sharing::Untrained);
  for (auto& [sharing, shared] : process_groups) shared = backend_.process_group(holders(sharing), kUpdateCommunicator);

  std::vector<Replicated> buckets;
  for (const nn::Bucket& bucket : parameters_.buckets()) {
    if (!process_groups.contains(bucket.sharing)) continue;
    Replicated& replicated = buckets.emplace_back(Replicated{bucket, process_groups[bucket.sharing]});
    for (const nn::ExpertBank& bank : banks_) {
      if (run_.redundant_experts == 0 || std::ranges::count(bank.stacks(), bucket.parameter) == 0) continue;
      replicated.before_reducing = [&] { add_gradients_of_copies(*expert_group_, bank, *bucket.parameter); };
      replicated.after_updating = [&] { refresh_copies(*expert_group_, bank, *bucket.parameter); };
    }
  }
  return {backend_, std::move(buckets), {run_.layout.zero, run_.overlap, run_.layout.pp == 1}, run_.recipe, clock_};
}

Executor::Hooks Trainer::hooks_for(const std::vector<nn::MicroBatch>& batches) {
  return {[&batches](int micro_batch) { return batches[micro_batch]; },
          {[this](int unit, bool backward) { optimizer_.enter(unit, backward); },
           [this](int unit, bool backward) { optimizer_.leave(unit, backward); }},
          [this](int unit) { optimizer_.unit_done(unit); }};
}

StepResult Trainer::step(int step, int skipped) {
  const Stopwatch stopwatch;
  clock_.restart();
  const auto zero = [&] { return at::zeros({}, at::TensorOptions(at::kDouble).device(backend_.device())); };
  nn::Tally tally{zero(), zero()};
  std::vector<nn::MicroBatch> batches;
  {
    const auto scope = clock_.enter(Phase::Data);
    batches = loader_.take(step + skipped);
    for (nn::MicroBatch& batch : batches) batch.tally = &tally;
  }
  executor_.run(hooks_for(batches));
  const at::Tensor norm = optimizer_.gradient_norm();
  Timer& timer = clock_.timer();
  const Timer::Stamp reduced = timer.stamp();
  optimizer_.step(step, norm);
  const Timer::Stamp updated = timer.stamp();
  // The whole step has been queued before the host waits for any of its results.
  const std::vector<double> figures = kernels::download<double>(at::stack({tally.cross_entropy, tally.balance, norm}));
  backend_.check();
  const Balancer::Outcome balance = [&] {
    const auto scope = clock_.enter(Phase::Balance);
    return balancer_.after_step(tally, run_.recipe.steps - step, optimizer_);
  }();
  kernels::release_idle_buffers();

  struct Report {
    StepResult step;
    Balancer::Outcome balance;
  };
  const schedule::PhaseTimes phases = clock_.times();
  const Report own{{figures[0], figures[1], figures[2], stopwatch.elapsed(), phases, backend_.peak_memory()},
                   position(grid_.stage(), rank_) == 0 ? balance : Balancer::Outcome{}};
  spans_ = executor_.spans();
  ending_ = {timer.read(reduced), timer.read(updated)};
  backend_.check();
  StepResult result{.gradient_norm = own.step.gradient_norm};
  Balancer::Outcome all;
  std::vector<Seconds> work;
  for (const auto& [part, stage] : world_.all_gather_value(own)) {
    work.push_back(part.phases[Phase::Data] + part.phases[Phase::Forward] + part.phases[Phase::Backward]);
    result.loss += part.loss;
    result.balance_loss += part.balance_loss;
    result.time = std::max(result.time, part.time);
    result.phases += part.phases * (1.0 / world_.size());
    result.peak_memory = std::max(result.peak_memory, part.peak_memory);
    result.experts_moved += stage.experts_moved;
    all.layers += stage.layers;
    all.imbalance += stage.imbalance;
  }
  find_slowest(work, grid_, result);
  if (all.layers > 0) result.imbalance = all.imbalance / all.layers;
  // Waiting for the others is part of the step too, or weights that are gathered in that time would seem free.
  result.time = std::max(result.time, stopwatch.elapsed());
  return result;
}

std::optional<double> Trainer::evaluate() {
  if (loader_.validation_batches() == 0) return std::nullopt;
  nn::Tally tally{at::zeros({}, at::TensorOptions(at::kDouble).device(backend_.device()))};
  const at::Tensor targets = tally.cross_entropy.clone();
  for (int i = 0; i < loader_.validation_batches(); ++i) {
    std::vector<nn::MicroBatch> batches = loader_.validation_batch(i);
    for (nn::MicroBatch& batch : batches) {
      batch.tally = &tally;
      batch.training = false;
      batch.token_weight = 1;
      targets.add_(batch.targets_T.ge(0).sum());
    }
    clock_.restart();  // the time is no step's
    executor_.run_forward(hooks_for(batches));
  }
  const std::array own{tally.cross_entropy.item<double>(), targets.item<double>()};
  backend_.check();
  double loss = 0;
  double count = 0;
  for (const auto& [more_loss, more_count] : world_.all_gather_value(own)) loss += more_loss, count += more_count;
  // Every rank of a pipeline, and of a tensor-parallel group, has counted the same targets.
  return count > 0 ? std::optional(loss / count * run_.layout.tp * run_.layout.pp) : std::nullopt;
}

schedule::MeasuredStep Trainer::last_step() const {
  const bool reports = position(grid_.stage(), rank_) == 0;
  return {world_.all_gather_lists(reports ? spans_ : std::vector<schedule::Span>{}),
          world_.all_gather_lists(std::vector(reports ? 1 : 0, ending_))};
}

std::map<int, std::vector<double>> Trainer::recent_loads() const {
  struct Load {
    int layer;
    double rows;
  };
  std::vector<Load> own;
  for (const auto& [layer, loads] : balancer_.recent_loads()) {
    for (const double rows : loads) own.push_back({layer, rows});
  }
  if (position(grid_.stage(), rank_) != 0) own.clear();
  std::map<int, std::vector<double>> all;
  for (const auto& [layer, rows] : world_.all_gather_lists(own)) all[layer].push_back(rows);
  return all;
}

// The part of Trainer that fills its state, and hands it out to be saved.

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

void Trainer::fill_weights(const StoredWeights* stored, bool frozen) {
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
    if (fragment.kind != StateKind::Weights) continue;
    if (stored != nullptr && stored->supplies(fragment.piece)) {
      stored->read(fragment);
      continue;
    }
    drawing.emplace_back(fragment, std::async(most > 0 ? std::launch::async : std::launch::deferred, nn::draw,
                                              fragment.piece, run_.recipe.seed, run_.model_args.init_std));
    finish_all_but(most);
  }
  finish_all_but(0);
}

void Trainer::initialize(const StoredWeights* stored) {
  for (const bool frozen : {true, false}) fill_weights(stored, frozen);
  optimizer_.publish();
}

void Trainer::restore(Checkpoint& checkpoint, const std::optional<Field>& balance, const StoredWeights* stored) {
  optimizer_.await_all_weights();
  if (balance) {
    const Rank first = layout::member(grid_.stage(), rank_, 0);
    balancer_.restore(Field::parse_json(balance->items().at(first.index()).text(), balance->where()));
  }
  fill_weights(stored, true);
  for (const Fragment& fragment : fragments(false, false)) checkpoint.read(fragment);
  optimizer_.publish();
}

std::vector<Fragment> Trainer::state_to_save() { return fragments(true, false); }

Json Trainer::balance_to_save() const {
  const bool reports = layout::position(grid_.stage(), rank_) == 0;
  return world_.all_gather_text(reports ? balancer_.to_json().on_one_line() : "");
}

std::map<std::string, at::Tensor> Trainer::tensors_to_save() {
  optimizer_.await_all_weights();
  const std::shared_ptr<ProcessGroup> slices = process_group(grid_.expert_tensor(), kPassCommunicator);
  // Under ZeRO-3 no rank has room for the whole model, so the holders take turns.
  const bool in_turns = run_.layout.zero == 3;
  std::map<std::string, at::Tensor> tensors;
  std::optional<int> unit;
  parameters_.for_each_piece([&](const nn::Piece& piece, const nn::Parameter& parameter, const at::Tensor& values) {
    if (parameter.frozen) return;
    if (unit != parameter.unit) {
      if (unit) optimizer_.leave(*unit, false);
      optimizer_.enter(unit.emplace(parameter.unit), false);
    }
    const std::vector<Rank> ranks = holders(parameter.sharing);
    // The two ends of a pipeline hold tied weights in different units, and would not agree on a turn.
    const int turn = in_turns && parameter.sharing != nn::Sharing::Tied ? parameter.unit : 0;
    if (ranks[turn % ranks.size()] != rank_) return;
    const at::Tensor whole =
        assemble(parameter.sharing == nn::Sharing::Expert ? *slices : *tensor_group_, piece, values);
    if (whole.defined()) tensors[piece.name] = in_turns && whole.is_alias_of(values) ? whole.clone() : whole;
  });
  if (unit) optimizer_.leave(*unit, false);
  optimizer_.await_all_weights();
  backend_.check();
  return tensors;
}

}  // namespace caravan::train
