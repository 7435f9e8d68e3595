#include "data/tokenize.h"

#include <filesystem>
#include <sstream>

#include "data/hub_files.h"
#include "model/config.h"
#include "model/hub.h"
#include "model/request.h"

namespace caravan::data {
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
Manifest make_shards(const Tokenizing& job, const std::string& folder) {
  if (folder.empty()) throw InputError("--output is empty, but must name a folder");
  std::error_code ignored;
  if (!fs::exists(folder, ignored) || (fs::is_directory(folder, ignored) && fs::is_empty(folder, ignored)))
    return job.run(folder);
  const std::optional<Manifest> manifest = read_manifest(folder);
  if (!manifest || manifest->recipe != job.recipe())
    throw InputError("--output {} holds something else already; name a new or empty folder", folder);
  complain(fmt::format("{} has the shards of this data already, and is left as it is", folder));
  return *manifest;
}

std::string tokenizer_folder(const TokenizeRequest& request, const model::Config& config) {
  const auto fetch = [](const model::HubId& id, HubPart part) {
    return fetch_from_hub(id, find_commit(id, part), part);
  };
  if (const auto id = request.tokenizer_id()) return fetch(*id, HubPart::Tokenizer);
  const auto id = model::find_hub_id(request.model);
  return id && !request.tokenizer ? fetch(*id, HubPart::ModelTokenizer) : config.folder;
}

Tokenizing read_job(const TokenizeRequest& request) {
  const model::Config config = model::find_config(request.model);
  const std::int64_t vocabulary = model::read_model(config).vocabulary;
  Tokenizing job = choose_tokenizing(request, request.shard_size, tokenizer_folder(request, config), vocabulary,
                                     config.fields, config.folder);
  if (job.tokenizer.path.empty() && vocabulary > kByteVocabulary && !request.names_bytes()) {
    const bool is_id = model::HubId::parse(config.name).has_value();
    throw InputError("{} {}, and its vocabulary of {} is not bytes; add --tokenizer", request.model,
                     is_id ? "has no tokenizer" : "is not a folder with a tokenizer", vocabulary);
  }
  const std::vector<Source> sources = find_sources(request.data, {.output = request.folder.value_or("")});
  for (const Source& source : sources) {
    if (source.texts.empty())
      throw InputError("--data {} is tokenized already; give it to train as it is", source.path);
  }
  check_text_column(request, sources);
  warn(sources.front().warnings);
  job.texts = sources.front().texts;
  return job;
}

}  // namespace

void list_settings(Settings& settings, TokenizeRequest& request) {
  settings.group("Options");
  model::list_model(settings, request.model);
  settings.add("--data", request.data, "PATH...", "Texts, chats, tables, or folders of them").input().required();
  settings.add("-o,--output", request.folder, "DIR", "A new folder for the shards; required without --show");
  settings
      .add("--show", request.show, "N", "Print the first N documents, with [[ ]] around the tokens that have a loss")
      .range(1, 1000);
  list_tokenizing(settings, request, request.shard_size);
  request.output.list_json(settings);
}

void list_columns(Columns<Shards>& columns) {
  columns.add("folder", &Shards::folder);
  columns.add("shards", [](const Shards& row) { return row.manifest.shards.size(); });
  columns.add("documents", [](const Shards& row) { return row.manifest.documents; });
  columns.add("tokens", [](const Shards& row) { return row.manifest.tokens; });
  columns.add("tokens_with_loss", [](const Shards& row) { return row.manifest.tokens_with_loss; });
  columns.add("stop_tokens", [](const Shards& row) { return row.manifest.stop_tokens; });
}

void list_columns(Columns<Tokenized>& columns) {
  columns.name("Tokenized", "The shards that were written, and samples of them.");
  columns.include(&Tokenized::shards);
  columns.add("samples", &Tokenized::samples).omit_null();
}

void compose(Document& document, const Tokenized& result) {
  if (result.shards) {
    const auto& [folder, made] = *result.shards;
    document.section().say(fmt::format("{} has {}: {}, {} tokens, {} of them with a loss", printable(folder),
                                       counted(std::ssize(made.shards), "shard"), counted(made.documents, "document"),
                                       with_commas(made.tokens), with_commas(made.tokens_with_loss)));
  }
  if (!result.samples) return;
  for (const std::string& sample : *result.samples) document.section().say(printable_lines(sample));
}

Tokenized run_tokenize(const TokenizeRequest& request) {
  if (!request.folder && !request.show) throw InputError("--output is required, unless --show only asks for samples");
  const Tokenizing job = read_job(request);
  Tokenized result;
  if (request.folder) {
    result.shards = {*request.folder, make_shards(job, *request.folder)};
    warn(result.shards->manifest.warnings);
  }
  if (request.show) {
    Tokenizing::Preview preview = job.preview(*request.show);
    if (!request.folder) warn(preview.warnings);
    result.samples = std::move(preview.samples);
  }
  return result;
}

}  // namespace caravan::data
