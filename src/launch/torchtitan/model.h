#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "launch/launch.h"

// torchtitan knows models by named sizes only, so the launch calls the builders that those sizes are made with.
namespace caravan::launch::torchtitan {

/// Of `torchtitan.models`.
enum class Package : std::uint8_t { Llama, Qwen, QwenHybrid, DeepSeek, GptOss };
constexpr auto names(Package /*tag*/) {
  return std::to_array<std::string_view>({"llama3", "qwen3", "qwen3_5", "deepseek_v3", "gpt_oss"});
}

/// The one that builds the model, if any does.
Package package_of(const model::Model& model);

/// Lines of Python to be put together into a module.
struct Python {
  std::vector<std::string> imports;
  std::string body;
};

/// Keyword arguments of a call, one to a line.
struct Keywords {
  std::string text;

  template <typename Value>
  void add(std::string_view name, const Value& value) {
    text += fmt::format("        {}={},\n", name, value);
  }
  /// "    `variable` = `function`(...)"
  std::string assigned(std::string_view variable, std::string_view function) const {
    return fmt::format("    {} = {}(\n{}    )\n", variable, function, text);
  }
};

/// FlexAttention, rather than FlashAttention for sequences of any length.
bool uses_flex_attention(const estimate::Problem& problem, const layout::Layout& layout);

/// The body of a function of `parallelism` that returns the model's config. Refuses a model that torchtitan cannot
/// build, or whose weights it must load and cannot.
Python write_model(const Export& planned, bool from_weights, std::vector<std::string>& notes);

}  // namespace caravan::launch::torchtitan
