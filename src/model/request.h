#pragma once

#include "base/settings.h"
#include "model/model.h"

// The settings that name a model and its sequences, for every command that has them.
namespace caravan::model {

/// `field` is text, or optional text.
template <typename Text>
Settings::Row list_model(Settings& settings, Text& field) {
  return settings
      .add("MODEL", field, "PATH", "A config.json or its folder, a .toml description, a preset, or a Hugging Face id")
      .preset("models")
      .required();
}

inline constexpr int kDefaultSeq = 4096;

inline Settings::Row list_seq(Settings& settings, std::optional<int>& seq) {
  return settings.add("--seq", seq, "N", "Tokens in a sequence; 128k is 131,072")
      .range(1, kMaxSequence)
      .in_binary()
      .by_default(std::to_string(kDefaultSeq));
}

/// Left out, it is no longer than the model's context.
inline int choose_seq(std::optional<int> seq, const Model& model) {
  return seq.value_or(model.context > 0 && model.context < kDefaultSeq ? static_cast<int>(model.context) : kDefaultSeq);
}

}  // namespace caravan::model
