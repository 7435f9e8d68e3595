#include <poll.h>
#include <unistd.h>

#include "base/progress.h"
#include "base/report/output.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cli/outputs.h"
#include "cli/typed_command.h"
#include "plan/answer.h"
#include "plan/plan_file.h"
#include "run/run_report.h"
#include "runtime/run/commands.h"
#include "runtime/run/device.h"
#include "runtime/run/disk_room.h"
#include "runtime/run/inheritance.h"
#include "runtime/run/launch.h"
#include "runtime/run/ownership.h"
#include "runtime/run/signals.h"
#include "runtime/run/start_summary.h"
#include "runtime/run/train_loop.h"
#include "search/bottleneck.h"

namespace caravan::run {
namespace {

/// All that a rank is given.
struct Request {
  TrainInput input;
  Watching watching;
  /// What a resumed run inherits and changes, in lines.
  std::vector<std::string> inheritance;
  /// Of `--out`, when all this was read.
  std::string folder_state;
  Seconds started;
  bool json = false;
};

/// That nobody reads it any more is no failure of the run.
void print_result(std::string_view text) {
  try {
    print(text);
  } catch (const RunError&) {
    if (pollfd output{STDOUT_FILENO, 0, 0}; poll(&output, 1, 0) != 1) throw;
  }
}

void report_misfit(const PlannedRun& planned, bool json) {
  complain("the run would not fit in memory, so it was not started");
  present(plan::Estimate(planned.problem, {planned.plan}), {.json = json});
}

/// For a run that needed no more steps.
void report_complete(const Request& request, int steps, const Outcome& outcome) {
  const std::string model = RunFolder::model_path(request.input.out);
  const std::string page = RunFolder::report_path(request.input.out);
  if (request.json) {
    const Json result = Json::object({{"steps", steps}, {"model_folder", model}, {"report", page}});
    return print_result(with_outcome(result, outcome).indented() + '\n');
  }
  print_result(fmt::format("The run is already complete, after {}. The model is in {}\n{}", counted(steps, "step"),
                           model, outcome_text(outcome)));
}

/// Reports a run that ends at this checkpoint and has written its model, and returns whether it is one.
bool report_if_complete(const Request& request, const train::Checkpoint& checkpoint) {
  const Guard guard(request.watching, stored_guard(&checkpoint));
  const auto ending = guard.completion(checkpoint.step());
  const RunRecord record(request.input.out);
  if (!ending || !record.completed(*ending, checkpoint.step())) return false;
  Outcome outcome{.ending = *ending,
                  .model_step = record.model_step(),
                  .time_to_target = record.time_to_target(),
                  .warnings = record.warnings()};
  guard.describe(outcome, saved_steps(request.input.out));
  report_complete(request, checkpoint.step(), outcome);
  return true;
}

void report_result(const Request& request, const PlannedRun& planned, const Journal& journal) {
  const RunSummary summary = journal.summary();
  if (!journal.made_steps()) return report_complete(request, summary.steps, summary.outcome);
  print_result(request.json ? run_json(summary, planned.plan, planned.run.job).indented() + '\n'
                            : run_text(summary, planned.plan, planned.run.job, request.input.on_gpu));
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
bool lock_unchanged(const comm::Group& world, const Request& request, std::optional<RunFolder::Lock>& lock) {
  refuse_together(world, [&] {
    if (world.index() == 0 && !lock) lock.emplace(request.input.out);
  });
  return std::ranges::min(
             world.all_gather_value(RunFolder::state(request.input.out) == request.folder_state ? 1 : 0)) == 1;
}

ExitCode train_planned(train::Backend& backend, int threads, const Request& request, const PlannedRun& planned,
                       Resumption resumption) {
  const TrainInput& input = request.input;
  const comm::Group world = comm::Group::world(backend.transport());
  const bool leads = world.index() == 0;
  train::Checkpoint* const checkpoint = resumption.checkpoint.get();
  const int step = checkpoint != nullptr ? checkpoint->step() : 0;
  refuse_together(world, [&] {
    if (!leads) return;
    refuse_foreign_model(input.out);
    train::remove_unfinished(RunFolder::checkpoints_path(input.out));
    if (step > 0) std::filesystem::remove_all(RunFolder::draft_path(input.out));  // the checkpoint can make it again
    require_disk_room(input, step);
    announce(planned, input, checkpoint, threads);
    std::ranges::for_each(request.inheritance, say);
  });

  Journal::Start start{request.started, step + 1, threads, input.warnings};
  std::ranges::copy(resumption.warnings, std::back_inserter(start.warnings));
  if (const auto warning = link_warning(backend)) start.warnings.push_back(*warning);
  std::unique_ptr<Journal> journal;  // it must outlive the loop and its writer
  TrainLoop loop(backend, input, planned, request.watching, checkpoint);
  resumption.checkpoint.reset();  // its files would keep their room on the disk for as long as they are open
  if (leads) {
    journal = std::make_unique<Journal>(planned, input, request.watching, start);
    for (const std::filesystem::path& path : resumption.damaged) train::set_aside(path, "damaged");
  }
  std::optional<ProgressNote> progress;
  if (leads) progress.emplace("training");
  const ExitCode code = loop.run(journal.get());
  if (leads && code == ExitCode::Done) report_result(request, planned, *journal);
  return code;
}

/// Nothing if another run has used the folder since the request was read.
std::optional<ExitCode> try_training(comm::Transport& transport, int threads, const Request& request) {
  const TrainInput& input = request.input;
  const comm::Group world = comm::Group::world(transport);
  const bool leads = world.index() == 0;
  std::optional<RunFolder::Lock> lock;
  const bool folder_exists = world.all_gather_value(std::filesystem::exists(input.out) ? 1 : 0).front() != 0;
  if (folder_exists && !lock_unchanged(world, request, lock)) return std::nullopt;

  Resumption resumption = input.fresh || !folder_exists ? Resumption{} : find_checkpoint(world, input);
  train::Checkpoint* const checkpoint = resumption.checkpoint.get();
  if (leads) std::ranges::for_each(resumption.warnings, [](const std::string& trouble) { say("Warning: " + trouble); });
  if (checkpoint == nullptr && !resumption.damaged.empty()) {
    if (leads) complain("no checkpoint is sound. Name another --out, or add --fresh to set that run aside");
    return ExitCode::BadInput;
  }
  const bool may_be_complete = leads && checkpoint != nullptr && resumption.damaged.empty();
  if (world.all_gather_value(may_be_complete && report_if_complete(request, *checkpoint) ? 1 : 0).front() != 0)
    return ExitCode::Done;

  const std::unique_ptr<train::Backend> backend = make_backend(transport, input.on_gpu, input.timeout);
  const PlannedRun planned = plan_run(*backend, threads, input, checkpoint);
  if (!planned.plan.fits()) {
    if (leads) report_misfit(planned, request.json);
    return ExitCode::NothingFits;
  }
  if (!folder_exists && !lock_unchanged(world, request, lock)) return std::nullopt;
  return train_planned(*backend, threads, request, planned, std::move(resumption));
}

/// Fills in the job from `--plan`, and returns the ranks to start where neither `--ranks` nor a launcher says.
int complete_job(cli::Arguments& arguments) {
  if (!arguments.has("--plan")) {
    for (const char* const flag : {"--seq", "--global-batch"}) {
      if (!arguments.has(flag)) throw InputError("{} is required, unless --plan gives it", flag);
    }
    return 1;
  }
  const estimate::Problem planned = plan::read_plan_file(arguments["--plan"]).problem;
  arguments.set_default("--seq", std::to_string(planned.job.seq));
  arguments.set_default("--global-batch", std::to_string(planned.job.global_batch));
  return cli::is_one_machine(planned.cluster) ? planned.job.gpus : 1;
}

std::shared_ptr<const Request> read_request(const cli::Arguments& typed, int ranks, Seconds started) {
  const std::string& out = typed["--out"];
  RunFolder::check(out);
  std::string state = RunFolder::state(out);
  if (typed.has("--fresh") || saved_steps(out).empty()) refuse_foreign_results(out);
  const Inheritance inheritance(typed);
  cli::Arguments arguments = inheritance.arguments();
  complete_job(arguments);
  TrainInput input;
  Watching watching;
  try {
    input = read_train_input(arguments, ranks);
    watching = read_watching(arguments, input.run.recipe.steps, *input.data, input.saving.enabled());
  } catch (const InputError& error) {
    throw InputError("{}", inheritance.explain(error.what()));
  }
  cli::check_outputs(cli::train_command(), arguments, std::nullopt);  // now with the inherited inputs
  refuse_inputs_among_results(arguments);
  require_same_run(input);
  std::vector<std::string> lines = inheritance.settle(input, watching);
  return std::make_shared<const Request>(
      Request{std::move(input), watching, std::move(lines), std::move(state), started, typed.has("--json")});
}

ExitCode train_rank(comm::Transport& transport, int threads, const cli::Arguments& typed,
                    std::shared_ptr<const Request> request) try {
  while (true) {
    if (const auto code = try_training(transport, threads, *request)) return *code;
    const comm::Group world = comm::Group::world(transport);
    refuse_together(world, [&] { request = read_request(typed, world.size(), request->started); });
  }
} catch (const Refused&) {
  return ExitCode::BadInput;
}

}  // namespace

ExitCode run_train(const cli::Arguments& typed) {
  outlive_closed_pipes();
  const Seconds started = unix_time();
  cli::Arguments arguments = Inheritance(typed).arguments();
  const int ranks_here = complete_job(arguments);
  return launch(
      cli::read_request<run::RanksRequest>(arguments), ranks_here,
      [&](int ranks) -> RankBody {
        return [&typed, request = read_request(typed, ranks, started)](comm::Transport& transport, int threads) {
          return train_rank(transport, threads, typed, request);
        };
      },
      arguments.count("--restarts", 0, 1'000'000).value_or(0));
}

}  // namespace caravan::run
