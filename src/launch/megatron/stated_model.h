#pragma once

#include <vector>

#include "launch/statements.h"

// The model that Megatron-LM's arguments spell out, whether a script passes them or a log prints them.
namespace caravan::launch::megatron {

inline constexpr std::int64_t kGpt2Vocabulary = 50304;

bool states_shape(const Statements& stated);
/// The key of the argument that makes it a model which `describe_model` cannot describe; empty if there is none.
std::string_view undescribed_by(const Statements& stated);

/// 0 if it is left to the tokenizer.
std::int64_t vocabulary_of(const Statements& stated);

/// The preset with the stated layers, widths, heads and experts. Among several, the nearest to `parameters`.
std::optional<std::string> preset_of_shape(const Statements& stated, std::optional<double> parameters);

/// In Caravan's TOML format. Adds to `unread` the keys whose values it could not follow.
std::string describe_model(const Statements& stated, std::int64_t vocabulary, std::vector<std::string>& unread);

}  // namespace caravan::launch::megatron
