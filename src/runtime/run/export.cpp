#include <ATen/ops/empty.h>

#include "base/progress.h"
#include "data/tokenizer.h"
#include "runtime/nn/chunk.h"
#include "runtime/run/commands.h"
#include "runtime/run/new_folder.h"
#include "runtime/run/saved_run.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

train::Companions companions_for(const ExportRequest& request, const SavedRun& saved) {
  train::Companions companions = saved.companions();
  if (request.tokenizer) {
    companions.tokenizer = data::find_tokenizer(request.tokenizer, "").path;
  } else if (std::error_code ignored; !companions.tokenizer.empty() && !fs::exists(companions.tokenizer, ignored)) {
    throw InputError("the run's tokenizer was {}, which is gone; name it with --tokenizer",
                     printable(companions.tokenizer));
  }
  return companions;
}

}  // namespace

WrittenModel run_checkpoint_export(const ExportRequest& request) {
  train::Checkpoint checkpoint(checkpoints_at(request.checkpoint).front());
  const SavedRun saved(checkpoint);
  const model::Config config = saved.config();
  const model::Model model = model::read_model(config);
  const nn::ModelArgs model_args = saved.model_args(model);
  const train::Companions companions = companions_for(request, saved);
  const at::ScalarType type = request.save_type ? scalar_type_of(*request.save_type) : saved.save_type();
  nn::Parameters whole_model;
  nn::declare_whole_model(model, model_args, whole_model);
  std::vector<const nn::Piece*> pieces;
  WrittenModel result{request.folder,
                      fmt::format("the {} of step {}", saved.is_adapter() ? "adapter" : "model", saved.step()),
                      model.family, 0, !companions.tokenizer.empty()};
  whole_model.for_each_piece([&](const nn::Piece& piece, const nn::Parameter& parameter, const at::Tensor&) {
    if (!parameter.frozen) result.parameters += nn::element_count(pieces.emplace_back(&piece)->shape);
  });
  const bool was_in_fp32 = saved.settings()->precision == cluster::Precision::Fp32;
  const auto values_of = [&](const nn::Piece& piece) {
    const at::Tensor values = at::empty({nn::element_count(piece.shape)});
    checkpoint.read({train::StateKind::Weights, piece, 0, values});
    at::Tensor converted = train::values_to_save(piece, values, type, was_in_fp32);
    if (converted.isfinite().all().item<bool>()) return converted;
    throw InputError("{} has values that are too large for that type; add --save-type bf16 or fp32", piece.name);
  };

  const ProgressNote progress("writing the model");
  const double bytes = static_cast<double>(result.parameters) * static_cast<double>(c10::elementSize(type));
  write_new_folder(request.folder, bytes, [&](const fs::path& folder) {
    checkpoint.check();
    if (model_args.lora) {
      train::NamedTensors tensors;
      for (const nn::Piece* piece : pieces) train::add_in_stored_form(tensors, *piece, values_of(*piece));
      train::save_adapter(tensors, *model_args.lora, saved.base(), folder);
    } else {
      train::save_weights(whole_model, values_of, folder);
      train::save_config(config.fields.to_json(), model_args.tensors, type, false, folder);
    }
    train::save_companions(companions, folder);
  });
  return result;
}

}  // namespace caravan::run
