#pragma once

#include <array>
#include <string_view>

#include "framework/trainer_choices.h"

// Every kernel has three paths. The plain one is its definition, and runs on any device. The tuned one is for fp32 on
// the CPU. The fused one is the GPU's: the libraries' GEMMs and attention, and between them the kernels of gpu/. On a
// CPU it takes the same steps, with each of those kernels replaced by its plain twin.
// Names end in their tensor's shape: T tokens, D the hidden size, H heads, K the head size,
// E experts, F their width, V the vocabulary, R rows and W the routes of each.
namespace caravan::kernels {

using Path = framework::KernelPath;

enum class Activation { Silu, Gelu, GeluTanh, Relu, ReluSquared, Sigmoid };
/// As transformers spells them.
constexpr auto names(Activation /*tag*/) {
  return std::to_array<std::string_view>({"silu", "gelu", "gelu_pytorch_tanh", "relu", "relu2", "sigmoid"});
}

}  // namespace caravan::kernels
