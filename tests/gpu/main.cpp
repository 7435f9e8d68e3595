// These tests run on the GPU that the trainer would take: a real one, or the emulated one under CARAVAN_GPU.
#include <gtest/gtest.h>

#include "gpu/gpu_under_test.h"

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  caravan::gpu_under_test();  // before any tensor is made
  return RUN_ALL_TESTS();
}
