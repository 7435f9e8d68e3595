#include <filesystem>
#include <sstream>

#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/data_options.h"
#include "cli/options.h"
#include "data/hub_files.h"
#include "model/config.h"
#include "model/hub.h"

namespace caravan::cli {
namespace {

namespace fs = std::filesystem;

void warn(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) complain("warning: " + printable(warning));
}

std::string printable_lines(const std::string& text) {
  std::string safe;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) safe += printable(line) + '\n';
  return safe;
}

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
  const auto fetch = [](const model::HubId& id, data::HubPart part) {
    return data::fetch_from_hub(id, data::find_commit(id, part), part);
  };
  if (const auto id = tokenizer_id(arguments)) return fetch(*id, data::HubPart::Tokenizer);
  const auto id = model::find_hub_id(arguments["MODEL"]);
  return id && !arguments.has("--tokenizer") ? fetch(*id, data::HubPart::ModelTokenizer) : config.folder;
}

data::Tokenizing read_job(const Arguments& arguments) {
  const model::Config config = model::find_config(arguments["MODEL"]);
  const std::int64_t vocabulary = model::read_model(config).vocabulary;
  data::Tokenizing job =
      read_tokenizing(arguments, tokenizer_folder(arguments, config), vocabulary, config.fields, config.folder);
  if (job.tokenizer.path.empty() && vocabulary > data::kByteVocabulary && !names_bytes(arguments)) {
    const bool is_id = model::HubId::parse(config.name).has_value();
    throw InputError("{} {}, and its vocabulary of {} is not bytes; add --tokenizer", arguments["MODEL"],
                     is_id ? "has no tokenizer" : "is not a folder with a tokenizer", vocabulary);
  }
  const std::vector<data::Source> sources =
      data::find_sources(arguments.list("--data"), {.output = arguments.text("--output").value_or("")});
  for (const data::Source& source : sources) {
    if (source.texts.empty())
      throw InputError("--data {} is tokenized already; give it to train as it is", source.path);
  }
  check_text_column(arguments, sources);
  warn(sources.front().warnings);
  job.texts = sources.front().texts;
  return job;
}

ExitCode run(const Arguments& arguments) {
  const std::optional<int> shown = arguments.count("--show", 1, 1000);
  const std::optional<std::string> folder = arguments.text("--output");
  if (!folder && !shown) throw InputError("--output is required, unless --show only asks for samples");
  const data::Tokenizing job = read_job(arguments);
  Json answer = Json::object();
  std::string text;
  if (folder) {
    const data::Manifest made = make_shards(job, *folder);
    warn(made.warnings);
    const std::int64_t shards = std::ssize(made.shards);
    answer = Json::object({{"folder", *folder},
                           {"shards", shards},
                           {"documents", made.documents},
                           {"tokens", made.tokens},
                           {"tokens_with_loss", made.tokens_with_loss},
                           {"stop_tokens", made.stop_tokens}});
    text =
        fmt::format("{} has {}: {}, {} tokens, {} of them with a loss\n", printable(*folder), counted(shards, "shard"),
                    counted(made.documents, "document"), with_commas(made.tokens), with_commas(made.tokens_with_loss));
  }
  if (shown) {
    const data::Tokenizing::Preview preview = job.preview(*shown);
    if (!folder) warn(preview.warnings);
    answer.set("samples", preview.samples);
    for (const std::string& sample : preview.samples) text += (text.empty() ? "" : "\n") + printable_lines(sample);
  }
  print(arguments.has("--json") ? answer.indented() + '\n' : text);
  return ExitCode::Done;
}

}  // namespace

Command tokenize_command() {
  std::vector<Option> options{
      model_option(),
      {"--data", "PATH...", "Texts, chats, tables, or folders of them", true},
      {"-o,--output", "DIR", "A new folder for the shards; required without --show"},
      {"--show", "N", "Print the first N documents, with [[ ]] around the tokens that have a loss"}};
  for (const Option& option : tokenizing_options()) options.push_back(option);
  options.push_back(json_option());
  return {"tokenize",
          "Turn text and chats into shards that Caravan and Megatron read",
          "caravan tokenize models/smollm2 --data part-1.jsonl part-2.jsonl -o shards",
          {{"Options", options}},
          run};
}

}  // namespace caravan::cli
