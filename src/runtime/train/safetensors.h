#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "runtime/nn/parameters.h"

namespace caravan::train {

struct StoredTensor {
  std::string type;
  nn::Shape shape;
  const InputFile* file = nullptr;
  /// Where its bytes begin in the file.
  std::int64_t start = 0;
  std::int64_t bytes = 0;

  /// Nothing for one that Caravan does not read.
  std::optional<at::ScalarType> scalar_type() const;
  /// Of 16 bits or more.
  bool is_float() const;
  /// `count` values from element `offset` on, in their own type.
  at::Tensor read(std::int64_t offset, std::int64_t count) const;
  /// Fills the flat tensor `values`, starting at element `offset`.
  void read(std::int64_t offset, const at::Tensor& values) const;
};

/// A file whose header has been checked against its length. Only the tensors that are read leave the disk.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::string& path);

  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

 private:
  InputFile file_;
  std::map<std::string, StoredTensor> tensors_;
};

using NamedTensors = std::map<std::string, at::Tensor>;

/// The tensors are contiguous.
void write_safetensors(const std::string& path, const NamedTensors& tensors);

}  // namespace caravan::train
