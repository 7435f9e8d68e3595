#include "cli/data_options.h"

#include "base/units.h"
#include "cli/hub_files.h"
#include "cli/train_options.h"

namespace caravan::cli {

Option tokenizer_option() {
  return {"--tokenizer", "PATH", "A folder, a tokenizer.json or a Hugging Face id (MODEL's own)"};
}

Option shard_size_option() { return {"--shard-size", "SIZE", "The largest .bin file that tokenizing makes (1GiB)"}; }

data::Tokenizing read_tokenizing(const Arguments& arguments, const std::string& folder, std::int64_t vocabulary) {
  const Bytes shard = parse_bytes(arguments.text("--shard-size").value_or("1GiB"), "--shard-size");
  if (shard < Bytes(1000) || shard > 1024 * kGiB)
    throw InputError("--shard-size is {}, but must be from 1kB to 1TiB", to_string(shard));
  return {
      .tokenizer = data::find_tokenizer(tokenizer_id(arguments) ? std::nullopt : arguments.text("--tokenizer"), folder),
      .vocabulary = vocabulary,
      .shard_bytes = static_cast<std::int64_t>(shard.value())};
}

OptionGroup data_options() {
  return {"Data",
          {{"--data", "PATH", "Text, JSON Lines of texts or chats, a .bin/.idx shard, or a folder of them", true},
           {"--steps", "N", "Optimizer steps"},
           {"--epochs", "X", "Passes over the data, instead of --steps"},
           {"--validation", "PATH|X", "Data that is never trained on, or a fraction of --data to hold out"},
           tokenizer_option(),
           {"--no-shuffle", "", "Take the samples in the order of the data"},
           {"--[no-]separate-documents", "", "Keep attention inside each document (on for chats, otherwise off)"},
           shard_size_option(),
           {"--read-ahead", "STEPS", "Steps that are read in the background (2)"}}};
}

}  // namespace caravan::cli
