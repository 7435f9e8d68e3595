#include "data/hub_files.h"

#include "base/console.h"
#include "base/python.h"
#include "base/text.h"
#include "model/hub.h"
#include "model/hub_cache.h"
#include "model/hub_settings.h"

namespace caravan::data {

std::string find_commit(const model::HubId& id, HubPart part) {
  using Files = std::vector<std::string>;
  const Files files = part == HubPart::Tokenizer ? Files{"tokenizer_config.json", "config.json", "tokenizer.json"}
                                                 : Files{"config.json"};
  std::string commit = model::read_from_hub(id, files).commit;
  if (!commit.empty()) return commit;
  throw RunError("{} names no commit of {}, so its files cannot be fetched as one version; check HF_ENDPOINT",
                 public_url(model::hub_endpoint()), id.text());
}

std::string fetch_from_hub(const model::HubId& id, const std::string& commit, HubPart part) {
  std::vector<std::string> arguments{id.repository, commit, model::hub_cache_folder()};
  if (part != HubPart::Weights) arguments.emplace_back("tokenizer");
  if (part == HubPart::Tokenizer) arguments.emplace_back("required");
  if (part == HubPart::Weights || part == HubPart::WeightsAndTokenizer) arguments.emplace_back("weights");
  run_python("caravan._hub", arguments);
  const model::HubCache cache(id);
  try {
    cache.advance(commit);
  } catch (const std::runtime_error& error) {
    complain(fmt::format("warning: {}", printable(error.what())));
  }
  return cache.snapshot(commit);
}

}  // namespace caravan::data
