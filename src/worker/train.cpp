#include "base/progress.h"
#include "cli/options.h"
#include "cli/plan_file.h"
#include "report/plan_json.h"
#include "report/plan_text.h"
#include "report/run_report.h"
#include "worker/commands.h"
#include "worker/device.h"
#include "worker/launch.h"
#include "worker/train_loop.h"

namespace caravan::worker {
namespace {

/// All that a rank is given.
struct Request {
  TrainInput input;
  Watching watching;
  Seconds started;
  bool json = false;
};

void report_misfit(const PlannedRun& planned, bool json) {
  const auto remedies = search::find_remedies(planned.problem);
  cli::complain("the run would not fit in memory, so it was not started");
  cli::print(json ? report::estimate_json(planned.problem, planned.plan, remedies).indented() + '\n'
                  : report::estimate_text(planned.problem, planned.plan, remedies));
}

/// For a run that needed no more steps.
void report_complete(const Request& request, int steps, const report::Outcome& outcome) {
  const std::string model = RunFolder::model_path(request.input.out);
  if (request.json) {
    cli::print(report::with_outcome(Json::object({{"steps", steps}, {"model_folder", model}}), outcome).indented() +
               '\n');
    return;
  }
  cli::print(fmt::format("The run is already complete, after {}. The model is in {}\n{}", counted(steps, "step"), model,
                         report::outcome_text(outcome)));
}

/// Reports a run that ends at this checkpoint and has written its model, and returns whether it is one.
bool report_if_complete(const Request& request, const train::Checkpoint& checkpoint) {
  const Guard guard(request.watching, stored_guard(&checkpoint));
  const auto ending = guard.completion(checkpoint.step());
  if (!ending || !std::filesystem::exists(RunFolder::model_path(request.input.out))) return false;
  const RunRecord record(request.input.out);
  if (!record.ended(*ending, checkpoint.step())) return false;
  report::Outcome outcome{
      .ending = *ending, .model_step = record.model_step(), .time_to_target = record.time_to_target()};
  guard.describe(outcome);
  report_complete(request, checkpoint.step(), outcome);
  return true;
}

void report_result(const Request& request, const PlannedRun& planned, const Journal& journal) {
  const report::RunSummary summary = journal.summary();
  if (!journal.made_steps()) return report_complete(request, summary.steps, summary.outcome);
  cli::print(request.json ? report::run_json(summary, planned.plan, planned.run.job).indented() + '\n'
                          : report::run_text(summary, planned.plan, planned.run.job, request.input.on_gpu));
}

ExitCode train_rank(comm::Transport& transport, int threads, const Request& request) {
  const TrainInput& input = request.input;
  const comm::Group world = comm::Group::world(transport);
  const bool leads = world.index() == 0;
  Resumption resumption = input.fresh ? Resumption{} : find_checkpoint(world, input);
  train::Checkpoint* const checkpoint = resumption.checkpoint.get();
  if (checkpoint == nullptr && !resumption.damaged.empty()) {
    if (leads) cli::complain("no checkpoint is sound. Name another --out, or add --fresh to set that run aside");
    return ExitCode::BadInput;
  }
  const bool may_be_complete = leads && checkpoint != nullptr && resumption.damaged.empty();
  if (world.collect(may_be_complete && report_if_complete(request, *checkpoint) ? 1 : 0).front() != 0)
    return ExitCode::Done;

  const std::unique_ptr<train::Backend> backend = make_backend(transport, input.on_gpu, input.timeout);
  const PlannedRun planned = plan_run(*backend, threads, input, checkpoint);
  if (!planned.plan.fits()) {
    if (leads) report_misfit(planned, request.json);
    return ExitCode::NothingFits;
  }
  if (leads) announce(planned, input, checkpoint, threads);

  const Journal::Start start{request.started, checkpoint != nullptr ? checkpoint->step() + 1 : 1, threads};
  std::unique_ptr<Journal> journal;  // it holds the folder's lock, so it must outlive the loop and its writer
  TrainLoop loop(*backend, input, planned, request.watching, checkpoint);
  resumption.checkpoint.reset();  // its files would keep their room on the disk for as long as they are open
  if (leads) {
    journal = std::make_unique<Journal>(planned, input, request.watching, start);
    for (const std::filesystem::path& path : resumption.damaged) RunFolder::set_damaged_aside(path);
  }
  std::optional<ProgressNote> progress;
  if (leads) progress.emplace("training");
  const ExitCode code = loop.run(journal.get());
  if (leads && code == ExitCode::Done) report_result(request, planned, *journal);
  return code;
}

/// Fills in the job from `--plan`, and returns the ranks to start where neither `--ranks` nor a launcher says.
int complete_job(cli::Arguments& arguments) {
  if (!arguments.has("--plan")) {
    for (const char* const flag : {"--seq", "--global-batch"}) {
      if (!arguments.has(flag)) throw InputError("{} is required, unless --plan gives it", flag);
    }
    return 1;
  }
  const estimate::Problem planned = cli::read_plan_file(arguments["--plan"]).problem;
  arguments.set_default("--seq", std::to_string(planned.job.seq));
  arguments.set_default("--global-batch", std::to_string(planned.job.global_batch));
  return cli::is_one_machine(planned.cluster) ? planned.job.gpus : 1;
}

}  // namespace

ExitCode run_train(const cli::Arguments& typed) {
  cli::Arguments arguments = typed;
  const int ranks_here = complete_job(arguments);
  const Seconds started = unix_time();
  return launch(arguments, ranks_here, [&](int ranks) -> RankBody {
    TrainInput input = read_train_input(arguments, ranks);
    const Watching watching =
        read_watching(arguments, input.run.recipe.steps, input.data->has_validation(), input.saving.enabled());
    require_same_run(input);
    const auto request =
        std::make_shared<const Request>(Request{std::move(input), watching, started, arguments.has("--json")});
    return [request](comm::Transport& transport, int threads) { return train_rank(transport, threads, *request); };
  });
}

}  // namespace caravan::worker
