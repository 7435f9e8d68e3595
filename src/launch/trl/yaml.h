#pragma once

#include "launch/named_values.h"

namespace caravan::launch::trl {

/// Reads the YAML of configs: nested mappings, lists of scalars, and their one-line forms, which JSON is among. An
/// alias is an unknown value, and lines of any other kind are passed over.
void read_yaml(std::string_view text, NamedValues& values);

/// One value, or `{...}` or `[...]` of them.
void read_yaml_value(const std::string& name, std::string_view text, NamedValues& values);

}  // namespace caravan::launch::trl
