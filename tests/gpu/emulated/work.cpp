#include "gpu/emulated/work.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/strides.h>

#include "gpu/emulated/memory.h"
#include "gpu/emulated/settings.h"

namespace caravan::emulated {

Work::Work(at::Device device, std::string_view kind, std::string_view name, int launches)
    : device_(device), entry_{device.index(), kind, name, launches} {}

void* Work::address(const at::Tensor& tensor, Access access) {
  require(on_device(tensor), entry_.name, " was given a tensor on the host");
  if (tensor.numel() == 0) return nullptr;
  require(tensor.storage().data() != nullptr, entry_.name, " was given a tensor whose memory has been given back");
  std::int64_t span = 1;
  std::int64_t distinct = 1;
  for (std::int64_t i = 0; i < tensor.dim(); ++i) {
    span += (tensor.size(i) - 1) * tensor.stride(i);
    if (tensor.stride(i) != 0) distinct *= tensor.size(i);
  }
  entry_.bytes += distinct * tensor.element_size() * (access == Access::Update ? 2 : 1);
  operands_.push_back(tensor);
  // Only now, since a real kernel is launched after its results are allocated, and threads may share the stream.
  return touch(enqueue(current_stream(device_.index())), entry_.name, tensor.const_data_ptr(),
               span * tensor.element_size(), access != Access::Read);
}

at::Tensor Work::alias(const at::Tensor& tensor, Access access) {
  void* const values = address(tensor, access);
  return values == nullptr ? at::empty(tensor.sizes(), tensor.scalar_type())
                           : at::from_blob(values, tensor.sizes(), tensor.strides(), tensor.scalar_type());
}

std::pair<at::Tensor, at::Tensor> Work::result(at::IntArrayRef sizes, at::IntArrayRef strides, at::ScalarType type) {
  const at::Tensor tensor = at::empty_strided(sizes, strides, at::TensorOptions(device_).dtype(type));
  return {tensor, alias(tensor, Access::Write)};
}

std::pair<at::Tensor, at::Tensor> Work::result(at::IntArrayRef sizes, at::ScalarType type) {
  return result(sizes, c10::contiguous_strides(sizes), type);
}

void Work::end() {
  for (const at::Tensor& operand : operands_) check_guards(entry_.name, operand.const_data_ptr());
  if (!operands_.empty()) trace(entry_);
}

}  // namespace caravan::emulated
