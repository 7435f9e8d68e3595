#include "runtime/run/model_files.h"

#include <algorithm>
#include <filesystem>
#include <string>

#include "base/fields.h"
#include "base/json_writer.h"
#include "base/presets.h"
#include "data/source.h"
#include "data/tokenizer.h"
#include "model/hub.h"
#include "runtime/nn/chunk.h"
#include "runtime/run/model_config.h"
#include "runtime/run/resume.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/stop_tokens.h"
#include "runtime/train/checkpoint.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

/// "with AWQ", or nothing if the config does not say.
std::string quantiser(const Field& config) {
  const Field settings = config["quantization_config"];
  if (!settings.is_table() || !settings["quant_method"].is_text()) return "";
  std::string method = printable(settings["quant_method"].text());
  constexpr std::size_t kLongestAcronym = 5;
  if (method.size() <= kLongestAcronym)
    std::ranges::transform(method, method.begin(), [](unsigned char c) { return std::toupper(c); });
  return " with " + method;
}

/// Returns the stored tensors that the model has no use for.
std::vector<std::string> check_weights(const model::Config& config, const TrainInput& input) {
  const auto refuse_quantised = [&] {
    throw InputError(
        "{} is quantised{}, and of such forms the trainer reads only FP8 in blocks and gpt-oss's MXFP4. Name the model "
        "that it was "
        "made from",
        config.name, quantiser(config.fields));
  };
  for (const char* const ending :
       {".qweight", ".weight_packed", ".weight_scale", ".weight_scale_inv", ".scales", ".absmax", ".SCB"}) {
    if (input.weights->holds(ending)) refuse_quantised();
  }
  nn::Parameters whole_model;
  nn::declare_whole_model(input.run.model, input.run.model_args, whole_model);
  try {
    return input.weights->check(whole_model);
  } catch (const InputError&) {
    // Weights that were converted back often keep their config, so that alone proves nothing.
    if (config.fields["quantization_config"].present() && !input.weights->is_quantised()) refuse_quantised();
    throw;
  }
}

Field config_of(const TrainInput& input) { return Field::parse_json(input.config_json, "MODEL"); }

void untie_head(TrainInput& input) {
  input.run.model.tied_embeddings = false;
  input.config_json = changed(config_of(input), Json::object({{"tie_word_embeddings", false}})).to_json();
  input.warnings.emplace_back(
      "the config ties the head to the embedding, but the stored ones differ; as in transformers, they stay apart");
}

/// The config of the run that is resumed, which goes on as it began. Release 0.1.0 tied the head whatever was stored,
/// and left MTP layers out.
std::optional<model::Config> earlier_config(const TrainSettings& given) {
  const auto checkpoint = given.fresh ? std::nullopt : newest_checkpoint(given.out);
  return checkpoint ? std::optional(SavedRun(*checkpoint).config()) : std::nullopt;
}

bool began_tied(const TrainSettings& given) {
  const auto config = earlier_config(given);
  return config && config->fields["tie_word_embeddings"].flag(true);
}

bool trains_mtp_layers(const TrainInput& input) {
  const TrainSettings& given = *input.request;
  const auto earlier = earlier_config(given);
  // An adapter cannot hold them, and its base keeps its own.
  return given.mtp && given.method == framework::Method::Full &&
         input.run.model_args.purpose == nn::Purpose::Training &&
         !(earlier && model::read_model(*earlier).mtp_layers.empty());
}

void leave_out_mtp_layers(TrainInput& input) {
  if (!std::exchange(input.run.model.mtp_layers, {}).empty())
    input.config_json = without_mtp_layers(config_of(input)).to_json();
}

void follow_stored_mtp_layers(TrainInput& input) {
  train::Run& run = input.run;
  if (!has_mtp_layers(*input.weights)) {
    if (!run.model.mtp_layers.empty())
      input.warnings.emplace_back(
          "the config names multi-token-prediction layers, but the weights have none, so they are left out");
    leave_out_mtp_layers(input);
  } else if (run.model.mtp_layers.empty() && run.model_args.tensors.mtp_apart && trains_mtp_layers(input)) {
    // Qwen3-Next's weights have one that its config does not name.
    const Field config = changed(config_of(input), Json::object({{"num_nextn_predict_layers", 1}}));
    input.config_json = config.to_json();
    run.model.mtp_layers = model::read_model({config}).mtp_layers;
  }
}

/// MTP layers that are left out, or their copies of the vocabulary's tables, which the model's own stand for.
bool is_of_mtp(const std::string& name, const model::Model& model) {
  constexpr std::string_view kLayers = "model.layers.";
  const bool follows_layers =
      name.starts_with(kLayers) && std::strtol(name.c_str() + kLayers.size(), nullptr, 10) >= model.layer_count();
  const bool is_table = name.ends_with("embed_tokens.weight") || name.ends_with("shared_head.head.weight");
  return (follows_layers || name.starts_with("mtp.")) && (model.mtp_layers.empty() || is_table);
}

void read_weights(const model::Config& config, const std::string& folder, TrainInput& input) {
  input.weights = train::StoredWeights::open(folder, config.fields);
  if (!input.weights) return;
  train::Run& run = input.run;
  if (input.weights->holds("e_score_correction_bias")) run.model_args.router_bias = true;
  if (run.model.tied_embeddings && !input.weights->tie_head() && !began_tied(*input.request)) untie_head(input);
  follow_stored_mtp_layers(input);
  std::vector<std::string> unused = check_weights(config, input);
  if (has_mtp_layers(*input.weights))
    std::erase_if(unused, [&](const std::string& name) { return is_of_mtp(name, run.model); });
  const auto is_of_vision = [](const std::string& name) { return name.starts_with("model.visual."); };
  if (std::erase_if(unused, is_of_vision) > 0 && run.model_args.purpose == nn::Purpose::Training)
    input.warnings.emplace_back("the vision encoder is left out: the run trains and saves the text model alone");
  if (unused.empty()) return;
  input.warnings.push_back(fmt::format("the config has no use for {} in {}, such as {}",
                                       counted(std::ssize(unused), "tensor"), folder, quote(unused.front())));
}

/// Also those of a download that was cut short, such as model.safetensors.part.
bool looks_like_weights(const fs::path& file) {
  for (const char* const ending : {".pt", ".pth", ".ckpt", ".gguf", ".h5", ".msgpack"}) {
    if (file.extension() == ending) return true;
  }
  const std::string name = file.filename();
  std::error_code ignored;
  const bool is_a_shard = fs::exists(fs::path(file).replace_extension(".idx"), ignored);
  return name.find(".safetensors") != std::string::npos ||
         (file.extension() == ".bin" && !is_a_shard && name.find("model") != std::string::npos);
}

constexpr std::string_view kFromScratch = "To start from random weights, add --from-scratch";

void refuse_unread_weights(const fs::path& model) {
  std::error_code ignored;
  const bool is_file = !find_preset("models", model.string()) && fs::is_regular_file(model, ignored);
  // A config of another name may share a working folder with anything.
  const bool owns_folder = !is_file || model.filename() == "config.json";
  for (const fs::path& file : fs::directory_iterator(is_file ? fs::absolute(model).parent_path() : model, ignored)) {
    if (!looks_like_weights(file) || !(owns_folder || file.filename().string().find("model") != std::string::npos))
      continue;
    throw InputError(
        "{} would not be read. To start from stored weights, name a folder that holds config.json and safetensors. {}",
        file.string(), kFromScratch);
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
  if (fs::exists(RunFolder::record_path(model), ignored)) {
    throw InputError(
        "MODEL {} is a run, not a model. To resume the run, repeat its command; to start from its result, name its "
        "final/ folder, or one of those in checkpoints/ to take the optimizer's state too",
        model.string());
  }
}

model::Config local_config(const std::string& argument) {
  if (!find_preset("models", argument)) refuse_other_results(argument);
  model::Config config = model::find_config(argument);
  // A config alone is also how one asks for random weights, so here it does not stand for those beside it.
  if (std::error_code ignored; !fs::is_directory(argument, ignored)) config.folder.clear();
  return config;
}

model::Config config_at(const model::HubId& id, const std::string& commit) {
  return {model::find_config(id.at(commit).text()).fields, id.text()};
}

bool resumes(const TrainSettings& given) {
  return !given.fresh && !train::list_checkpoints(RunFolder::checkpoints_path(given.out)).empty();
}

data::HubPart part_to_fetch(const TrainSettings& given) {
  if (given.from_scratch) return data::HubPart::ModelTokenizer;
  return given.tokenizer ? data::HubPart::Weights : data::HubPart::WeightsAndTokenizer;
}

}  // namespace

ModelFiles::ModelFiles(const TrainSettings& given, const std::optional<SavedRun>& parent)
    : parent_(parent),
      model_(model::find_hub_id(given.model)),
      tokenizer_(given.tokenizer_id()),
      from_scratch_(given.from_scratch),
      part_(part_to_fetch(given)),
      record_(given.out, (model_ || tokenizer_ || given.teacher) && resumes(given)),
      config_(parent ? parent->config()
                     : text_config(model_ ? config_at(*model_, record_.commit(*model_, part_))
                                          : local_config(given.model))) {
  if (parent && from_scratch_) throw InputError("--from-scratch cannot go with a checkpoint as MODEL; name its config");
}

std::string ModelFiles::folder() const {
  if (parent_) return parent_->is_adapter() ? parent_->base_folder() : parent_->companions().model;
  return model_ ? record_.fetch(*model_, part_) : config_.folder;
}

std::string ModelFiles::teacher_folder(const TrainSettings& given) const {
  const std::optional<model::HubId> id = model::find_hub_id(given.teacher.value());
  return id ? record_.fetch(*id, data::HubPart::WeightsAndTokenizer) : *given.teacher;
}

void settle_mtp_layers(TrainInput& input) {
  if (!trains_mtp_layers(input)) leave_out_mtp_layers(input);
}

std::string ModelFiles::open(TrainInput& input) const {
  const TrainSettings& given = *input.request;
  // A slip in --data is better found before a long download.
  if (model_) data::find_sources(given.data, {.output = input.out});
  const std::string tokenizer = tokenizer_ ? record_.fetch(*tokenizer_, data::HubPart::Tokenizer) : "";
  const std::string folder = this->folder();
  if (parent_) {
    if (parent_->is_adapter() && !fs::is_directory(folder))
      throw InputError("{} is an adapter's, and its base {} is gone", given.model, printable(folder));
    if (!parent_->is_adapter()) return tokenizer;
    read_weights(config_, folder, input);
    if (!input.weights || input.weights->fingerprint() != parent_->base_fingerprint())
      throw InputError("{} is an adapter's, and its base {} has other weights now", given.model, printable(folder));
    return tokenizer;
  }
  if (!folder.empty() && !from_scratch_) read_weights(config_, folder, input);
  if (!input.weights && input.run.model_args.purpose != nn::Purpose::Training)
    throw InputError("{} has no weights; name a folder with config.json and safetensors, or a checkpoint", given.model);
  if (!input.weights && !from_scratch_ && !resumes(given)) {
    refuse_unread_weights(given.model);
    if (!data::find_tokenizer({}, folder).path.empty()) {
      throw InputError("{} has a tokenizer but no weights, as when a download is cut short. {}", given.model,
                       kFromScratch);
    }
    if (model_)
      input.warnings.push_back(fmt::format("{} has no weights, so the run starts from random ones", config_.name));
  }
  return tokenizer_ ? tokenizer : folder;
}

void ModelFiles::prepare_result(TrainInput& input) const {
  input.base = parent_  ? parent_->is_adapter() ? parent_->base() : train::BaseModel()
                : model_ ? train::BaseModel{model_->repository, record_.commit(*model_, part_)}
                        : train::BaseModel{input.request->model};
  std::string chat_template = input.data->contents().chat_template;
  if (parent_ && chat_template.empty()) chat_template = parent_->companions().chat_template;
  input.companions = {folder(), input.tokenizer, chat_template, settle_generation_config(folder(), input)};
}

}  // namespace caravan::run
