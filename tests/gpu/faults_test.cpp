// Faults that are planted, to show that the emulated GPU catches each.
#include <ATen/ops/zeros.h>
#include <c10/core/StreamGuard.h>
#include <gmock/gmock.h>

#include "base/environment.h"
#include "gpu/gpu_under_test.h"
#include "runtime/kernels/permutation.h"
#include "runtime/kernels/transfer.h"

namespace caravan {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class Faults : public testing::Test {
 protected:
  void SetUp() override {
    if (!gpu.driver().emulated()) GTEST_SKIP() << "a real GPU does not notice";
  }
  /// A fault may have left work that nothing waits for.
  void TearDown() override { side.synchronize(); }

  at::Tensor zeros(at::IntArrayRef shape) const { return at::zeros(shape, at::TensorOptions(gpu.id())); }
  /// Returns the point after it.
  template <typename Work>
  train::gpu::Event on_side_stream(Work work) const {
    const c10::StreamGuard guard(side);
    work();
    return gpu.record();
  }

  const train::gpu::Device& gpu = gpu_under_test();
  const c10::Stream side = gpu.pooled_stream(false);
};

TEST_F(Faults, AReadFromTheHost) {
  const at::Tensor x = zeros({4});
  EXPECT_DEATH(std::exit(static_cast<int>(*x.data_ptr<float>())), "the host touched device memory");
}

TEST_F(Faults, AnOperandOnTheHost) {
  EXPECT_THAT([&] { zeros({4}).index_select(0, at::zeros({2}, at::kLong)); },
              ThrowsMessage<c10::Error>(HasSubstr("a tensor on the host")));
}

TEST_F(Faults, NewMemoryIsNotANumber) {
  for (const at::ScalarType type : {at::kBFloat16, at::kFloat, at::kDouble})
    EXPECT_TRUE(zeros({}).new_empty({5}, type).cpu().isnan().all().item<bool>());
}

TEST_F(Faults, AMissingWaitOnAnEvent) {
  const at::Tensor x = zeros({8});
  const train::gpu::Event filled = gpu.record();
  const auto does_not_wait = ThrowsMessage<c10::Error>(HasSubstr("does not wait for"));
  EXPECT_THAT([&] { on_side_stream([&] { x.neg(); }); }, does_not_wait);

  const train::gpu::Event read = on_side_stream([&] { gpu.wait_for(filled), x.slice(0, 4).neg(); });
  x.neg();
  x.slice(0, 0, 4).add_(1);
  EXPECT_THAT([&] { x.add_(1); }, does_not_wait);
  gpu.wait_for(read);
  EXPECT_EQ(x.add_(1).sum().item<float>(), 12);
}

TEST_F(Faults, MemoryThatIsFreedWhileAnotherStreamUsesIt) {
  at::Tensor x = zeros({8});
  const train::gpu::Event filled = gpu.record();
  const train::gpu::Event read = on_side_stream([&] { gpu.wait_for(filled), x.neg(); });
  x.reset();
  EXPECT_THAT([&] { zeros({8}); }, ThrowsMessage<c10::Error>(HasSubstr("freed while another stream still used it")));
  gpu.wait_for(read);
  zeros({8});
}

TEST_F(Faults, AKernelThatGoesOutOfBounds) {
  const auto indices = [&](const std::vector<int>& values) { return kernels::upload(values, gpu.id()); };
  // There is room for two copies, and one is given the third place.
  const kernels::Permutation faulty{indices({0, 2}).view({2, 1}), indices({0, 1}), indices({2})};
  const auto write = [&] { permute(kernels::Path::Fused, zeros({2, 16}), faulty); };
  if (environment("CARAVAN_GPU") != "emulated-asan") {
    EXPECT_THAT(write, ThrowsMessage<c10::Error>(HasSubstr("Permute wrote out of bounds")));
    return;
  }
  EXPECT_DEATH(write(), "heap-buffer-overflow(.|\n)*WRITE");
  EXPECT_DEATH(combine(kernels::Path::Fused, zeros({2, 16}), faulty), "heap-buffer-overflow(.|\n)*READ");
}

}  // namespace
}  // namespace caravan
