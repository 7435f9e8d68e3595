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

  /// Whether `read` can convert it.
  bool is_float() const;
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

/// The tensors are contiguous, in fp32 or bf16.
void write_safetensors(const std::string& path, const std::map<std::string, at::Tensor>& tensors);

}  // namespace caravan::train
