#include "worker/model_files.h"

#include <filesystem>

#include "data/source.h"
#include "model/hub.h"
#include "nn/stage.h"
#include "train/checkpoint.h"
#include "worker/run_folder.h"

namespace caravan::worker {
namespace {

namespace fs = std::filesystem;

void read_weights(const std::string& folder, TrainInput& input) {
  input.weights = train::StoredWeights::open(folder);
  if (!input.weights) return;
  train::Run& run = input.run;
  if (input.weights->holds("e_score_correction_bias")) run.settings.router_bias = true;
  nn::Parameters whole_model;
  nn::declare_whole_model(run.model, run.settings, whole_model);
  const std::vector<std::string> unused = input.weights->check(whole_model);
  if (unused.empty()) return;
  input.warnings.push_back(fmt::format("the config has no use for {} in {}, such as {}",
                                       counted(std::ssize(unused), "tensor"), folder, quote(unused.front())));
}

bool looks_like_weights(const fs::path& file) {
  for (const char* const ending : {".safetensors", ".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack"}) {
    if (file.extension() == ending) return true;
  }
  return file.extension() == ".bin" && file.stem().string().find("model") != std::string::npos;
}

/// For a run that starts from the seed, although its user may think otherwise.
void warn_of_unread_weights(const fs::path& model, TrainInput& input) {
  std::error_code ignored;
  const bool is_file = fs::is_regular_file(model, ignored);
  for (const auto& entry : fs::directory_iterator(is_file ? fs::absolute(model).parent_path() : model, ignored)) {
    if (!looks_like_weights(entry.path())) continue;
    input.warnings.push_back(
        fmt::format("{} is not read, so the run starts from random weights. To start from stored ones, "
                    "name a folder that holds config.json and safetensors",
                    printable(entry.path().string())));
    return;
  }
}

/// What a run leaves beside its model is easily taken for one.
void refuse_other_results(const fs::path& model) {
  std::error_code ignored;
  const auto holds = [&](const fs::path& name) { return fs::exists(model / name, ignored); };
  if (holds("config.json")) return;
  if (holds("adapter_config.json")) {
    throw InputError(
        "MODEL {} is an adapter, not a whole model. To train it further, repeat its command with more --steps; to "
        "start from it, merge it into its base with PEFT's merge_and_unload",
        model.string());
  }
  if (holds("checkpoint.json") || fs::exists(RunFolder::record_path(model), ignored)) {
    throw InputError(
        "MODEL {} is a run or a checkpoint, not a model. To resume the run, repeat its command; to start from its "
        "result, name its final/ folder",
        model.string());
  }
}

model::Config local_config(const std::string& argument) {
  refuse_other_results(argument);
  return model::find_config(argument);
}

model::Config config_at(const model::HubId& id, const std::string& commit) {
  return {model::find_config(id.at(commit).text()).fields, id.text()};
}

bool resumes(const cli::Arguments& arguments) {
  return !arguments.has("--fresh") && !train::list_checkpoints(RunFolder::checkpoints_path(arguments["--out"])).empty();
}

}  // namespace

ModelFiles::ModelFiles(const cli::Arguments& arguments)
    : model_(model::find_hub_id(arguments["MODEL"])),
      tokenizer_(cli::tokenizer_id(arguments)),
      part_(arguments.has("--tokenizer") ? cli::HubPart::Weights : cli::HubPart::WeightsAndTokenizer),
      record_(arguments["--out"], (model_ || tokenizer_) && resumes(arguments)),
      config_(model_ ? config_at(*model_, record_.commit(*model_, part_)) : local_config(arguments["MODEL"])) {}

std::string ModelFiles::open(const cli::Arguments& arguments, TrainInput& input) const {
  // A slip in --data is better found before a long download.
  if (model_) data::find_source(arguments["--data"]);
  const std::string tokenizer = tokenizer_ ? record_.fetch(*tokenizer_, cli::HubPart::Tokenizer) : "";
  const std::string folder = model_ ? record_.fetch(*model_, part_) : config_.folder;
  if (!folder.empty()) read_weights(folder, input);
  if (!input.weights && model_)
    input.warnings.push_back(fmt::format("{} has no weights, so the run starts from random ones", config_.name));
  if (!input.weights) warn_of_unread_weights(arguments["MODEL"], input);
  return tokenizer_ ? tokenizer : folder;
}

}  // namespace caravan::worker
