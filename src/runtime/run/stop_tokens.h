#pragma once

#include "runtime/run/train_input.h"

// A trained model must learn the tokens that end its data's answers, and `generate()` must stop at them.
namespace caravan::run {

/// The text of the result's generation_config.json: the model's or else the tokenizer's, with the data's stop tokens
/// added to `eos_token_id`. Empty if config.json says all that there is to say.
///
/// Refuses LoRA if answers have a stop token, or another special one, whose frozen row of the head was never trained.
std::string settle_generation_config(const std::string& model_folder, TrainInput& input);

}  // namespace caravan::run
