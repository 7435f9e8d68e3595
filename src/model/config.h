#pragma once

#include <string>

#include "base/fields.h"
#include "model/model.h"

namespace caravan::model {

/// A Hugging Face config, parsed but not yet interpreted.
struct Config {
  Field fields;
  std::string name;
  /// The folder that the user named, or whose config.json lies beside weights; empty for other files and presets.
  std::string folder;
  /// The fields are in Caravan's TOML format instead.
  bool is_description = false;
};

/// `argument` is a config.json, a folder that holds one, a description in TOML, or a preset.
Config find_config(const std::string& argument);

/// Keys that are left out take transformers' defaults. An unknown family is refused.
Model read_model(const Config& config);

inline Model load_model(const std::string& argument) { return read_model(find_config(argument)); }

}  // namespace caravan::model
