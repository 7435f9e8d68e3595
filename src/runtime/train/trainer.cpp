#include "runtime/train/trainer.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include "runtime/comm/all_to_all.h"
#include "runtime/kernels/cpu.h"
#include "runtime/kernels/transfer.h"
#include "runtime/nn/chunk.h"
#include "runtime/train/balancer.h"
#include "runtime/train/context_parallel.h"
#include "runtime/train/tensor_parallel.h"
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

}  // namespace

Trainer::Trainer(Backend& backend, Run run, const data::Dataset& data)
    : backend_(backend),
      run_(std::move(run)),
      grid_(run_.layout, run_.job),
      rank_(backend.transport().rank()),
      world_(comm::Group::world(backend.transport())),
      clock_(backend.timer()),
      tensor_group_(process_group(grid_.tensor(), kPassCommunicator)),
      context_group_(process_group(grid_.context(), kPassCommunicator)),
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
              {run_.job.seq,
               run_.job.global_batch,
               run_.layout.micro_batch,
               position(grid_.data(), rank_) / run_.layout.cp,
               run_.layout.dp(run_.job),
               {position(grid_.context(), rank_), run_.layout.cp},
               static_cast<int>(run_.model.mtp_layers.size())},
              backend.device()),
      balancer_(banks_, {backend.transport(), members(grid_.stage(), rank_)}, expert_group_, grid_.expert_data().size,
                run_.balance),
      teacher_(run_.teacher ? std::make_unique<Trainer>(backend, *run_.teacher, data) : nullptr) {}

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
                      .redundant_experts = run_.redundant_experts,
                      .sequence = place(grid_.context())};
  add_tensor_exchanges(tensor_group_, context.exchanges);
  add_context_exchanges(context_group_, run_.job.seq / run_.layout.cp, context.exchanges);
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
      {std::int64_t{layout.micro_batch} * run_.job.seq / layout.cp / layout.tp, run_.model.hidden},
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
  parameters_.allocate(
      backend_.device(), run_.type, [&](Sharing sharing) { return static_cast<int>(holders(sharing).size()); },
      run_.recipe.uses_muon());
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

  const std::shared_ptr<ProcessGroup> expert_slices =
      run_.recipe.uses_muon() ? process_group(grid_.expert_tensor(), kPassCommunicator) : nullptr;

  std::vector<Replicated> buckets;
  for (const nn::Bucket& bucket : parameters_.buckets()) {
    if (!process_groups.contains(bucket.sharing)) continue;
    Replicated& replicated = buckets.emplace_back(Replicated{bucket, process_groups[bucket.sharing]});
    replicated.slices = bucket.sharing == Sharing::Expert ? expert_slices : tensor_group_;
    const nn::Parameter* const stack = bucket.parameters.front();
    for (const nn::ExpertBank& bank : banks_) {
      const auto is_it = [&](const auto& entry) { return entry.second == stack; };
      if (run_.redundant_experts == 0 || std::ranges::none_of(bank.stacks(), is_it)) continue;
      replicated.before_reducing = [this, &bank, stack] { add_gradients_of_copies(*expert_group_, bank, *stack); };
      replicated.after_updating = [this, &bank, stack] { refresh_copies(*expert_group_, bank, *stack); };
    }
  }
  const bool shards_each_pass = run_.layout.pp == 1 || run_.model_args.purpose != nn::Purpose::Training;
  return {backend_, std::move(buckets), {run_.layout.zero, run_.overlap, shards_each_pass}, run_.recipe, clock_};
}

nn::Tally Trainer::empty_tally() const {
  const auto zero = [&] { return at::zeros({}, at::TensorOptions(at::kDouble).device(backend_.device())); };
  return {.cross_entropy = zero(), .balance = zero(), .ahead = zero(), .divergence = zero()};
}

void Trainer::give_lessons(std::vector<nn::MicroBatch> batches) {
  for (nn::MicroBatch& batch : batches) batch.training = false;
  clock_.restart();
  optimizer_.enter(head_unit(), false);
  executor_.run_forward(hooks_for(batches));
  optimizer_.await_all_weights();
}

void Trainer::end_lessons() { optimizer_.leave(head_unit(), false); }

Executor::Hooks Trainer::hooks_for(const std::vector<nn::MicroBatch>& batches) {
  return {[&batches](int micro_batch) { return batches[micro_batch]; },
          {[this](int unit, bool backward) { optimizer_.enter(unit, backward); },
           [this](int unit, bool backward) { optimizer_.leave(unit, backward); }},
          [this](int unit) { optimizer_.unit_done(unit); }};
}

void Trainer::take_lessons(std::vector<nn::MicroBatch>& batches) {
  const auto scope = clock_.enter(Phase::Forward);
  optimizer_.await_all_weights();  // the teacher's collectives use the same communicators
  for (nn::MicroBatch& batch : batches) batch.lesson = std::make_shared<nn::Lesson>();
  teacher_->give_lessons(batches);
}

StepResult Trainer::step(int step, int skipped) {
  const Stopwatch stopwatch;
  clock_.restart();
  nn::Tally tally = empty_tally();
  std::vector<nn::MicroBatch> batches;
  {
    const auto scope = clock_.enter(Phase::Data);
    batches = loader_.take(step + skipped);
    for (nn::MicroBatch& batch : batches) batch.tally = &tally;
  }
  if (teacher_) take_lessons(batches);
  executor_.run(hooks_for(batches));
  if (teacher_) teacher_->end_lessons();
  const at::Tensor norm = optimizer_.gradient_norm();
  Timer& timer = clock_.timer();
  const Timer::Stamp reduced = timer.stamp();
  optimizer_.step(step, norm);
  const Timer::Stamp updated = timer.stamp();
  // The whole step has been queued before the host waits for any of its results.
  const std::vector<double> figures =
      kernels::download<double>(at::stack({tally.cross_entropy, tally.balance, norm, tally.ahead, tally.divergence}));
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
  const Report own{{.loss = figures[0],
                    .balance_loss = figures[1],
                    .gradient_norm = figures[2],
                    .time = stopwatch.elapsed(),
                    .phases = phases,
                    .peak_memory = backend_.peak_memory(),
                    .mtp_loss = figures[3],
                    .distillation_loss = figures[4]},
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
    result.mtp_loss += part.mtp_loss;
    result.distillation_loss += part.distillation_loss;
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
  nn::Tally tally = empty_tally();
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

}  // namespace caravan::train
