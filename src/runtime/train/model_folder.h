#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "runtime/comm/group.h"
#include "runtime/nn/model_args.h"
#include "runtime/train/weights.h"

// A model, as Hugging Face's libraries open it.
namespace caravan::train {

/// Each piece whole and on the host, by its name.
using Pieces = NamedTensors;

/// Turns pieces into the tensors that a stored model has. Over all ranks each piece stands once, and so does each of
/// those tensors. They are arranged as in `like`, or else as transformers would. Every rank calls it.
NamedTensors in_stored_form(const comm::Group& world, Pieces pieces, const nn::Parameters& whole_model,
                            const StoredWeights* like = nullptr);

/// The same for one piece, in one process.
void add_in_stored_form(NamedTensors& tensors, const nn::Piece& piece, const at::Tensor& values);

/// Every rank calls it, with the tensors that are its to write.
void save_weights(const comm::Group& world, const NamedTensors& tensors, const std::filesystem::path& folder);

/// The same in one process, which holds only a few layers at a time.
void save_weights(const nn::Parameters& whole_model, const std::function<at::Tensor(const nn::Piece&)>& values_of,
                  const std::filesystem::path& folder);

/// `type` is that of the weights that are not quantised.
void save_config(const std::string& config_json, const model::TensorNames& names, at::ScalarType type, bool quantised,
                 const std::filesystem::path& folder);

/// A piece's fp32 values on the host, as they are saved if the model's type is `type`. A run in fp32 learns changes
/// below bf16's step, which rounding to the nearest would undo, so `keeps_small_changes` rounds to bf16 without bias.
at::Tensor values_to_save(const nn::Piece& piece, const at::Tensor& values, at::ScalarType type,
                          bool keeps_small_changes);

/// The model that an adapter is for.
struct BaseModel {
  /// A path or a Hugging Face id.
  std::string name;
  /// The commit, for an id.
  std::optional<std::string> revision;
};

/// For PEFT, which reads one file.
void save_adapter(const NamedTensors& tensors, const nn::Lora& lora, const BaseModel& base,
                  const std::filesystem::path& folder);
/// The same from the tensors of every rank.
void save_adapter(const comm::Group& world, const NamedTensors& tensors, const nn::Lora& lora, const BaseModel& base,
                  const std::filesystem::path& folder);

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
