#include <ATen/ops/empty.h>

#include "base/progress.h"
#include "runtime/nn/chunk.h"
#include "runtime/run/commands.h"
#include "runtime/run/run_folder.h"
#include "runtime/train/checkpoint.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

/// Restores every weight and moment of the model through the reader that `train` resumes with, one tensor at a time.
/// Returns the number of parameters.
std::int64_t restore_all(train::Checkpoint& checkpoint) {
  const Field run = checkpoint.run();
  const model::Config config{Field::parse_json(run["config"].text(), run["config"].where())};
  const model::Model model = model::read_model(config);
  nn::ModelArgs model_args =
      nn::read_model_args(config, model, static_cast<int>(run["seq"].integer({1, model::kMaxSequence})));
  model_args.router_bias = run["router_bias"].flag();
  if (const Field lora = run["lora"]; lora.present()) {
    model_args.lora = nn::Lora{static_cast<int>(lora["rank"].integer({1, 1 << 16}))};
    for (const Field& target : lora["targets"].items()) model_args.lora->targets.push_back(target.text());
  }
  nn::Parameters parameters;
  nn::declare_whole_model(model, model_args, parameters);

  std::int64_t count = 0;
  parameters.for_each_piece([&](const nn::Piece& piece, const nn::Parameter& parameter, const at::Tensor& /*values*/) {
    if (parameter.frozen) return;
    const bool trained = parameter.sharing != nn::Sharing::Untrained;
    const at::Tensor values = at::empty({nn::element_count(piece.shape)});
    for (const auto kind : trained ? all_values<train::StateKind>() : std::vector{train::StateKind::Weights}) {
      checkpoint.read({kind, piece, 0, values});
      if (values.isfinite().all().item<bool>()) continue;
      throw train::Damaged("{}/{} has values that are not finite", name_of(kind), piece.name);
    }
    if (trained) count += values.numel();
  });
  return count;
}

std::vector<fs::path> checkpoints_at(const std::string& argument) {
  const fs::path path = (fs::path(argument) / "").parent_path();
  for (const fs::path& folder : {fs::path(RunFolder::checkpoints_path(path)), path}) {
    if (auto found = train::list_checkpoints(folder); !found.empty()) return found;
  }
  std::error_code ignored;
  const bool is_one = path.filename().string().starts_with("step-") || fs::exists(path / "checkpoint.json", ignored);
  if (is_one && fs::is_directory(path, ignored)) return {path};
  throw InputError("{} is no checkpoint, and holds none", quote(argument));
}

}  // namespace

Verification run_checkpoint_verify(const VerifyRequest& request) {
  Verification result;
  for (const fs::path& path : checkpoints_at(request.path)) {
    const ProgressNote progress(fmt::format("restoring {}", path.filename().string()));
    try {
      train::Checkpoint checkpoint(path);
      checkpoint.check();
      result.checkpoints.push_back({path, checkpoint.step(), restore_all(checkpoint)});
    } catch (const train::Damaged& error) {
      result.checkpoints.push_back({.path = path, .damage = error.what()});
    }
  }
  return result;
}

}  // namespace caravan::run
