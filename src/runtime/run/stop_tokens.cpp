#include "runtime/run/stop_tokens.h"

#include "runtime/run/model_config.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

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

}  // namespace

std::string settle_generation_config(const std::string& model_folder, TrainInput& input) {
  const std::optional<fs::path> file = input.parent ? std::nullopt : find_generation_config(model_folder, input);
  std::string text = file ? read_text(*file) : input.parent ? input.parent->companions().generation_config : "";
  const Field settings = file || !text.empty() ? Field::parse_json(text, file.value_or("generation_config.json"))
                                               : special_tokens_of(Field::parse_json(input.config_json, "MODEL"));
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
  return changed(settings, Json::object({{"eos_token_id", stops}, {"_from_model_config", false}})).to_json() + '\n';
}

}  // namespace caravan::run
