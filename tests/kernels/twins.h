#pragma once

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>

#include <functional>
#include <vector>

#include "runtime/kernels/path.h"

namespace caravan::kernels {

using Index = std::int64_t;
using Tensors = std::vector<at::Tensor>;

/// Where a kernel runs, and the same sequence of random tensors wherever that is.
class Trial {
 public:
  /// With `short_values`, all are values that bf16 holds exactly.
  Trial(Path its_path, at::Device its_device, at::ScalarType its_type, bool short_values)
      : path(its_path), device(its_device), type(its_type), short_values_(short_values) {}

  /// In the trial's type.
  at::Tensor operator()(at::IntArrayRef shape, double scale = 1) { return draw(shape, scale).to(type).to(device); }
  at::Tensor fp32(at::IntArrayRef shape, double scale = 1) { return draw(shape, scale).to(device); }
  at::Tensor between(Index least, Index end, at::IntArrayRef shape, at::ScalarType of = at::kLong) {
    return at::empty(shape, of).random_(least, end, generator_).to(device);
  }
  /// int32: for each row `width` different slots, of which about one in `gap` is left out.
  at::Tensor routes(Index rows, Index width, Index slots, Index gap) {
    const at::Tensor chosen = at::empty({rows, slots}).uniform_(0, 1, generator_).argsort(Index{1}).narrow(1, 0, width);
    return chosen.masked_fill(between(0, gap, {rows, width}).cpu().eq(0), -1).to(at::kInt).contiguous().to(device);
  }

  const Path path;
  const at::Device device;
  const at::ScalarType type;

 private:
  at::Tensor draw(at::IntArrayRef shape, double scale) {
    const at::Tensor values = at::empty(shape).normal_(0, scale, generator_);
    return short_values_ ? values.to(at::kBFloat16).to(at::kFloat) : values;
  }

  bool short_values_;
  at::Generator generator_ = at::detail::createCPUGenerator(1);
};

struct Twins {
  /// In bf16, a result may be this far from the plain one in fp32, as a share of its norm. 0 to try fp32 alone.
  double bf16_error = 0.01;
  /// On a GPU it must give the same bits each time.
  bool repeats = true;
};

/// Compares with the plain path on the CPU: the tuned one for every instruction set of this CPU, on one thread and on
/// three, and the fused one on the CPU and on the GPU. Whole numbers must be equal.
void expect_twins(const std::function<Tensors(Trial&)>& kernel, Twins demands = {});

}  // namespace caravan::kernels
