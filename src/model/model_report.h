#pragma once

#include <string>

#include "base/json_writer.h"
#include "model/model.h"

namespace caravan::model {

std::string model_text(const model::Model& model, int seq);
Json model_json(const model::Model& model, int seq);

}  // namespace caravan::model
