#include "runtime/kernels/gpu/compiler.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <sstream>

namespace caravan::kernels::gpu {
namespace {

class Compiler : public testing::TestWithParam<int> {};
INSTANTIATE_TEST_SUITE_P(Sm, Compiler, testing::Values(80, 90, 100), testing::PrintToStringParamName());

TEST_P(Compiler, EveryKernelKeepsAllItsValuesInRegisters) {
  for (const Variant variant : kVariants) {
    const Binary binary = compile(variant, GetParam());
    EXPECT_TRUE(binary.image.starts_with("\177ELF"));
    std::istringstream log(binary.log);
    std::size_t reports = 0;
    std::string function;
    for (std::string line; std::getline(log, line);) {
      EXPECT_EQ(line.find("warning"), std::string::npos) << line;
      if (line.find("Function properties for") != std::string::npos) function = line;
      if (line.find("spill") == std::string::npos) continue;
      ++reports;
      EXPECT_TRUE(line.ends_with(" 0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads"))
          << function << line;
    }
    EXPECT_GE(reports, kKernelNames.size());
  }
}

TEST(Cache, GivesTheSameBinaryAndIgnoresADamagedOne) {
  namespace fs = std::filesystem;
  const fs::path cache = testing::TempDir() + "caravan-kernels-" + std::to_string(getpid());
  setenv("XDG_CACHE_HOME", cache.c_str(), 1);
  const Binary compiled = compile_once({}, 90, "a GPU");
  const Binary kept = compile_once({}, 90, "a GPU");
  EXPECT_TRUE(kept.log.empty() && !compiled.log.empty());
  EXPECT_TRUE(kept.image == compiled.image && kept.symbols == compiled.symbols);
  const fs::path file = *fs::directory_iterator(cache / "caravan/kernels");
  fs::resize_file(file, fs::file_size(file) - 1);
  EXPECT_FALSE(compile_once({}, 90, "a GPU").log.empty());
  fs::remove_all(cache);
}

}  // namespace
}  // namespace caravan::kernels::gpu
