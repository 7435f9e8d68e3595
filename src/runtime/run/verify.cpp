#include <ATen/ops/empty.h>

#include "base/progress.h"
#include "runtime/nn/chunk.h"
#include "runtime/run/commands.h"
#include "runtime/run/saved_run.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

/// Restores every weight and moment of the model through the reader that `train` resumes with, one tensor at a time.
/// Returns the number of parameters.
std::int64_t restore_all(train::Checkpoint& checkpoint) {
  const SavedRun saved(checkpoint);
  const model::Model model = model::read_model(saved.config());
  nn::Parameters parameters;
  nn::declare_whole_model(model, saved.model_args(model), parameters);

  std::int64_t count = 0;
  parameters.for_each_piece([&](const nn::Piece& piece, const nn::Parameter& parameter, const at::Tensor& /*values*/) {
    if (parameter.frozen) return;
    const bool trained = parameter.sharing != nn::Sharing::Untrained;
    const at::Tensor values = at::empty({nn::element_count(piece.shape)});
    for (const auto kind : trained ? all_values<train::StateKind>() : std::vector{train::StateKind::Weights}) {
      if (kind == train::StateKind::Variance && piece.is_projection && saved.optimizer() == framework::Optimizer::Muon)
        continue;
      checkpoint.read({kind, piece, 0, values});
      if (values.isfinite().all().item<bool>()) continue;
      throw train::Damaged("{}/{} has values that are not finite", name_of(kind), piece.name);
    }
    if (trained) count += values.numel();
  });
  return count;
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
