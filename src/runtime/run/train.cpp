#include <poll.h>
#include <unistd.h>

#include "base/progress.h"
#include "base/report/output.h"
#include "plan/answer.h"
#include "plan/plan_file.h"
#include "plan/problem_request.h"
#include "run/run_report.h"
#include "runtime/run/checkpointer.h"
#include "runtime/run/commands.h"
#include "runtime/run/device.h"
#include "runtime/run/inheritance.h"
#include "runtime/run/launch.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/signals.h"
#include "runtime/run/train_loop.h"
#include "runtime/run/train_plan.h"

namespace caravan::run {
namespace {

/// All that a rank is given.
struct Prepared {
  TrainInput input;
  std::optional<ResumeNote> resume_note;
  /// Of `--out`, when all this was read.
  std::string folder_state;
  Seconds started;
};

/// That nobody reads it any more is no failure of the run.
void print_result(const TrainResult& result, const Output& output) {
  try {
    present(result, output);
  } catch (const RunError&) {
    if (pollfd reader{STDOUT_FILENO, 0, 0}; poll(&reader, 1, 0) != 1) throw;
  }
}

/// Reports a run that ends at this checkpoint and has written its model, and returns whether it is one.
bool report_if_complete(const TrainInput& input, const train::Checkpoint& checkpoint) {
  const SpikeDetector detector(input.watching, stored_detector(&checkpoint));
  const auto ending = detector.completion(checkpoint.step());
  const RunRecord record(input.out);
  if (!ending || !record.completed(*ending, checkpoint.step())) return false;
  TrainResult result{.steps = checkpoint.step(),
                     .model_folder = RunFolder::model_path(input.out),
                     .report_file = RunFolder::report_path(input.out),
                     .outcome = {.ending = *ending,
                                 .model_step = record.model_step(),
                                 .time_to_target = record.time_to_target(),
                                 .warnings = record.warnings()}};
  detector.describe(result.outcome, saved_steps(input.out));
  print_result(result, input.request->output);
  return true;
}

/// Thrown on every rank, once rank 0 has said why.
struct Refused : std::exception {};

void refuse_together(const comm::Group& world, const std::function<void()>& check) {
  std::string own;
  try {
    check();
  } catch (const InputError& error) {
    own = error.what();
  }
  const std::string refusal = std::ranges::max(world.all_gather_text(own));
  if (refusal.empty()) return;
  if (world.index() == 0) complain(refusal);
  throw Refused();
}

/// Rank 0 takes the folder's lock. Returns whether the folder is still as every rank found it.
bool lock_unchanged(const comm::Group& world, const Prepared& prepared, std::optional<RunFolder::Lock>& lock) {
  refuse_together(world, [&] {
    if (world.index() == 0 && !lock) lock.emplace(prepared.input.out);
  });
  return std::ranges::min(
             world.all_gather_value(RunFolder::state(prepared.input.out) == prepared.folder_state ? 1 : 0)) == 1;
}

/// Its own run might remove it, and this one needs it at every start.
void keep_parent(const TrainInput& input) try {
  train::keep_for_good(input.parent.value().path(),
                       fmt::format("The run in {} starts from here", std::filesystem::absolute(input.out).string()));
} catch (const Error&) {
  say("Warning: MODEL cannot be marked as needed, since it cannot be written to. Keep it until this run has ended");
}

ExitCode train_planned(train::Backend& backend, int threads, const Prepared& prepared, const PlannedRun& planned,
                       Resumption resumption) {
  const TrainInput& input = prepared.input;
  const comm::Group world = comm::Group::world(backend.transport());
  const bool leads = world.index() == 0;
  train::Checkpoint* const checkpoint = resumption.checkpoint.get();
  const int step = checkpoint != nullptr ? checkpoint->step() : 0;
  refuse_together(world, [&] {
    if (input.parent && step == 0) train::Checkpoint(input.parent->path()).check({world.index(), world.size()});
    if (!leads) return;
    refuse_foreign_model(input.out);
    train::remove_unfinished(RunFolder::checkpoints_path(input.out));
    if (step > 0) std::filesystem::remove_all(RunFolder::draft_path(input.out));  // the checkpoint can make it again
    require_disk_room(input, step);
    if (input.parent) keep_parent(input);
    announce(planned, input, checkpoint, threads);
    if (prepared.resume_note && checkpoint != nullptr)
      announce_resume(*prepared.resume_note, *checkpoint, planned.run.layout, input);
  });

  Logger::Start start{prepared.started, step + 1, threads, input.warnings};
  std::ranges::copy(resumption.warnings, std::back_inserter(start.warnings));
  if (const auto warning = link_warning(backend)) start.warnings.push_back(*warning);
  std::unique_ptr<Logger> logger;  // it must outlive the loop and its writer
  TrainLoop loop(backend, input, planned, checkpoint);
  resumption.checkpoint.reset();  // its files would keep their room on the disk for as long as they are open
  if (leads) {
    logger = std::make_unique<Logger>(planned, input, start);
    for (const std::filesystem::path& path : resumption.damaged) train::set_aside(path, "damaged");
  }
  std::optional<ProgressNote> progress;
  if (leads) progress.emplace("training");
  const ExitCode code = loop.run(logger.get());
  if (leads && code == ExitCode::Done) print_result(logger->result(), input.request->output);
  return code;
}

/// Nothing if another run has used the folder since the input was read.
std::optional<ExitCode> try_training(comm::Transport& transport, int threads, const Prepared& prepared) {
  const TrainInput& input = prepared.input;
  const comm::Group world = comm::Group::world(transport);
  const bool leads = world.index() == 0;
  std::optional<RunFolder::Lock> lock;
  const bool folder_exists = world.all_gather_value(std::filesystem::exists(input.out) ? 1 : 0).front() != 0;
  if (folder_exists && !lock_unchanged(world, prepared, lock)) return std::nullopt;

  Resumption resumption = input.request->fresh || !folder_exists ? Resumption{} : find_checkpoint(world, input);
  train::Checkpoint* const checkpoint = resumption.checkpoint.get();
  if (leads) std::ranges::for_each(resumption.warnings, [](const std::string& trouble) { say("Warning: " + trouble); });
  if (checkpoint == nullptr && !resumption.damaged.empty()) {
    if (leads) complain("no checkpoint is sound. Name another --out, or add --fresh to set that run aside");
    return ExitCode::BadInput;
  }
  const bool may_be_complete = leads && checkpoint != nullptr && resumption.damaged.empty();
  if (world.all_gather_value(may_be_complete && report_if_complete(input, *checkpoint) ? 1 : 0).front() != 0)
    return ExitCode::Done;

  const std::unique_ptr<train::Backend> backend = make_backend(transport, input.on_gpu, input.request->timeout);
  const PlannedRun planned = plan_run(*backend, threads, input, checkpoint);
  if (!planned.plan.fits()) {
    if (leads) {
      complain("the run would not fit in memory, so it was not started");
      present(plan::Estimate(planned.problem, {planned.plan}), input.request->output);
    }
    return ExitCode::NothingFits;
  }
  if (!folder_exists && !lock_unchanged(world, prepared, lock)) return std::nullopt;
  return train_planned(*backend, threads, prepared, planned, std::move(resumption));
}

/// The ranks to start where neither `--ranks` nor a launcher says.
int default_ranks(const TrainSettings& given) {
  if (!given.plan) return 1;
  const estimate::Problem planned = plan::read_plan_file(*given.plan).problem;
  return plan::is_one_machine(planned.cluster) ? planned.job.gpus : 1;
}

std::shared_ptr<const Prepared> prepare(const TrainRequest& typed, int ranks, Seconds started) {
  RunFolder::check(typed->out);
  auto prepared = std::make_shared<Prepared>();
  prepared->folder_state = RunFolder::state(typed->out);
  prepared->started = started;
  if (typed->fresh || saved_steps(typed->out).empty()) refuse_foreign_results(typed->out);
  const Inheritance inheritance(typed);
  try {
    prepared->input = read_train_input(inheritance.request(), ranks);
  } catch (const InputError& error) {
    throw InputError("{}", inheritance.explain(error.what()));
  }
  refuse_inputs_among_results(inheritance.request());
  require_same_run(prepared->input);
  prepared->resume_note = inheritance.settle(prepared->input);
  return prepared;
}

ExitCode train_rank(comm::Transport& transport, int threads, const TrainRequest& typed,
                    std::shared_ptr<const Prepared> prepared) try {
  while (true) {
    if (const auto code = try_training(transport, threads, *prepared)) return *code;
    const comm::Group world = comm::Group::world(transport);
    refuse_together(world, [&] { prepared = prepare(typed, world.size(), prepared->started); });
  }
} catch (const Refused&) {
  return ExitCode::BadInput;
}

}  // namespace

ExitCode run_train(const TrainRequest& typed) {
  outlive_closed_pipes();
  const Seconds started = unix_time();
  const TrainRequest request = Inheritance(typed).request();
  const auto prepare_ranks = [&](int ranks) -> RankBody {
    return [&typed, prepared = prepare(typed, ranks, started)](comm::Transport& transport, int threads) {
      return train_rank(transport, threads, typed, prepared);
    };
  };
  return launch({static_cast<const RankSettings&>(*request), request.command_line}, default_ranks(*request),
                prepare_ranks, request->restarts);
}

}  // namespace caravan::run
