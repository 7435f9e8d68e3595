#pragma once

#include "base/fields.h"
#include "cli/command.h"
#include "data/source.h"
#include "data/tokenizer.h"
#include "model/hub.h"

namespace caravan::cli {

inline std::optional<model::HubId> tokenizer_id(const Arguments& arguments) {
  return arguments.has("--tokenizer") ? model::find_hub_id(arguments["--tokenizer"]) : std::nullopt;
}

/// What `tokenize` and `train` share.
std::vector<Option> tokenizing_options();

/// All of it but the texts. `folder` is the model's, which may be empty, or the one fetched for an id in --tokenizer.
/// `config` is the model's, and `model_folder` may hold its generation_config.json.
data::Tokenizing read_tokenizing(const Arguments& arguments, const std::string& folder, std::int64_t vocabulary,
                                 const Field& config, const std::string& model_folder);

/// Whether --tokenizer asks for each byte to be a token.
bool names_bytes(const Arguments& arguments);

/// Refuses a --text-column that no file could have.
void check_text_column(const Arguments& arguments, const std::vector<data::Source>& sources);

}  // namespace caravan::cli
