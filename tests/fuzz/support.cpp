#include "fuzz/support.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "base/error.h"

namespace caravan::fuzz {
namespace {

namespace fs = std::filesystem;

class ScratchFolder {
 public:
  ScratchFolder() : path_(fs::temp_directory_path() / "caravan-fuzz-XXXXXX") {
    if (mkdtemp(path_.data()) == nullptr) throw std::runtime_error("cannot make " + path_);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  fs::path path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace

std::string as_file(std::string_view input, const std::string& name) {
  static const ScratchFolder kFolder;
  const fs::path path = kFolder.path() / name;
  fs::create_directories(path.parent_path());
  fs::remove(path);  // ext4 would wait for the disk each time that a file is overwritten
  require(static_cast<bool>(std::ofstream(path, std::ios::binary) << input << std::flush), "the input can be written");
  return path;
}

void may_refuse(const std::function<void()>& read) {
  try {
    read();
  } catch (const InputError& refusal) {
    require(*refusal.what() != '\0', "a refusal names its cause");
  }
}

void require(bool holds, std::string_view law) {
  if (!holds) throw std::logic_error(fmt::format("it does not hold that {}", law));
}

}  // namespace caravan::fuzz

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  caravan::fuzz::may_refuse([&] { caravan::fuzz::consume({reinterpret_cast<const char*>(data), size}); });
  return 0;
}
