#include "base/scratch_folder.h"

#include <cstdlib>
#include <cstring>

#include "base/error.h"

namespace caravan {

ScratchFolder::ScratchFolder(const std::filesystem::path& parent) {
  std::string name = parent / "caravan-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw RunError("cannot make a folder in {}: {}", parent.string(), std::strerror(errno));
  path_ = name;
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace caravan
