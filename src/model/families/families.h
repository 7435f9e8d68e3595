#pragma once

#include "base/fields.h"
#include "model/model.h"

// One reader for each `model_type`. Their defaults are those of transformers' configuration classes.
namespace caravan::model::families {

/// Picks the reader by `model_type`, and takes the text model out of a multimodal config.
Model read(const Field& config);

Model bloom(const Field& config);
Model deepseek_v2(const Field& config);
Model deepseek_v3(const Field& config);
Model deepseek_v32(const Field& config);
Model deepseek_v4(const Field& config);
Model gemma2(const Field& config);
Model gemma3_text(const Field& config);
Model gemma4_text(const Field& config);
Model glm4_moe(const Field& config);
Model glm_moe_dsa(const Field& config);
Model gpt2(const Field& config);
Model gpt_neox(const Field& config);
Model gpt_oss(const Field& config);
Model llama(const Field& config);
Model llama4_text(const Field& config);
Model minimax_m2(const Field& config);
Model mistral(const Field& config);
Model mixtral(const Field& config);
Model mpt(const Field& config);
Model nemotron_h(const Field& config);
Model olmo2(const Field& config);
Model olmoe(const Field& config);
Model phi3(const Field& config);
Model qwen2(const Field& config);
Model qwen2_moe(const Field& config);
Model qwen3(const Field& config);
Model qwen3_5_moe_text(const Field& config);
Model qwen3_5_text(const Field& config);
Model qwen3_moe(const Field& config);
Model qwen3_next(const Field& config);

}  // namespace caravan::model::families
