#pragma once

#include "model/config.h"

namespace caravan::model {

inline Model from_json(std::string_view text) { return read_model({Field::parse_json(text, "config.json"), "m", ""}); }

}  // namespace caravan::model
