#include "data/request.h"

namespace caravan::data {

void list_tokenizing(Settings& settings, TokenizerSettings& request, Bytes& shard_size) {
  settings.add("--tokenizer", request.tokenizer, "PATH", "A folder, a tokenizer.json, a Hugging Face id, or bytes")
      .input()
      .by_default("MODEL's own");
  settings.add("--chat-template", request.chat_template, "PATH", "A Jinja file, or a folder with one")
      .input()
      .by_default("the tokenizer's own");
  settings.add("--text-column", request.text_column, "NAME", "The key or column that holds each text or chat")
      .by_default("text, messages and the like");
  settings.add("--shard-size", shard_size, "SIZE", "The largest .bin file that tokenizing makes")
      .range(Bytes(1000), 1024 * kGiB);
}

}  // namespace caravan::data
