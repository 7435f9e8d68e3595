#include "base/scratch_folder.h"
#include "runtime/run/commands.h"
#include "runtime/run/device.h"
#include "runtime/run/launch.h"
#include "runtime/run/train_plan.h"

namespace caravan::run {
namespace {

struct Prepared {
  /// For tokenized texts.
  ScratchFolder folder;
  TrainInput input;
};

std::shared_ptr<const Prepared> prepare(TrainRequest request, int ranks) {
  auto prepared = std::make_shared<Prepared>();
  request.set(&TrainSettings::out, prepared->folder.path()).set(&TrainSettings::balance, Balance::Off);
  request.fill(&TrainSettings::global_batch, ranks * request->layout->micro_batch);
  prepared->input = read_train_input(request, ranks, nn::Purpose::Evaluating);
  // The planner knows no job without a backward pass. The nearest has frozen weights, and needs more memory.
  prepared->input.software.method = framework::Method::Lora;
  return prepared;
}

ExitCode evaluate(comm::Transport& transport, int threads, const TrainInput& input) {
  const comm::Group world = comm::Group::world(transport);
  const bool leads = world.index() == 0;
  const std::unique_ptr<train::Backend> backend = make_backend(transport, input.on_gpu, input.request->timeout);
  const PlannedRun planned = plan_run(*backend, threads, input, nullptr);
  const Bytes room = planned.problem.cluster.accelerator.memory;
  if (std::ranges::any_of(planned.plan.stages,
                          [&](const estimate::Stage& stage) { return stage.memory.weights > room; })) {
    if (leads)
      complain(
          fmt::format("the weights would not fit in a rank's {}; add --ranks, or --precision bf16", to_string(room)));
    return ExitCode::NothingFits;
  }
  for (const std::string& warning : leads ? input.warnings : std::vector<std::string>()) say("Warning: " + warning);

  std::optional<train::Checkpoint> checkpoint;
  if (input.parent) checkpoint.emplace(input.parent->path()).check({world.index(), world.size()});
  train::Trainer trainer(*backend, planned.run, *input.data);
  trainer.initialize({input.weights.get(), checkpoint ? &*checkpoint : nullptr});
  const std::optional<double> loss = trainer.evaluate();
  trainer.await_updates();
  if (!loss || !std::isfinite(*loss)) {
    if (leads)
      complain(loss ? "the loss is not finite; check the weights and the config" : "no token of --data has a loss");
    return loss ? ExitCode::Failed : ExitCode::BadInput;
  }
  if (!leads) return ExitCode::Done;
  EvaluatedModel result{input.request->model, *loss, 0, input.run.job.seq};
  for (std::int64_t i = 0; i < input.data->validation_samples(); ++i)
    result.tokens += input.data->counted_validation_targets(i);
  present(result, input.request->output);
  return ExitCode::Done;
}

}  // namespace

ExitCode run_evaluate(const EvaluateRequest& typed) {
  const TrainRequest request = as_training(typed);
  return launch({static_cast<const RankSettings&>(*request), request.command_line}, 1, [&](int ranks) -> RankBody {
    return [prepared = prepare(request, ranks)](comm::Transport& transport, int threads) {
      return evaluate(transport, threads, prepared->input);
    };
  });
}

}  // namespace caravan::run
