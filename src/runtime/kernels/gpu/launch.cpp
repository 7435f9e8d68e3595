#include "runtime/kernels/gpu/launch.h"

#include <ATen/record_function.h>

#include <algorithm>

#include "base/math.h"

namespace caravan::kernels::gpu {
namespace {

Launcher* g_launcher = nullptr;

std::vector<c10::IValue> tensors_of(std::span<const Operand> operands) {
  std::vector<c10::IValue> tensors;
  for (const Operand& operand : operands) tensors.emplace_back(operand.tensor);
  return tensors;
}

}  // namespace

Grid a_thread_each(Index count) { return {ceil_div<Index>(count, kThreads)}; }
Grid a_warp_each(Index count) { return {ceil_div<Index>(count, kWarps)}; }

HeadShape shape_of(const at::Tensor& x_THK) {
  return {x_THK.size(0), static_cast<int>(x_THK.size(1)), static_cast<int>(x_THK.size(2))};
}

void set_launcher(Launcher& launcher) { g_launcher = &launcher; }

Launcher& launcher() {
  TORCH_CHECK(g_launcher != nullptr, "no GPU's driver is loaded");
  return *g_launcher;
}

Launch::Launch(const at::Tensor& like) : device_(like.device()), variant_{like.scalar_type() == at::kBFloat16, true} {}

void* Launch::note(const at::Tensor& tensor, Access access) {
  if (!tensor.defined()) return nullptr;
  TORCH_CHECK(tensor.device() == device_, "a kernel on ", device_, " was given a tensor on ", tensor.device());
  operands_.push_back({tensor, access});
  return tensor.data_ptr();
}

void* Launch::note_rows(const at::Tensor& tensor, Access access) {
  void* const data = note(tensor, access);
  if (data == nullptr) return nullptr;
  TORCH_CHECK(tensor.size(-1) == 1 || tensor.stride(-1) == 1, "a kernel needs contiguous rows");
  TORCH_CHECK(tensor.scalar_type() == at::kFloat || (variant_.bf16 && tensor.scalar_type() == at::kBFloat16));
  const auto whole_packs = [](std::int64_t count) { return count % kWide == 0; };
  variant_.wide = variant_.wide && reinterpret_cast<std::uintptr_t>(data) % 16 == 0 && whole_packs(tensor.size(-1)) &&
                  std::ranges::all_of(tensor.strides().slice(0, tensor.dim() - 1), whole_packs);
  return data;
}

Matrix Launch::matrix(const at::Tensor& tensor, Access access) {
  if (!tensor.defined()) return {};
  TORCH_CHECK(tensor.dim() == 1 || tensor.dim() == 2);
  return {note_rows(tensor, access), tensor.dim() == 2 ? tensor.stride(0) : 0};
}

Heads Launch::heads(const at::Tensor& tensor_THK, Access access) {
  if (!tensor_THK.defined()) return {};
  TORCH_CHECK(tensor_THK.dim() == 3);
  return {note_rows(tensor_THK, access), tensor_THK.stride(0), tensor_THK.stride(1)};
}

void Launch::launch(Kernel kernel, std::span<const std::byte> arguments, Grid grid) const {
  if (grid.x == 0 || grid.y == 0) return;
  // Whatever observes ATen's operations sees this one too: a profiler, and a stream that holds on to their inputs.
  RECORD_FUNCTION(kKernelNames.at(static_cast<std::size_t>(kernel)), tensors_of(operands_));
  launcher().launch({device_, kernel, variant_, grid, arguments, operands_});
}

}  // namespace caravan::kernels::gpu
