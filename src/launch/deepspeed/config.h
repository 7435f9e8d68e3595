#pragma once

#include "launch/target.h"

// The entries of a DeepSpeed config, and the limits that TRL shares with it.
namespace caravan::launch::deepspeed {

struct Entry {
  /// "zero_optimization.stage"
  std::string path;
  Json value;
};
using Entries = std::vector<Entry>;

/// Those that say how the state is sharded, offloaded and stored.
Entries zero_entries(const estimate::Problem& problem, const layout::Layout& layout);
/// The entries of one section must be neighbours.
Json nested(const Entries& entries);

/// What DeepSpeed's engine refuses of the state's types.
std::optional<estimate::Refusal> refusal_of_state(const framework::Software& software, const layout::Layout& layout);
/// What neither a config nor TRL can ask of a model from transformers.
std::optional<estimate::Refusal> refusal_of_model(const layout::Layout& layout);
void require_plain_layers(const Export& planned);

/// The folder or the id with the planned model's weights; empty if the plan names neither.
std::string weights_of(const model::Config& config);
/// Off, the model can be found again only by its fields.
bool is_found_by_name(const model::Config& config);

}  // namespace caravan::launch::deepspeed
