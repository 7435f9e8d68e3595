#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "nn/parameters.h"

namespace caravan::train {

struct StoredTensor {
  std::string type;
  nn::Shape shape;
  std::span<const unsigned char> bytes;

  /// Whether `read` can convert it.
  bool is_float() const;
  /// Fills the flat tensor `values`, starting at element `offset`.
  void read(std::int64_t offset, const at::Tensor& values) const;
};

/// A mapped file whose header has been checked against its length. Only the tensors that are read leave the disk.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const std::string& path);

  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  void release_pages() const { file_.release_pages(); }

 private:
  MappedFile file_;
  std::map<std::string, StoredTensor> tensors_;
};

/// The tensors are contiguous, in fp32.
void write_safetensors(const std::string& path, const std::map<std::string, at::Tensor>& tensors);

}  // namespace caravan::train
