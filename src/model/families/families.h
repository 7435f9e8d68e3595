#pragma once

#include <array>
#include <vector>

#include "model/family.h"

// Each file of this folder holds the readers of some related families, and ends in a row for each `model_type`. Their
// defaults are those of transformers' configuration classes.
namespace caravan::model::families {

std::vector<Family> deepseek_rows();
std::vector<Family> gemma_rows();
std::vector<Family> gpt_rows();
std::vector<Family> llama_rows();
std::vector<Family> nemotron_rows();
std::vector<Family> qwen_rows();

inline constexpr std::array kRows{deepseek_rows, gemma_rows, gpt_rows, llama_rows, nemotron_rows, qwen_rows};

/// Picks the family by `model_type`, and takes the text model out of a multimodal config.
Model read(const Field& config);

}  // namespace caravan::model::families
