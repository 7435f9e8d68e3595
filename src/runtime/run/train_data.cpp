#include "runtime/run/train_data.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <filesystem>

#include "data/file_kinds.h"
#include "data/source.h"
#include "data/tokenizer.h"
#include "runtime/run/run_folder.h"
#include "runtime/run/train_input.h"
#include "runtime/train/checkpoint.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

/// From here on a vocabulary is surely a tokenizer's: Llama 2 has 32,000 tokens, and BERT 30,522.
constexpr std::int64_t kTokenizersVocabulary = 30'000;

void refuse_bytes(const std::string& path, const TrainInput& input) {
  const std::int64_t vocabulary = input.run.model.vocabulary;
  if (input.weights ? vocabulary == data::kByteVocabulary : vocabulary < kTokenizersVocabulary) return;
  throw InputError(
      "{} a vocabulary of {}, but without a tokenizer {} is read as bytes, which needs {}; name one with --tokenizer, "
      "or add --tokenizer bytes if that is meant",
      input.weights ? "the starting weights have" : "the model has", vocabulary, path, data::kByteVocabulary);
}

void check_shards(const std::string& path, const data::Manifest& manifest, const data::Tokenizing& tokenizing,
                  const TrainInput& input) {
  const data::Tokenizer& tokenizer = tokenizing.tokenizer;
  const bool bytes_meant = input.request->names_bytes();
  const bool of_bytes = manifest.tokenizer == data::Tokenizer::kBytes;
  if (tokenizer.path.empty() && !bytes_meant) {
    if (of_bytes) refuse_bytes(path, input);
  } else if (!tokenizer.suits(manifest)) {
    throw InputError(
        "{} was made with another tokenizer than {}, so its ids mean other tokens. Tokenize the data again; or, to "
        "train and save the model with the shards' tokenizer, add --tokenizer {}",
        path, bytes_meant ? "bytes" : "the one in " + tokenizer.path, of_bytes ? "bytes" : "and its folder");
  }
  if (!tokenizing.chat_template.empty() && !manifest.chat_template.empty() &&
      manifest.chat_template != tokenizing.chat_template) {
    throw InputError("{} was made with another template than --chat-template; tokenize the data again with it", path);
  }
}

bool share_tokenizer(const data::Manifest& a, const data::Manifest& b) {
  return a.tokenizer == b.tokenizer || (!a.token_table.empty() && a.token_table == b.token_table);
}

void add_ids(const std::vector<int>& more, std::vector<int>& ids) {
  ids.insert(ids.end(), more.begin(), more.end());
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
}

/// What only the manifests know.
void describe_chats(const std::string& name, const std::vector<data::Manifest>& manifests,
                    const data::Tokenizing& tokenizing, data::Contents& contents) {
  const std::string* used = nullptr;
  contents.chat_template = tokenizing.chat_template;
  for (const data::Manifest& manifest : manifests) {
    add_ids(manifest.stop_tokens, contents.stop_tokens);
    add_ids(manifest.added_tokens, contents.added_tokens);
    if (manifest.chat_template.empty()) continue;
    if (used != nullptr && *used != manifest.chat_template)
      throw InputError("{} has chats of two templates; tokenize them again with one --chat-template", name);
    used = &manifest.chat_template;
    if (manifest.chat_template_named || manifest.tokenizer != tokenizing.tokenizer.fingerprint)
      contents.chat_template = *used;
  }
}

/// The corpora of a run, and what they hold together.
struct OpenData {
  std::vector<data::Corpus> corpora;
  data::Contents contents;
  std::vector<data::Manifest> manifests;
};

/// Adds one: the sources end to end. Texts are tokenized into `input.out`, and shards must suit the model and its
/// tokenizer.
void add_corpus(const std::string& name, const std::vector<data::Source>& sources, data::Tokenizing tokenizing,
                TrainInput& input, OpenData& open) {
  const std::int64_t vocabulary = input.run.model.vocabulary;
  const bool bytes_meant = input.request->names_bytes();
  const bool has_tokenizer = !tokenizing.tokenizer.path.empty();
  const bool resumes =
      !input.request->fresh && !train::list_checkpoints(RunFolder::checkpoints_path(input.out)).empty();
  std::vector<data::ShardFiles> shards;
  std::vector<data::Manifest> manifests;
  for (const data::Source& source : sources) {
    for (const std::string& warning : source.warnings) input.warnings.push_back(printable(warning));
    for (const data::Manifest& manifest : source.manifests) {
      check_shards(source.path, manifest, tokenizing, input);
      manifests.push_back(manifest);
    }
    shards.insert(shards.end(), source.shards.begin(), source.shards.end());
    if (source.texts.empty()) continue;
    if (!has_tokenizer && !bytes_meant) refuse_bytes(source.path, input);
    if (!has_tokenizer && sources.size() == 1 && source.texts.size() == 1 &&
        data::is_plain_text(source.texts.front())) {
      shards.push_back({source.texts.front()});
      continue;
    }
    tokenizing.texts = source.texts;
    const data::Manifest& made =
        manifests.emplace_back(tokenizing.run_once(std::filesystem::path(input.out) / "tokens", resumes));
    input.warnings.insert(input.warnings.end(), made.warnings.begin(), made.warnings.end());
    shards.insert(shards.end(), made.shards.begin(), made.shards.end());
  }

  open.manifests.insert(open.manifests.end(), manifests.begin(), manifests.end());
  std::int64_t tokens_with_loss = 0;
  std::size_t counted_shards = 0;
  for (const data::Manifest& manifest : manifests) {
    if (manifest.largest_id >= vocabulary) {
      throw InputError("{} has the token id {}, but the model's vocab_size is {}", name, manifest.largest_id,
                       vocabulary);
    }
    if (!has_tokenizer && !share_tokenizer(manifest, open.manifests.front()))
      throw InputError("{} has the tokens of two tokenizers; tokenize all of it with one --tokenizer", name);
    tokens_with_loss += manifest.tokens_with_loss;
    counted_shards += manifest.shards.size();
  }
  data::Contents& contents = open.contents;
  describe_chats(name, open.manifests, tokenizing, contents);
  const data::Corpus& corpus = open.corpora.emplace_back(name, shards, vocabulary);
  contents.files += std::ssize(data::files_of(sources));
  contents.documents += corpus.documents();
  contents.tokens += corpus.tokens();
  contents.tokens_with_loss += counted_shards < shards.size() ? corpus.count_tokens_with_loss() : tokens_with_loss;
}

/// The paths of each corpus.
std::vector<std::vector<std::string>> corpora_of(const TrainSettings& given) {
  if (given.blend.empty()) return {given.data};
  if (given.blend.size() != given.data.size()) {
    throw InputError("--blend has {}, but --data has {}; put a source of several files in a folder",
                     counted(std::ssize(given.blend), "weight"), counted(std::ssize(given.data), "path"));
  }
  if (given.epochs && given.blend.size() > 1)
    throw InputError("--epochs cannot go with --blend, where each source has its own; give --tokens or --steps");
  std::vector<std::vector<std::string>> paths;
  for (const std::string& path : given.data) {
    if (std::ranges::count(given.data, path) > 1) throw InputError("--data names {} twice; add its weights up", path);
    paths.push_back({path});
  }
  return paths;
}

/// Nothing if --validation is left out or names paths.
std::optional<double> read_validation_fraction(const std::vector<std::string>& values) {
  if (values.size() != 1) return std::nullopt;
  const std::string& typed = values.front();
  std::string_view number = trim(typed);
  const bool percent = number.ends_with('%');
  if (percent) number.remove_suffix(1);
  double fraction = 0;
  const auto [end, error] = std::from_chars(number.begin(), number.end(), fraction);
  if (error != std::errc() || end != number.end()) return std::nullopt;
  if (percent) fraction /= 100;
  if (fraction > 0 && fraction < 1) return fraction;
  std::error_code ignored;
  if (fs::exists(typed, ignored)) return std::nullopt;
  throw InputError("--validation is {}, but must be a path, or a fraction above 0 and below 1", quote(typed));
}

void set_steps(std::string_view flag, double batches, TrainInput& input) {
  constexpr double kRounding = 1e-6;
  const double steps = std::max(1.0, std::ceil(batches - kRounding));
  if (steps > kMaxSteps) throw InputError("{} makes {:g} steps, but the limit is {:g}", flag, steps, double{kMaxSteps});
  input.run.recipe.steps = static_cast<int>(steps);
}

}  // namespace

void read_data(const std::string& model_folder, TrainInput& input) {
  const train::Run& run = input.run;
  const TrainSettings& given = *input.request;
  const bool trains = run.model_args.purpose == nn::Purpose::Training;
  const std::array lengths{given.steps.has_value(), given.epochs.has_value(), given.tokens.has_value()};
  if (trains && std::ranges::count(lengths, true) != 1)
    throw InputError("give either --steps or --epochs, or --tokens");
  const std::optional<double> fraction = read_validation_fraction(given.validation);
  data::Dataset::Options options{.seq = run.job.seq,
                                 .global_batch = run.job.global_batch,
                                 .separate = given.separate_documents,
                                 .validation_fraction = fraction.value_or(0),
                                 .weights = given.blend,
                                 .consumed = input.parent ? input.parent->consumed() : data::Consumed(),
                                 .holds_out_all = !trains};
  if (given.shuffle) options.shuffle_seed = run.recipe.seed;
  options.read_ahead = given.read_ahead;
  const data::Tokenizing tokenizing = data::choose_tokenizing(
      given, given.shard_size, model_folder, run.model.vocabulary, Field::parse_json(input.config_json, "MODEL"),
      input.weights ? std::string(input.weights->folder()) : model_folder);
  input.tokenizer = tokenizing.tokenizer.path;

  const std::vector<std::string> held_paths = fraction ? std::vector<std::string>{} : given.validation;
  const auto held = data::find_sources(held_paths, {.for_validation = true, .output = input.out});
  std::vector<std::pair<std::string, std::vector<data::Source>>> corpora;
  std::vector<data::Source> all;
  for (const std::vector<std::string>& paths : corpora_of(given)) {
    corpora.emplace_back(
        data::some_of(paths),
        data::find_sources(paths, {.for_validation = !trains, .held_out = data::files_of(held), .output = input.out}));
    std::ranges::copy(corpora.back().second, std::back_inserter(all));
  }
  data::check_text_column(given, all);
  OpenData validation;
  if (!held.empty()) add_corpus(data::some_of(held_paths), held, tokenizing, input, validation);
  OpenData training;
  for (const auto& [name, sources] : corpora) add_corpus(name, sources, tokenizing, input, training);
  options.contents = training.contents;
  input.data = std::make_unique<data::Dataset>(
      std::move(training.corpora), held.empty() ? std::nullopt : std::optional(std::move(validation.corpora.front())),
      options);
  for (const std::string& warning : input.data->warnings()) input.warnings.push_back(printable(warning));
  if (given.epochs) {
    set_steps(fmt::format("--epochs {}", *given.epochs),
              *given.epochs * static_cast<double>(input.data->samples()) / run.job.global_batch, input);
  }
  if (given.tokens)
    set_steps("--tokens", static_cast<double>(*given.tokens) / static_cast<double>(run.job.tokens_per_step()), input);
}

}  // namespace caravan::run
