#include "kernels/twins.h"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "gpu/gpu_under_test.h"
#include "runtime/kernels/cpu.h"

namespace caravan::kernels {
namespace {

void expect_near(const Tensors& actual, const Tensors& expected, double bf16_error, const std::string& where) {
  ASSERT_EQ(actual.size(), expected.size()) << where;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    SCOPED_TRACE(fmt::format("result {} on {}", i, where));
    ASSERT_EQ(actual[i].sizes(), expected[i].sizes());
    if (expected[i].numel() == 0) continue;
    const at::Tensor error = actual[i].to(at::kDouble).sub(expected[i]);
    if (!expected[i].is_floating_point()) {
      EXPECT_TRUE(actual[i].equal(expected[i]));
    } else if (bf16_error > 0) {
      EXPECT_LE(error.norm().item<double>(), bf16_error * expected[i].norm().item<double>());
    } else {
      EXPECT_LE(error.abs().max().item<double>(), 2e-5 * expected[i].abs().max().item<double>() + 1e-6);
    }
  }
}

}  // namespace

void expect_twins(const std::function<Tensors(Trial&)>& kernel, Twins demands) {
  for (const at::ScalarType type : {at::kFloat, at::kBFloat16}) {
    const bool bf16 = type == at::kBFloat16;
    if (bf16 && (demands.bf16_error == 0 || !gpu_under_test().properties().has_bf16)) continue;
    const auto run = [&](Path path, at::Device device, at::ScalarType in) {
      Trial trial(path, device, in, bf16);
      Tensors results = kernel(trial);
      for (at::Tensor& result : results) result = result.cpu();
      return results;
    };
    const Tensors expected = run(Path::Plain, at::kCPU, at::kFloat);
    const auto compare = [&](const Tensors& actual, std::string_view where) {
      expect_near(actual, expected, bf16 ? demands.bf16_error : 0, fmt::format("{} in {}", where, toString(type)));
    };
    compare(run(Path::Fused, at::kCPU, type), "the CPU's fused path");
    const Tensors on_gpu = run(Path::Fused, gpu_under_test().id(), type);
    compare(on_gpu, "the GPU");
    const Tensors again = demands.repeats ? run(Path::Fused, gpu_under_test().id(), type) : Tensors{};
    for (std::size_t i = 0; i < again.size(); ++i) EXPECT_TRUE(again[i].equal(on_gpu[i])) << i << " does not repeat";

    for (Index rest = bf16 ? 0 : hwy::SupportedTargets(); rest != 0; rest &= rest - 1) {
      hwy::SetSupportedTargetsForTest(rest);
      for (const int threads : {1, 3}) {
        prepare_cpu(threads);
        compare(run(Path::Tuned, at::kCPU, type),
                fmt::format("{}, {} threads", hwy::TargetName(rest & -rest), threads));
      }
    }
    hwy::SetSupportedTargetsForTest(0);
    prepare_cpu(1);
  }
}

}  // namespace caravan::kernels
