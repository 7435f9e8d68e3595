#pragma once

#include "base/fields.h"
#include "model/model.h"

// One reader for each `model_type`. Their defaults are those of transformers' configuration classes.
namespace caravan::model::families {

Model bloom(const Field& config);
Model deepseek_v2(const Field& config);
Model gpt2(const Field& config);
Model gpt_oss(const Field& config);
Model mpt(const Field& config);
Model qwen2(const Field& config);
Model qwen2_moe(const Field& config);
Model deepseek_v3(const Field& config);
Model llama(const Field& config);
Model mixtral(const Field& config);
Model qwen3(const Field& config);
Model qwen3_moe(const Field& config);

}  // namespace caravan::model::families
