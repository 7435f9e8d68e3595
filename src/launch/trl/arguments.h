#pragma once

#include "launch/target.h"

// What a plan comes to in the arguments of TRL, transformers and PEFT. The values are Python.
namespace caravan::launch::trl {

struct Arguments {
  /// Of SFTConfig, but for the next two.
  std::vector<Argument> settings;
  /// The entries of its `fsdp_config`, and the arguments of its `parallelism_config`.
  std::vector<Argument> fsdp;
  std::vector<Argument> parallelism;
  /// Of `from_pretrained`, LoraConfig and BitsAndBytesConfig.
  std::vector<Argument> loading;
  std::vector<Argument> adapters;
  std::vector<Argument> quantization;
  /// Of `caravan.torch.parallelize`, beside those that it hands to `from_pretrained`.
  std::vector<Argument> spreading;
};

Arguments arguments_for(const estimate::Problem& problem, const layout::Layout& layout);
/// As one list, with those of DeepSpeed.
std::vector<Argument> arguments(const estimate::Problem& problem, const estimate::Plan& plan);
std::optional<estimate::Refusal> rule(const estimate::Problem& problem, const layout::Layout& layout);

inline bool uses_deepspeed(const layout::Layout& layout) { return layout.zero == 1; }
/// Whether the Trainer shards the model. Under expert parallelism `caravan.torch.parallelize` does.
inline bool uses_fsdp(const layout::Layout& layout) { return layout.zero >= 2 && layout.ep == 1; }

/// The best of transformers' fused kernels for this model that needs no other package; empty if there is none.
std::string_view fused_attention(const model::Model& model);
/// Without other packages, the state of such a layer runs on from one packed document into the next.
bool is_recurrent(const model::Model& model);
/// Whether the adapters take in the experts' projection of that name.
bool adapts_experts(const estimate::Problem& problem, std::string_view projection);

}  // namespace caravan::launch::trl
