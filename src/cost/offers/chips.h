#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

// From what sellers call a GPU to its preset, by presets/offers/chips.toml.
namespace caravan::offers {

/// Cards of the form Nvl sit on PCIe too.
enum class Form { Pcie, Nvl, Sxm };
constexpr auto names(Form /*tag*/) { return std::to_array<std::string_view>({"pcie", "nvl", "sxm"}); }

struct Chip {
  std::vector<std::string> names;
  std::string preset;
  /// As the preset calls it.
  std::string title;
  std::string skypilot;
  Bytes memory;
  std::optional<Form> form;
  /// The cluster preset whose links join such chips; empty for PCIe.
  std::string node;
  std::optional<Bandwidth> link;
  bool usual = false;
};

/// What a name such as "8x NVIDIA H100-SXM5-80GB" says.
struct GpuName {
  /// One of a chip's `names`; empty if any part of the name is not understood.
  std::string model;
  std::optional<Form> form;
  std::optional<Bytes> memory;
  std::optional<int> count;
};

GpuName parse_gpu_name(std::string_view text);

/// The form that a text, such as an instance's name, mentions.
std::optional<Form> form_in(std::string_view text);

struct ChipChoice {
  /// Null if no preset fits the name.
  const Chip* chip = nullptr;
  /// A phrase for users, if others fit too.
  std::string assumed;
};

/// The hints count only where the name is silent and a chip fits them. `memories` are the readings of a figure whose
/// unit is in doubt.
ChipChoice choose_chip(const GpuName& name, std::optional<Form> form, const std::vector<Bytes>& memories);

}  // namespace caravan::offers
