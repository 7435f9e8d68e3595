#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>

#include "runtime/accept/checks.h"
#include "runtime/comm/thread_transport.h"
#include "runtime/run/resume.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/train_input.h"
#include "runtime/run/train_plan.h"
#include "runtime/train/checkpoint_writer.h"
#include "runtime/train/gpu/process_groups.h"

namespace caravan::accept {
namespace {

namespace fs = std::filesystem;

constexpr int kSteps = 10;
constexpr int kSavedStep = 7;
/// The first steps fill caches and pools.
constexpr int kUntimedSteps = 2;
/// Below this share of the predicted speed a check warns. A run this short on a busy host is too noisy to fail by.
constexpr double kWarnBelow = 0.7;

/// The same device, in a job of one rank.
class LoneBackend : public train::Backend {
 public:
  LoneBackend(comm::Transport& transport, Backend& whole) : Backend(transport), whole_(whole) {}

  at::Device device() const override { return whole_.device(); }
  bool computes_on_cpu() const override { return whole_.computes_on_cpu(); }
  std::shared_ptr<train::ProcessGroup> process_group(const std::vector<Rank>& members,
                                                     comm::CommunicatorId communicator) override {
    if (device().is_cpu()) return Backend::process_group(members, communicator);
    return std::make_shared<train::gpu::StagedProcessGroup>(comm::Group(transport(), members, communicator));
  }
  std::unique_ptr<train::Stream> stream() override { return whole_.stream(); }
  std::unique_ptr<train::Timer> timer() override { return whole_.timer(); }

 private:
  Backend& whole_;
};

/// Data parallelism with the same work for each rank, however many there are.
class Trial {
 public:
  Trial(train::Backend& backend, int threads, const cluster::Cluster& cluster, const std::string& text)
      : backend_(backend),
        input_(read_input(backend, cluster, text)),
        planned_(run::plan_run(backend, threads, input_, nullptr)) {}

  const estimate::Plan& plan() const { return planned_.plan; }
  const std::string& model() const { return planned_.run.model.name; }
  const std::vector<double>& losses() const { return losses_; }
  /// The median.
  Seconds step_time() const {
    std::vector<Seconds> times(times_.begin() + kUntimedSteps, times_.end());
    std::ranges::sort(times);
    return times[times.size() / 2];
  }

  /// Saves on the way into `out`, unless that is empty. Returns why it could not, or nothing.
  std::string train(const std::string& out) {
    input_.out = out;
    train::Trainer trainer(backend_, planned_.run, *input_.data);
    trainer.initialize();
    std::string failure;
    for (int step = 1; step <= kSteps; ++step) {
      const train::StepResult result = trainer.step(step);
      losses_.push_back(result.loss);
      times_.push_back(result.time);
      if (step == kSavedStep && !out.empty()) failure = save(trainer);
    }
    trainer.await_updates();
    return failure;
  }

  /// The largest relative change of a loss when a new trainer goes on from the checkpoint; nothing if that is damaged.
  std::optional<double> repeat_from_checkpoint() {
    const run::Resumption found = run::find_checkpoint(comm::Group::world(backend_.transport()), input_);
    if (!found.checkpoint) return std::nullopt;
    train::Trainer trainer(backend_, planned_.run, *input_.data);
    trainer.restore(*found.checkpoint, std::nullopt, {});
    double largest = 0;
    for (int step = kSavedStep + 1; step <= kSteps; ++step) {
      const double change = std::abs(trainer.step(step).loss / losses_[step - 1] - 1);
      largest = std::max(largest, std::isfinite(change) ? change : 1);
    }
    trainer.await_updates();
    return largest;
  }

 private:
  static run::TrainInput read_input(train::Backend& backend, const cluster::Cluster& cluster, const std::string& text) {
    const bool on_cpu = backend.device().is_cpu();
    const bool small = backend.computes_on_cpu();
    const int ranks = backend.transport().size();
    const int sequences = small ? 8 : 2;
    using Train = run::TrainSettings;
    run::TrainRequest request;
    request.set(&Train::model, small ? "tiny-moe" : "qwen3-0.6b")
        .set(&Train::device, on_cpu ? run::Device::Cpu : run::Device::Cuda)
        .set(&Train::precision, on_cpu ? cluster::Precision::Fp32 : cluster::Precision::Bf16)
        .set(&Train::seq, small ? 128 : 2048)
        .set(&Train::lr, small ? 1e-3 : 1e-4)
        .set(&Train::layout,
             layout::LayoutChoices().set(&layout::Layout::micro_batch, sequences).set(&layout::Layout::zero, 1))
        .set(&Train::global_batch, sequences * ranks)
        .set(&Train::steps, kSteps)
        .set(&Train::data, {text})
        .set(&Train::tokenizer, "bytes")
        .set(&Train::out, fs::path(text).replace_filename("out"));
    run::TrainInput input = run::read_train_input(request, ranks);
    input.cluster = cluster;
    return input;
  }

  std::string save(train::Trainer& trainer) const {
    std::vector<train::Fragment> state = trainer.state_to_save();
    for (train::Fragment& fragment : state) fragment.values = fragment.values.to(at::kCPU, at::kFloat);
    train::CheckpointWriter writer(backend_.transport(), run::RunFolder::checkpoints_path(input_.out));
    writer.start(state, {.step = kSavedStep, .run = Json::object()});
    return writer.take_outcome().value().failure;
  }

  train::Backend& backend_;
  run::TrainInput input_;
  run::PlannedRun planned_;
  std::vector<double> losses_;
  std::vector<Seconds> times_;
};

/// A folder that rank 0 makes, if all ranks can see it.
struct SharedFolder {
  SharedFolder(const comm::Group& world, const fs::path& parent) {
    try {
      if (world.index() == 0) owned.emplace(parent);
    } catch (const RunError& error) {
      obstacle = error.what();
    }
    path = world.all_gather_text(owned ? fs::absolute(owned->path()).string() : "").front();
    std::error_code ignored;
    const std::vector<int> seen = world.all_gather_value(fs::exists(path, ignored) ? 1 : 0);
    const auto blind = std::ranges::find(seen, 0);
    if (blind == seen.end()) return;
    path.clear();
    if (!obstacle.empty()) return;
    obstacle = fmt::format("rank {} does not see what rank 0 writes in {}; name a shared folder with --storage",
                           blind - seen.begin(), parent.string());
  }

  std::optional<ScratchFolder> owned;
  std::string path;
  /// Why `path` is empty.
  std::string obstacle;
};

Check unrun(std::string name, std::string reason = "") {
  return {.layer = Layer::Training, .name = std::move(name), .detail = std::move(reason)};
}

Check judge_loss(const Trial& trial) {
  const std::vector<double>& losses = trial.losses();
  Check check = unrun("training_loss", fmt::format("{} went from {:.3f} to {:.3f} in {} steps", trial.model(),
                                                   losses.front(), losses.back(), kSteps));
  check.status = losses.back() < losses.front() ? Status::Pass : Status::Fail;
  return check;
}

Check judge_step_time(const Trial& trial) {
  const double share = trial.plan().step_time / trial.step_time();
  return {Layer::Training,
          "step_time",
          share < kWarnBelow ? Status::Warn : Status::Pass,
          trial.step_time().value(),
          trial.plan().step_time.value(),
          Unit::Time,
          fmt::format("{} ran at {:.0f}% of the predicted speed", trial.model(), 100 * share)};
}

Check check_restore(Trial& trial, const std::string& save_failure, bool on_cpu) {
  Check check = unrun("checkpoint_restore");
  const std::optional<double> change = save_failure.empty() ? trial.repeat_from_checkpoint() : std::nullopt;
  // A GPU's attention adds its gradients in no fixed order.
  const double allowed = on_cpu ? 0 : 2e-3;
  check.status = change && *change <= allowed ? Status::Pass : Status::Fail;
  if (!change) {
    check.detail = save_failure.empty() ? "the checkpoint was damaged when it was read back"
                                        : fmt::format("the checkpoint could not be written: {}", save_failure);
    return check;
  }
  check.detail = fmt::format("steps {} to {} had {} after a restore", kSavedStep + 1, kSteps,
                             *change == 0 ? "the same losses" : fmt::format("losses within {:.1e}", *change));
  return check;
}

/// All ranks train alone at the same time, so that they share cores and memory as they did together.
Check check_scaling(train::Backend& backend, int threads, const Trial& together, const std::string& text,
                    const cluster::Cluster& cluster) {
  const comm::Group world = comm::Group::world(backend.transport());
  if (world.size() == 1) return unrun("scaling_efficiency", "it takes two ranks");
  Seconds own;
  Seconds predicted;
  world.barrier();
  comm::run_on_threads(1, Seconds(600), [&](comm::Transport& transport) {
    LoneBackend lone(transport, backend);
    Trial trial(lone, threads, cluster, text);
    trial.train("");
    own = trial.step_time();
    predicted = trial.plan().step_time;
  });
  std::vector<Seconds> times = world.all_gather_value(own);
  std::ranges::sort(times);
  const Seconds alone = times[(times.size() - 1) / 2];
  const double measured = alone / together.step_time();
  const double expected = predicted / together.plan().step_time;
  return {Layer::Training,
          "scaling_efficiency",
          measured < kWarnBelow * expected ? Status::Warn : Status::Pass,
          measured,
          expected,
          Unit::Ratio,
          fmt::format("a rank's share of a step takes {} alone, and {} among {} ranks", to_string(alone),
                      to_string(together.step_time()), world.size())};
}

}  // namespace

std::string write_sample_text(const fs::path& folder, std::size_t bytes) {
  std::string text;
  for (std::int64_t i = 0; text.size() < bytes; ++i) text += fmt::format("{} squared is {}.\n", i, i * i);
  std::string path = folder / "squares.txt";
  write_text(path, text);
  return path;
}

Checks check_training(train::Backend& backend, int threads, const cluster::Cluster& cluster, const fs::path& storage) {
  const comm::Group world = comm::Group::world(backend.transport());
  const ScratchFolder local;
  constexpr std::size_t kBytesPerRank = 8192;  // more than a step takes
  const std::string text = write_sample_text(local.path(), kBytesPerRank * (world.size() + kSteps));
  Trial trial(backend, threads, cluster, text);
  if (!trial.plan().fits()) {
    Checks checks;
    for (const char* const name : {"training_loss", "step_time", "checkpoint_restore", "scaling_efficiency"})
      checks.push_back(unrun(name, fmt::format("{} does not fit in a rank's memory", trial.model())));
    return checks;
  }
  const SharedFolder out(world, storage);
  const std::string save_failure = trial.train(out.path);
  Checks checks{judge_loss(trial), judge_step_time(trial)};
  checks.push_back(out.path.empty() ? unrun("checkpoint_restore", out.obstacle)
                                    : check_restore(trial, save_failure, backend.device().is_cpu()));
  checks.push_back(check_scaling(backend, threads, trial, text, cluster));
  return checks;
}

}  // namespace caravan::accept
