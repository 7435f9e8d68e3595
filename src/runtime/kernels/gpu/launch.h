#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "runtime/kernels/gpu/catalog.h"
#include "runtime/kernels/path.h"

namespace caravan::kernels::gpu {

/// Whether Caravan's own GPU kernels run, in place of their twins.
inline bool runs(Path path, const at::Tensor& tensor) { return path == Path::Fused && !tensor.is_cpu(); }

/// In blocks.
struct Grid {
  Index x = 1;
  Index y = 1;
};
Grid a_thread_each(Index count);
Grid a_warp_each(Index count);

HeadShape shape_of(const at::Tensor& x_THK);

enum class Access { Read, Write, Update };
struct Operand {
  at::Tensor tensor;
  Access access;
};

struct KernelCall {
  at::Device device;
  Kernel kernel;
  Variant variant;
  Grid grid;
  std::span<const std::byte> arguments;
  /// All that the arguments point to.
  std::span<const Operand> operands;
};

/// What the kernels need of a GPU's driver.
class Launcher {
 public:
  virtual ~Launcher() = default;
  /// On the calling thread's stream.
  virtual void launch(const KernelCall& call) = 0;
  /// Whether ATen's grouped GEMM is one kernel there. If not, it reads the groups' ends on the host at every call.
  virtual bool has_grouped_gemm(at::Device device) const = 0;
};
/// It must live as long as the process.
void set_launcher(Launcher& launcher);
Launcher& launcher();

/// One call of a kernel. The operands that are named for its arguments decide on the variant. Each may be undefined.
class Launch {
 public:
  /// `like` gives the device and the type of the rows.
  explicit Launch(const at::Tensor& like);

  /// A flat tensor is one row.
  Matrix matrix(const at::Tensor& tensor, Access access);
  Heads heads(const at::Tensor& tensor_THK, Access access);
  /// For a contiguous tensor that threads use a value at a time.
  template <typename T>
  T* values(const at::Tensor& tensor, Access access) {
    TORCH_CHECK(!tensor.defined() || (tensor.is_contiguous() && tensor.element_size() == sizeof(T)));
    return static_cast<T*>(note(tensor, access));
  }

  /// For a stretch that a thread's pack may not reach across.
  void keep_within(Index width) { variant_.wide = variant_.wide && width % kWide == 0; }
  /// How many packs a row of `width` has. Ask once all operands are named.
  Index packs(Index width) const { return variant_.wide ? width / kWide : width; }

  template <typename Arguments>
  void operator()(const Arguments& arguments, Grid grid) const {
    launch(kernel_of(arguments), std::as_bytes(std::span(&arguments, 1)), grid);
  }

 private:
  void* note(const at::Tensor& tensor, Access access);
  void* note_rows(const at::Tensor& tensor, Access access);
  void launch(Kernel kernel, std::span<const std::byte> arguments, Grid grid) const;

  at::Device device_;
  Variant variant_;
  std::vector<Operand> operands_;
};

}  // namespace caravan::kernels::gpu
