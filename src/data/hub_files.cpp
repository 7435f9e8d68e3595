#include "data/hub_files.h"

#include <vector>

#include "base/error.h"
#include "base/python.h"
#include "model/hub.h"

namespace caravan::data {

std::string find_commit(const model::HubId& id, HubPart part) {
  using Files = std::vector<std::string>;
  const Files files = part == HubPart::Tokenizer ? Files{"tokenizer_config.json", "config.json", "tokenizer.json"}
                                                 : Files{"config.json"};
  std::string commit = model::read_from_hub(id, files).commit;
  if (!commit.empty()) return commit;
  throw RunError("the Hub names no commit of {}, so its files cannot be fetched as one version; check HF_ENDPOINT",
                 id.text());
}

std::string fetch_from_hub(const model::HubId& id, const std::string& commit, HubPart part) {
  std::vector<std::string> arguments{"fetch", id.repository, id.revision, commit};
  if (part != HubPart::Weights) arguments.emplace_back("tokenizer");
  if (part == HubPart::Tokenizer) arguments.emplace_back("required");
  if (part == HubPart::Weights || part == HubPart::WeightsAndTokenizer) arguments.emplace_back("weights");
  return run_python("caravan._hub", arguments, "");
}

}  // namespace caravan::data
