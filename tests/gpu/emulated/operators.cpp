// ATen on the emulated GPU: tensors, views and copies, and the CPU's kernel for all else.
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/unfold_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <torch/library.h>

#include <set>

#include "gpu/emulated/memory.h"
#include "gpu/emulated/settings.h"
#include "gpu/emulated/work.h"

namespace caravan::emulated {
namespace {

constexpr c10::DispatchKeySet kKeys(c10::DispatchKey::PrivateUse1);

at::Tensor empty(at::IntArrayRef sizes, std::optional<at::ScalarType> type, std::optional<at::Layout> /*layout*/,
                 std::optional<at::Device> device, std::optional<bool> /*pinned*/,
                 std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, &device_allocator(), kKeys, c10::dtype_or_default(type), format);
}

at::Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, std::optional<at::ScalarType> type,
                         std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                         std::optional<bool> /*pinned*/) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, &device_allocator(), kKeys, c10::dtype_or_default(type));
}

const at::Tensor& resize(const at::Tensor& tensor, at::IntArrayRef sizes, std::optional<at::MemoryFormat> /*format*/) {
  if (tensor.sizes() == sizes) return tensor;
  if (const std::int64_t count = c10::multiply_integers(sizes); count > tensor.numel()) {
    require(tensor.numel() == 0, "only an empty tensor can grow");
    tensor.unsafeGetTensorImpl()->set_storage_keep_dtype(tensor.new_empty({count}).storage());
    tensor.unsafeGetTensorImpl()->set_storage_offset(0);
  }
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return tensor;
}

at::Tensor copy(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (to.numel() == 0) return to;
  const at::Device device = on_device(to) ? to.device() : from.device();
  const bool within = on_device(from) && on_device(to);
  require(on_device(to) || !non_blocking, "a copy to the host that does not wait is not emulated");
  Work work(device, within ? "kernel" : "transfer", within ? "copy" : on_device(to) ? "upload" : "download");
  const at::Tensor source = on_device(from) ? work.alias(from, Access::Read) : from;
  const at::Tensor target = on_device(to) ? work.alias(to, Access::Write) : to;
  if (!dry() || !on_device(to)) target.copy_(source);
  work.end();
  // From pageable memory, CUDA may wait even if it was asked not to.
  if (!within && !(non_blocking && is_pinned(from.const_data_ptr())))
    wait_for(current_stream(device.index()), on_device(to) ? "upload" : "download");
  return to;
}

at::Scalar item(const at::Tensor& tensor) { return tensor.cpu().item(); }

/// Runs an operator's CPU kernel on aliases of its operands.
class Fallback {
 public:
  Fallback(const c10::FunctionSchema& schema, at::Device device)
      : schema_(schema), device_(device), work_(device, "kernel", schema.name()) {}

  void run(const c10::OperatorHandle& op, torch::jit::Stack& stack) {
    const std::size_t first = stack.size() - schema_.arguments().size();
    for (std::size_t i = first; i < stack.size(); ++i) stack[i] = on_host(stack[i], schema_.arguments()[i - first]);
    const bool sized = std::ranges::all_of(written_, [](const auto& pair) { return pair.first.numel() > 0; });
    if (dry() && sized && !written_.empty() && written_.size() == schema_.returns().size()) {
      stack.resize(first);
      for (const auto& [tensor, alias] : written_) stack.emplace_back(tensor);
      return work_.end();
    }
    op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), &stack);
    for (const auto& [tensor, alias] : written_) {
      if (tensor.numel() == 0) work_.alias(tensor.resize_(alias.sizes()), Access::Write).copy_(alias);
      require(tensor.sizes() == alias.sizes(), schema_.name(), " resized its result");
    }
    // The host needs these operators' results, if only for their size.
    static const std::set<std::string_view> kSizedByValues{"aten::nonzero", "aten::masked_select", "aten::_unique2",
                                                           "aten::bincount", "aten::repeat_interleave"};
    bool waits = kSizedByValues.contains(schema_.name());
    for (std::size_t i = first; i < stack.size(); ++i) {
      waits = waits || !stack[i].isTensor();
      if (stack[i].isTensor()) stack[i] = back_on_device(stack[i].toTensor());
    }
    work_.end();
    if (waits) wait_for(current_stream(device_.index()), schema_.name().c_str());
  }

 private:
  c10::IValue on_host(const c10::IValue& value, const c10::Argument& argument) {
    if (value.isDevice()) return at::Device(at::kCPU);
    if (value.isList()) {
      c10::impl::GenericList list(value.toList().elementType());
      for (const c10::IValue& element : value.toListRef()) list.push_back(on_host(element, argument));
      return list;
    }
    if (!value.isTensor() || !value.toTensor().defined()) return value;
    const at::Tensor& tensor = value.toTensor();
    if (argument.alias_info() == nullptr)
      return tensor.is_cpu() && tensor.dim() == 0 ? tensor : work_.alias(tensor, Access::Read);
    require(argument.alias_info()->isWrite(), "the view ", schema_.name(), " is not emulated");
    static const std::set<std::string_view> kOverwriting{"aten::fill_", "aten::zero_", "aten::uniform_",
                                                         "aten::normal_"};
    const bool overwrites = argument.is_out() || kOverwriting.contains(schema_.name());
    return written_.emplace_back(tensor, work_.alias(tensor, overwrites ? Access::Write : Access::Update)).second;
  }

  at::Tensor back_on_device(const at::Tensor& host) {
    if (!host.defined()) return host;
    for (const auto& [tensor, alias] : written_) {
      if (alias.is_same(host)) return tensor;
    }
    const auto [tensor, alias] = work_.result(host.sizes(), host.strides(), host.scalar_type());
    alias.copy_(host);
    return tensor;
  }

  const c10::FunctionSchema& schema_;
  at::Device device_;
  Work work_;
  /// Each with its alias.
  std::vector<std::pair<at::Tensor, at::Tensor>> written_;
};

std::optional<at::Device> device_among(c10::ArrayRef<c10::IValue> values) {
  for (const c10::IValue& value : values) {
    if (value.isTensor() && on_device(value.toTensor())) return value.toTensor().device();
    if (const auto found = value.isList() ? device_among(value.toListRef()) : std::nullopt) return found;
  }
  return std::nullopt;
}

void fall_back(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const auto device = device_among(torch::jit::last(*stack, op.schema().arguments().size()));
  Fallback(op.schema(), device.value_or(current_stream(current_device()).device())).run(op, *stack);
}

}  // namespace

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  library.impl("empty.memory_format", empty);
  library.impl("empty_strided", empty_strided);
  library.impl("resize_", resize);
  library.impl("_copy_from", copy);
  library.impl("_local_scalar_dense", item);
  library.impl("as_strided", at::native::as_strided_tensorimpl);
  library.impl("view", at::native::view);
  library.impl("_reshape_alias", at::native::_reshape_alias);
  library.impl("unfold", at::native::unfold);
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&fall_back>());
}

}  // namespace caravan::emulated
