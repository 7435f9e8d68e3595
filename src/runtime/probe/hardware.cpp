#include "runtime/probe/hardware.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include <algorithm>
#include <string_view>
#include <vector>

#include "base/math.h"
#include "runtime/kernels/cpu.h"
#include "runtime/kernels/linear.h"

namespace caravan::probe {
namespace {

using Index = std::int64_t;
constexpr Index kWord = sizeof(Index);

/// Word i holds i x `step`, with the bits of `mask` inverted.
struct Pattern {
  Index step = 0;
  Index mask = 0;

  at::Tensor at(const at::Tensor& positions, Index first) const {
    return positions.add(first).mul_(step).bitwise_xor_(mask);
  }
};

/// Constants find stuck and coupled bits. Words that all differ find two addresses that reach one cell.
std::vector<Pattern> patterns(std::uint64_t seed) {
  constexpr Index kAlternating = 0x5555'5555'5555'5555;
  const auto noise = static_cast<Index>(mix(seed, 0));
  const Index step = static_cast<Index>(mix(seed, 1) >> 39U) | 1;  // of 25 bits, so that 2 TiB do not overflow
  return {{0, 0}, {0, -1}, {0, kAlternating}, {0, ~kAlternating}, {step, noise}, {step, ~noise}};
}

void count_errors(const at::Tensor& found, const at::Tensor& written, Index first, MemoryErrors& errors) {
  if (found.equal(written)) return;
  const at::Tensor differences = found.bitwise_xor(written).cpu();
  const Index* const words = differences.data_ptr<Index>();
  for (Index i = 0; i < differences.numel(); ++i) {
    if (words[i] == 0 || errors.words++ > 0) continue;
    errors.offset = (first + i) * kWord;
    errors.bits = static_cast<std::uint64_t>(words[i]);
  }
}

/// Integers from -`largest` to `largest`, the same on every platform.
at::Tensor integers(Index rows, Index columns, Index largest, std::uint64_t seed) {
  at::Tensor matrix = at::empty({rows, columns}, at::kDouble);
  double* const values = matrix.data_ptr<double>();
  for (Index i = 0; i < rows * columns; ++i)
    values[i] = static_cast<double>(static_cast<Index>(mix(seed, i) % (2 * largest + 1)) - largest);
  return matrix;
}

struct GemmShape {
  at::ScalarType type;
  /// `depth` x `largest` squared is an integer that the type holds exactly, so every partial sum is too.
  Index depth;
  Index largest;
};

class Multiplier {
 public:
  Multiplier(const train::Backend& backend, const GemmShape& shape, std::uint64_t seed, bool spoil)
      : device_(backend.device()),
        shape_(shape),
        side_(backend.computes_on_cpu() ? 256 : 4096),
        repeats_(backend.computes_on_cpu() ? 32 : 256),
        seed_(seed),
        spoil_(spoil) {}

  /// Freivalds' check: (A B) w = A (B w). The right side comes from the host, and both are exact in doubles.
  void check_exact(GemmErrors& errors) const {
    const auto [a, b] = operands(shape_.largest);
    const at::Tensor weights = integers(side_, 1, 512, mix(seed_, 2)).add_(513).view(-1);
    const at::Tensor expected = a.mv(b.mv(weights));
    const at::Tensor left = placed(a);
    const at::Tensor right = placed(b);
    const at::Tensor weights_there = weights.to(device_);
    for (int i = 0; i < repeats_; ++i) {
      ++errors.gemms;
      if (!multiply(left, right, i == 0).to(at::kDouble).mv(weights_there).cpu().equal(expected)) ++errors.wrong;
    }
  }

  void digest(GemmErrors& errors) const {
    constexpr Index kFullMantissa = Index{1} << 24;
    constexpr int kRepeats = 4;
    const auto [a, b] = operands(kFullMantissa);
    const at::Tensor left = placed(a.div(kFullMantissa));
    const at::Tensor right = placed(b.div(kFullMantissa));
    for (int i = 0; i < kRepeats; ++i) {
      const at::Tensor product = multiply(left, right, i == 0).cpu();
      const std::string_view bytes(static_cast<const char*>(product.data_ptr()), product.nbytes());
      errors.digest = mix(errors.digest, std::hash<std::string_view>{}(bytes));
    }
  }

 private:
  std::pair<at::Tensor, at::Tensor> operands(Index largest) const {
    return {integers(side_, shape_.depth, largest, mix(seed_, 0)),
            integers(shape_.depth, side_, largest, mix(seed_, 1))};
  }

  at::Tensor placed(const at::Tensor& matrix) const { return matrix.to(shape_.type).to(device_); }

  at::Tensor multiply(const at::Tensor& a, const at::Tensor& b, bool is_first) const {
    at::Tensor product = kernels::matmul(device_.is_cpu() ? kernels::Path::Tuned : kernels::Path::Fused, a, b);
    if (spoil_ && is_first) {
      const at::Tensor bits = product.view(-1).view(shape_.type == at::kFloat ? at::kInt : at::kShort);
      bits[product.argmax().item<Index>()].bitwise_xor_(1);
    }
    return product;
  }

  c10::Device device_;
  GemmShape shape_;
  Index side_;
  int repeats_;
  std::uint64_t seed_;
  bool spoil_;
};

}  // namespace

MemoryErrors test_memory(const train::Backend& backend, Bytes size, std::uint64_t seed, bool spoil) {
  const auto words = static_cast<Index>(size.value()) / kWord;
  // What a block should hold is made anew each time: on a CPU in the cache, on a GPU with few launches.
  const Index block = std::min(words, Index{1} << (backend.computes_on_cpu() ? 15 : 24));
  const at::TensorOptions options = at::TensorOptions(backend.device()).dtype(at::kLong);
  MemoryErrors errors;
  {
    const at::Tensor memory = at::empty({words}, options);
    const at::Tensor positions = at::arange(block, options);
    const auto for_each_block = [&](const Pattern& pattern, const auto& visit) {
      for (Index first = 0; first < words; first += block) {
        const Index count = std::min(block, words - first);
        visit(memory.narrow(0, first, count), pattern.at(positions.narrow(0, 0, count), first), first);
      }
    };
    for (const Pattern& pattern : patterns(seed)) {
      for_each_block(pattern, [](const at::Tensor& part, const at::Tensor& values, Index) { part.copy_(values); });
      if (std::exchange(spoil, false)) memory[words / 2].bitwise_xor_(1);
      for_each_block(pattern, [&](const at::Tensor& part, const at::Tensor& values, Index first) {
        count_errors(part, values, first, errors);
      });
    }
  }
  kernels::release_all_idle_buffers();
  return errors;
}

GemmErrors test_gemms(const train::Backend& backend, std::uint64_t seed, bool spoil) {
  std::vector<GemmShape> shapes{{at::kFloat, 1024, 127}};
  if (!backend.device().is_cpu()) shapes.push_back({at::kBFloat16, 256, 1});
  GemmErrors errors;
  for (const GemmShape& shape : shapes) {
    const Multiplier multiplier(backend, shape, seed, spoil);
    multiplier.check_exact(errors);
    multiplier.digest(errors);
  }
  return errors;
}

}  // namespace caravan::probe
