#include <filesystem>

#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/data_options.h"
#include "cli/hub_files.h"
#include "cli/options.h"
#include "model/config.h"
#include "model/hub.h"

namespace caravan::cli {
namespace {

namespace fs = std::filesystem;

/// The same command again finds its work done.
data::Manifest make_shards(const data::Tokenizing& job, const std::string& folder) {
  if (folder.empty()) throw InputError("--output is empty, but must name a folder");
  std::error_code ignored;
  if (!fs::exists(folder, ignored) || (fs::is_directory(folder, ignored) && fs::is_empty(folder, ignored)))
    return job.run(folder);
  const std::optional<data::Manifest> manifest = data::read_manifest(folder);
  if (!manifest || manifest->recipe != job.recipe())
    throw InputError("--output {} holds something else already; name a new or empty folder", folder);
  complain(fmt::format("{} has the shards of this data already, and is left as it is", folder));
  return *manifest;
}

std::string tokenizer_folder(const Arguments& arguments, const model::Config& config) {
  const auto fetch = [](const model::HubId& id, HubPart part) {
    return fetch_from_hub(id, find_commit(id, part), part);
  };
  if (const auto id = tokenizer_id(arguments)) return fetch(*id, HubPart::Tokenizer);
  const auto id = model::find_hub_id(arguments["MODEL"]);
  return id && !arguments.has("--tokenizer") ? fetch(*id, HubPart::ModelTokenizer) : config.folder;
}

ExitCode run(const Arguments& arguments) {
  const model::Config config = model::find_config(arguments["MODEL"]);
  const std::int64_t vocabulary = model::read_model(config).vocabulary;
  data::Tokenizing job = read_tokenizing(arguments, tokenizer_folder(arguments, config), vocabulary);
  if (job.tokenizer.path.empty() && vocabulary > data::kByteVocabulary) {
    const bool is_id = model::HubId::parse(config.name).has_value();
    throw InputError("{} {}, and its vocabulary of {} is not bytes; add --tokenizer", arguments["MODEL"],
                     is_id ? "has no tokenizer" : "is not a folder with a tokenizer", vocabulary);
  }
  for (const std::string& path : arguments.list("--data")) {
    const data::Source source = data::find_source(path);
    if (source.texts.empty()) throw InputError("--data {} is tokenized already; give it to train as it is", path);
    job.texts.insert(job.texts.end(), source.texts.begin(), source.texts.end());
  }
  const std::string& folder = arguments["--output"];
  const data::Manifest made = make_shards(job, folder);
  for (const std::string& warning : made.warnings) complain("warning: " + warning);
  const std::int64_t shards = std::ssize(made.shards);
  if (arguments.has("--json")) {
    const Json answer = Json::object({{"folder", folder},
                                      {"shards", shards},
                                      {"documents", made.documents},
                                      {"tokens", made.tokens},
                                      {"tokens_with_loss", made.tokens_with_loss}});
    print(answer.indented() + '\n');
  } else {
    print(fmt::format("{} has {}: {}, {} tokens, {} of them with a loss\n", printable(folder), counted(shards, "shard"),
                      counted(made.documents, "document"), with_commas(made.tokens),
                      with_commas(made.tokens_with_loss)));
  }
  return ExitCode::Done;
}

}  // namespace

Command tokenize_command() {
  return {"tokenize",
          "Turn text and chats into shards that Caravan and Megatron read",
          "caravan tokenize models/smollm2 --data part-1.jsonl part-2.jsonl -o shards",
          {{"Options",
            {model_option(),
             {"--data", "PATH...", "Files of text or JSON Lines, or folders of them", true},
             {"-o,--output", "DIR", "A new folder for the shards", true},
             tokenizer_option(),
             shard_size_option(),
             json_option()}}},
          run};
}

}  // namespace caravan::cli
