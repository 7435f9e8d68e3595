#include "runtime/run/checkpointer.h"

#include <sys/stat.h>

#include "cost/goodput/goodput.h"
#include "runtime/nn/chunk.h"
#include "runtime/run/resume.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/signals.h"
#include "runtime/train/checkpoint_writer.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

bool on_one_disk(const fs::path& one, const fs::path& other) {
  struct stat first {};
  struct stat second {};
  return stat(one.c_str(), &first) != 0 || stat(other.c_str(), &second) != 0 || first.st_dev == second.st_dev;
}

/// Saves by the clock cannot be counted beforehand, so one is assumed before the last.
int saves_after(int step, const TrainInput& input) {
  const int steps = input.run.recipe.steps;
  if (!input.saves() || step >= steps) return 0;
  const auto every = input.steps_between_saves();
  return every ? (steps - 1) / *every - step / *every + 1 : std::min(steps - step, 2);
}

bool is_milestone(int step, const TrainInput& input) {
  return input.request->milestone_every && step % *input.request->milestone_every == 0;
}

int milestones_after(int step, const TrainInput& input) {
  const std::optional<int> every = input.request->milestone_every;
  return every ? input.run.recipe.steps / *every - step / *every : 0;
}

void require(const fs::path& folder, Bytes needed, const std::string& purpose, const std::string& remedy) {
  const std::optional<Bytes> room = train::free_room(folder);
  if (!room || needed <= *room) return;
  throw InputError("the disk of {} has {} free, but the run needs {} for {}. Free some space{} or name another --out",
                   printable(folder.string()), to_string(*room), to_string(needed), purpose, remedy);
}

}  // namespace

ResultSizes result_sizes(const TrainInput& input) {
  constexpr Bytes kManifest{8 << 10};
  constexpr Bytes kReport{64 << 10};
  nn::Parameters whole_model;
  nn::declare_whole_model(input.run.model, input.run.model_args, whole_model);
  const auto saved_width = static_cast<double>(c10::elementSize(input.save_type()));
  ResultSizes sizes{kManifest, kReport};
  whole_model.for_each_piece([&](const nn::Piece& piece, const nn::Parameter& parameter, const at::Tensor& /*values*/) {
    if (parameter.frozen) return;
    const auto count = static_cast<double>(nn::element_count(piece.shape));
    const int moments = piece.is_projection && input.run.recipe.uses_muon() ? 1 : 2;
    sizes.checkpoint +=
        (parameter.sharing == nn::Sharing::Untrained ? 1 : 1 + moments) * (Bytes(4 * count) + train::kHeaderEntry);
    sizes.model += Bytes(saved_width * count) + train::kHeaderEntry;
  });
  return sizes;
}

void require_disk_room(const TrainInput& input, int step) {
  const ResultSizes sizes = result_sizes(input);
  require(input.out, step > 0 && input.saves() ? Bytes() : sizes.model, "its model", ",");
  if (!input.saves()) return;
  const int own = step > 0 ? static_cast<int>(saved_steps(input.out).size() - input.kept.size()) : 0;
  const int all = own + saves_after(step, input);
  const int at_the_end = std::min(all, input.checkpoints_to_spare());
  // The last one stays until the next is whole.
  const int at_once = std::max(at_the_end, std::min(all, 2));

  const fs::path folder = RunFolder::checkpoints_path(input.out);
  const bool beside_model = on_one_disk(folder, input.out);
  if (const int milestones = milestones_after(step, input); milestones > 0) {
    require(folder, (milestones + (step > 0 ? 0 : 1)) * sizes.checkpoint,
            fmt::format("{} of {}", counted(milestones, "milestone"), to_string(sizes.checkpoint)),
            ", raise --milestone-every,");
  }
  const Bytes most =
      std::max(at_once * sizes.checkpoint, at_the_end * sizes.checkpoint + (beside_model ? sizes.model : Bytes()));
  require(beside_model ? fs::path(input.out) : folder, most - own * sizes.checkpoint,
          fmt::format("{} of {} at a time, and its model", counted(at_once, "checkpoint"), to_string(sizes.checkpoint)),
          at_the_end > 1 ? ", lower --keep-checkpoints," : ", do without checkpoints by --checkpoint-every 0,");
}

Checkpointer::Checkpointer(comm::Transport& transport, const TrainInput& input, const PlannedRun& planned,
                           Logger* logger, bool has_room)
    : world_(comm::Group::world(transport)),
      input_(input),
      planned_(planned),
      logger_(logger),
      has_room_(has_room),
      writer_(transport, RunFolder::checkpoints_path(input.out)) {
  // An early first checkpoint measures the stall.
  constexpr SaveInterval kFirst{.time = Seconds(60)};
  if (const SaveInterval every = input.request->checkpoint_every.value_or(kFirst); !every.steps) interval_ = every.time;
}

Seconds Checkpointer::best_interval() const {
  const Seconds step = planned_.plan.step_time;
  const goodput::Hazards hazards{
      .failure_rate = goodput::failure_rate(input_.request->failure_rate, alltoall::count_nodes(planned_.run.topology)),
      .restart_time = goodput::kDefaultRestartTime,
      .checkpoint_time = stall_,
      .step = step};
  return expect_progress(step * planned_.run.recipe.steps, hazards).interval;
}

Checkpointer::Due Checkpointer::due(int step) {
  struct Status {
    bool late;
    bool writing;
    bool stop;
  };
  const std::vector<Status> all = world_.all_gather_value(
      Status{interval_ && since_saving_.elapsed() >= *interval_, writer_.busy(), stop_requested()});
  const bool writing = std::ranges::any_of(all, &Status::writing);
  const bool stop = std::ranges::any_of(all, &Status::stop);
  if (!writing) settle();
  const std::optional<int> every = input_.steps_between_saves();
  const bool periodic = every ? step % std::max(*every, 1) == 0 : all.front().late && !writing;
  return {input_.saves() && (periodic || stop || is_milestone(step, input_)), stop};
}

bool Checkpointer::settle() {
  const auto outcome = writer_.take_outcome();
  if (!outcome) return true;
  if (logger_ != nullptr) logger_->add_checkpoint(*outcome, stall_, interval_);
  return outcome->failure.empty();
}

bool Checkpointer::save(train::Trainer& trainer, const Request& request, bool wait) {
  const Stopwatch stopwatch;
  settle();
  wait = wait || !has_room_;
  std::vector<train::Fragment> state = trainer.state_to_save();
  for (train::Fragment& fragment : state) {
    fragment.values = fragment.values.to(at::kCPU, at::kFloat, /*non_blocking=*/false, /*copy=*/!wait);
  }
  const int step = request.progress.step;
  writer_.start(
      state, {step, describe_run(input_, planned_.run, trainer.balance_to_save(), request.progress), request.retention,
              logger_ != nullptr ? logger_->metrics_flusher() : nullptr, is_milestone(step, input_)});
  state.clear();
  if (wait) writer_.wait();
  stall_ = stopwatch.elapsed();
  if (!input_.request->checkpoint_every) interval_ = best_interval();
  since_saving_.lap();
  return !wait || settle();
}

}  // namespace caravan::run
