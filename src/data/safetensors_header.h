#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/files.h"

namespace caravan::data {

struct TensorEntry {
  /// As the file spells it: "BF16".
  std::string type;
  std::vector<std::int64_t> shape;
  /// Where its bytes begin in the file.
  std::int64_t start = 0;
  std::int64_t bytes = 0;
};

/// By name. Each lies within the file and apart from the others, and a tensor of floats has the bytes for its shape.
std::map<std::string, TensorEntry> read_safetensors_header(const InputFile& file);

}  // namespace caravan::data
