#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "runtime/comm/group.h"
#include "runtime/nn/model_args.h"

// A run's result, as Hugging Face's libraries open it. Every rank calls these, with the tensors that are its to write.
namespace caravan::train {

/// For `from_pretrained`. `type` is that of the weights.
void save_model(const comm::Group& world, const std::map<std::string, at::Tensor>& tensors, at::ScalarType type,
                const std::string& config_json, const std::filesystem::path& folder);

/// The model that an adapter is for.
struct BaseModel {
  /// A path or a Hugging Face id.
  std::string name;
  /// The commit, for an id.
  std::optional<std::string> revision;
};

/// For PEFT.
void save_adapter(const comm::Group& world, const std::map<std::string, at::Tensor>& tensors, const nn::Lora& lora,
                  const BaseModel& base, const std::filesystem::path& folder);

/// What lies beside the weights. Each is empty if there is none.
struct Companions {
  /// The folder of the starting model, whose named templates go along.
  std::string model;
  /// A folder, whose templates go along, or a lone file in the form of tokenizer.json.
  std::string tokenizer;
  /// The text that takes the place of the templates for chats with and without tools.
  std::string chat_template;
  /// The text of generation_config.json.
  std::string generation_config;
};

/// For one rank alone.
void save_companions(const Companions& companions, const std::filesystem::path& folder);

}  // namespace caravan::train
