#pragma once

#include <string>

#include "model/hub_id.h"

// The large files of a repository on the Hub, which huggingface_hub fetches.
namespace caravan::data {

enum class HubPart {
  /// Of a repository that is named for it, and so must have one.
  Tokenizer,
  /// Of a model, which may have none.
  ModelTokenizer,
  Weights,
  WeightsAndTokenizer
};

/// The commit that the id stands for now.
std::string find_commit(const model::HubId& id, HubPart part);

/// Brings what is missing of `part` into the cache, and returns the folder that holds it. Weights are whole, or else
/// the Hub has said that there are none.
std::string fetch_from_hub(const model::HubId& id, const std::string& commit, HubPart part);

}  // namespace caravan::data
