#pragma once

#include "cli/command.h"
#include "data/tokenizer.h"

namespace caravan::cli {

Option tokenizer_option();
Option shard_size_option();

/// All of it but the texts. `folder` is the model's, which may be empty, or the one fetched for an id in --tokenizer.
data::Tokenizing read_tokenizing(const Arguments& arguments, const std::string& folder, std::int64_t vocabulary);

}  // namespace caravan::cli
