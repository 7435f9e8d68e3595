#include "base/installation.h"

namespace caravan {

std::filesystem::path program_folder() { return std::filesystem::read_symlink("/proc/self/exe").parent_path(); }

std::filesystem::path support_folder() { return program_folder().parent_path() / "lib/caravan"; }

}  // namespace caravan
