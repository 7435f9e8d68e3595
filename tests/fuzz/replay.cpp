// Stands in for libFuzzer: gives a target each file of a folder once.

#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <vector>

#include "fuzz/support.h"

int main(int argc, char** argv) {
  if (argc != 2 || std::filesystem::is_empty(argv[1])) {
    std::cerr << "name one folder that holds inputs\n";
    return 2;
  }
  for (const auto& entry : std::filesystem::directory_iterator(argv[1])) {
    std::cerr << entry.path().filename().string() << '\n';
    std::ifstream file(entry.path(), std::ios::binary);
    const std::vector<std::uint8_t> input(std::istreambuf_iterator<char>(file), {});
    LLVMFuzzerTestOneInput(input.data(), input.size());
  }
  return 0;
}
