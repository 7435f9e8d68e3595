#pragma once

#include "base/fields.h"
#include "model/model.h"

// One reader for each `model_type`. Their defaults are those of transformers' configuration classes.
namespace caravan::model::families {

Model deepseek_v3(const Field& config);
Model llama(const Field& config);
Model mixtral(const Field& config);
Model qwen3(const Field& config);
Model qwen3_moe(const Field& config);

}  // namespace caravan::model::families
