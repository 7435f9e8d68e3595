#include "cli/data_options.h"

#include <algorithm>
#include <filesystem>
#include <set>

#include "base/files.h"
#include "base/units.h"
#include "cli/train_options.h"
#include "data/file_kinds.h"
#include "data/hub_files.h"

namespace caravan::cli {
namespace {

namespace fs = std::filesystem;

/// As in transformers, a generation config takes the place of the model's own.
std::vector<int> read_stop_tokens(const Field& config, const std::vector<std::string>& folders,
                                  std::int64_t vocabulary) {
  std::set<int> ids;
  const auto add = [&](const Field& settings) {
    const Field eos = settings["eos_token_id"];
    if (!eos.present()) return;
    for (const Field& item : eos.is_list() ? eos.items() : std::vector{eos}) {
      const std::int64_t id = item.integer({-1, std::int64_t{1} << 40});
      if (id >= 0 && id < vocabulary) ids.insert(static_cast<int>(id));
    }
  };
  for (const std::string& folder : folders) {
    const fs::path path = fs::path(folder) / "generation_config.json";
    if (std::error_code ignored; !folder.empty() && fs::exists(path, ignored))
      add(Field::parse_json(read_text(path), path));
  }
  if (ids.empty()) add(config);
  return {ids.begin(), ids.end()};
}

}  // namespace

std::vector<Option> tokenizing_options() {
  return {{"--tokenizer", "PATH", "A folder, a tokenizer.json, a Hugging Face id, or bytes (MODEL's own)"},
          {"--chat-template", "PATH", "A Jinja file, or a folder with one (the tokenizer's own)"},
          {"--text-column", "NAME", "The key or column that holds each text or chat (text, messages and the like)"},
          {"--shard-size", "SIZE", "The largest .bin file that tokenizing makes (1GiB)"}};
}

bool names_bytes(const Arguments& arguments) { return arguments.text("--tokenizer") == data::Tokenizer::kBytes; }

data::Tokenizing read_tokenizing(const Arguments& arguments, const std::string& folder, std::int64_t vocabulary,
                                 const Field& config, const std::string& model_folder) {
  const Bytes shard = parse_bytes(arguments.text("--shard-size").value_or("1GiB"), "--shard-size");
  if (shard < Bytes(1000) || shard > 1024 * kGiB)
    throw InputError("--shard-size is {}, but must be from 1kB to 1TiB", to_string(shard));
  data::Tokenizing job{
      .tokenizer = data::find_tokenizer(tokenizer_id(arguments) ? std::nullopt : arguments.text("--tokenizer"), folder),
      .vocabulary = vocabulary,
      .shard_bytes = static_cast<std::int64_t>(shard.value()),
      .text_column = arguments.text("--text-column").value_or("")};
  if (const auto path = arguments.text("--chat-template")) job.chat_template = data::read_chat_template(*path);
  if (!job.tokenizer.path.empty()) {
    job.stop_tokens = read_stop_tokens(config, {model_folder, job.tokenizer.path}, vocabulary);
  } else if (!job.chat_template.empty()) {
    throw InputError("--chat-template needs a tokenizer, but the data is read as bytes; add --tokenizer");
  }
  return job;
}

void check_text_column(const Arguments& arguments, const std::vector<data::Source>& sources) {
  const auto has_columns = [](const data::Source& source) {
    return !source.shards.empty() || std::ranges::any_of(source.texts, data::holds_records);
  };
  if (arguments.has("--text-column") && std::ranges::none_of(sources, has_columns))
    throw InputError("--text-column needs JSON, CSV, Parquet or Arrow, but by its name {} is plain text",
                     sources.front().texts.front());
}

OptionGroup data_options() {
  OptionGroup group{
      "Data",
      {{"--data", "PATH...", "Texts, chats, tables, .bin/.idx shards, or folders of them", true},
       {"--steps", "N", "Optimizer steps"},
       {"--epochs", "X", "Passes over the data, instead of --steps"},
       {"--validation", "PATH|X...", "Data that is never trained on, or a fraction of --data to hold out"},
       {"--no-shuffle", "", "Take the samples in the order of the data"},
       {"--[no-]separate-documents", "", "Keep attention inside each document (on for chats, otherwise off)"},
       {"--read-ahead", "STEPS", "Steps that are read in the background (2)"}}};
  for (const Option& option : tokenizing_options()) group.options.push_back(option);
  return group;
}

}  // namespace caravan::cli
