#pragma once

#include <array>
#include <vector>

#include "model/family.h"

// Each file of this folder holds the readers of some related families, and ends in a row for each `model_type`. Their
// defaults are those of transformers' configuration classes.
namespace caravan::model::families {

std::vector<Family> bailing_rows();
std::vector<Family> deepseek_rows();
std::vector<Family> deepseek_v41_rows();
std::vector<Family> gemma_rows();
std::vector<Family> glm_rows();
std::vector<Family> gpt_rows();
std::vector<Family> interleaved_rows();
std::vector<Family> kimi_rows();
std::vector<Family> llama_rows();
std::vector<Family> mimo_rows();
std::vector<Family> minimax_rows();
std::vector<Family> mistral_rows();
std::vector<Family> nemotron_rows();
std::vector<Family> qwen_rows();
std::vector<Family> qwen4_rows();
std::vector<Family> qwen_vl_rows();

inline constexpr std::array kRows{bailing_rows,  deepseek_rows, deepseek_v41_rows, gemma_rows,
                                  glm_rows,      gpt_rows,      interleaved_rows,  kimi_rows,
                                  llama_rows,    mimo_rows,     minimax_rows,      mistral_rows,
                                  nemotron_rows, qwen_rows,     qwen4_rows,        qwen_vl_rows};

/// Picks the family by `model_type`, and takes the text model out of a multimodal config.
Model read(const Field& config);

}  // namespace caravan::model::families
