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
#include "runtime/run/resume.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/train_input.h"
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
        "{} is quantised{}, and the trainer reads only F32, BF16, F16 and F64. Name the model that it was "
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
    if (config.fields["quantization_config"].present()) refuse_quantised();
    throw;
  }
}

void untie_head(TrainInput& input) {
  input.run.model.tied_embeddings = false;
  const Field config = Field::parse_json(input.config_json, "MODEL");
  input.config_json = Field::parse_json(R"({"tie_word_embeddings": false})", "changes").over(config).to_json();
  input.warnings.emplace_back(
      "the config ties the head to the embedding, but the stored ones differ; as in transformers, they stay apart");
}

/// A run goes on as it began, and release 0.1.0 tied the head whatever was stored.
bool began_tied(const TrainSettings& given) {
  if (given.fresh) return false;
  const auto checkpoint = newest_checkpoint(given.out);
  if (!checkpoint) return false;
  const Field config = checkpoint->run()["config"];
  return Field::parse_json(config.text(), config.where())["tie_word_embeddings"].flag(true);
}

void read_weights(const model::Config& config, const std::string& folder, TrainInput& input) {
  input.weights = train::StoredWeights::open(folder);
  if (!input.weights) return;
  train::Run& run = input.run;
  if (input.weights->holds("e_score_correction_bias")) run.model_args.router_bias = true;
  if (run.model.tied_embeddings && !input.weights->tie_head() && !began_tied(*input.request)) untie_head(input);
  const std::vector<std::string> unused = check_weights(config, input);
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
  if (holds("checkpoint.json") || fs::exists(RunFolder::record_path(model), ignored)) {
    throw InputError(
        "MODEL {} is a run or a checkpoint, not a model. To resume the run, repeat its command; to start from its "
        "result, name its final/ folder",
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

// A trained model must learn the tokens that end its data's answers, and `generate()` must stop at them.

std::optional<fs::path> find_generation_config(const std::string& model_folder, const TrainInput& input) {
  std::array folders{model_folder, input.tokenizer};
  // Without weights, only the tokenizer gives ids their meaning.
  if (!input.weights) std::ranges::reverse(folders);
  for (const fs::path folder : folders) {
    std::error_code ignored;
    if (fs::path file = folder / "generation_config.json"; !folder.empty() && fs::exists(file, ignored)) return file;
  }
  return std::nullopt;
}

/// The settings that transformers takes from a config where there is no generation_config.json.
Field special_tokens_of(const Field& config) {
  std::vector<std::string> members;
  for (const char* const key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
    if (config[key].present()) members.push_back(fmt::format(R"("{}": {})", key, config[key].to_json()));
  }
  return Field::parse_json(fmt::format("{{{}}}", join(members)), config.source());
}

std::vector<std::int64_t> ids_in(const Field& field) {
  std::vector<std::int64_t> ids;
  for (const Field& id : field.is_list() || !field.present() ? field.items() : std::vector{field})
    ids.push_back(id.integer({-1, std::numeric_limits<int>::max()}));
  return ids;
}

/// `claimed` are those that the base is set to stop at.
void require_trained_rows(const std::vector<std::int64_t>& claimed, const TrainInput& input) {
  // <|im_end|> has 0.02 in SmolLM2-135M, and 0.19 in SmolLM2-135M-Instruct.
  constexpr double kLeast = 0.03;
  constexpr double kLeastForNewStop = 0.1;
  const data::Contents& contents = input.data->contents();
  if (contents.stop_tokens.empty()) return;
  std::vector<int> tokens = contents.stop_tokens;
  tokens.insert(tokens.end(), contents.added_tokens.begin(), contents.added_tokens.end());
  const std::vector<double> distinctness = input.weights->distinctness(tokens);
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const bool stops = i < contents.stop_tokens.size();
    if (distinctness[i] > (stops && std::ranges::count(claimed, tokens[i]) == 0 ? kLeastForNewStop : kLeast)) continue;
    throw InputError(
        "the answers' {} token, id {}, was never trained in {}, and LoRA leaves its rows of the embedding and the head "
        "frozen, so the model would never {}. Use --method full, start from the instruction-tuned model, or give a "
        "--chat-template with tokens that this model knows",
        stops ? "stop" : "special", tokens[i], input.base.name, stops ? "stop" : "write it");
  }
}

/// The text of the result's generation_config.json: the model's or else the tokenizer's, with the data's stop tokens
/// added to `eos_token_id`. Empty if config.json says all that there is to say.
///
/// Refuses LoRA if answers have a stop token, or another special one, whose frozen row of the head was never trained.
std::string settle_generation_config(const std::string& model_folder, TrainInput& input) {
  const std::optional<fs::path> file = find_generation_config(model_folder, input);
  std::string text = file ? read_text(*file) : "";
  const Field settings =
      file ? Field::parse_json(text, *file) : special_tokens_of(Field::parse_json(input.config_json, "MODEL"));
  const std::vector<std::int64_t> before = ids_in(settings["eos_token_id"]);
  if (input.run.model_args.lora) require_trained_rows(before, input);
  std::vector<std::int64_t> stops = before;
  for (const int token : input.data->contents().stop_tokens) {
    if (std::ranges::count(stops, token) == 0) stops.push_back(token);
  }
  if (stops == before) return text;
  if (input.run.model_args.lora) {
    input.warnings.push_back(
        fmt::format("the base does not stop at the data's stop token, id {}, and PEFT takes the base's settings: pass "
                    "generate() the generation_config.json that is saved with the adapter",
                    stops.back()));
  }
  // With that mark, transformers 4 would go back to the ids in config.json.
  const Json changes = Json::object({{"eos_token_id", stops}, {"_from_model_config", false}});
  return Field::parse_json(changes.on_one_line(), "changes").over(settings).to_json() + '\n';
}

}  // namespace

ModelFiles::ModelFiles(const TrainSettings& given)
    : model_(model::find_hub_id(given.model)),
      tokenizer_(given.tokenizer_id()),
      from_scratch_(given.from_scratch),
      part_(part_to_fetch(given)),
      record_(given.out, (model_ || tokenizer_) && resumes(given)),
      config_(model_ ? config_at(*model_, record_.commit(*model_, part_)) : local_config(given.model)) {}

std::string ModelFiles::folder() const { return model_ ? record_.fetch(*model_, part_) : config_.folder; }

std::string ModelFiles::open(TrainInput& input) const {
  const TrainSettings& given = *input.request;
  // A slip in --data is better found before a long download.
  if (model_) data::find_sources(given.data, {.output = input.out});
  const std::string tokenizer = tokenizer_ ? record_.fetch(*tokenizer_, data::HubPart::Tokenizer) : "";
  const std::string folder = this->folder();
  if (!folder.empty() && !from_scratch_) read_weights(config_, folder, input);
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
  input.base = model_ ? train::BaseModel{model_->repository, record_.commit(*model_, part_)}
                      : train::BaseModel{input.request->model};
  input.companions = {folder(), input.tokenizer, input.data->contents().chat_template,
                      settle_generation_config(folder(), input)};
}

}  // namespace caravan::run
