#include "data/tokenize.h"

#include "cli/commands.h"
#include "cli/typed_command.h"

namespace caravan::cli {

Command tokenize_command() {
  return command("tokenize", "Turn text and chats into shards that Caravan and Megatron read",
                 "caravan tokenize models/smollm2 --data part-1.jsonl part-2.jsonl -o shards", data::run_tokenize);
}

}  // namespace caravan::cli
