#pragma once

#include <filesystem>

// Where this copy of Caravan lies. No path is compiled in; cmake/Install.cmake has the layout.
namespace caravan {

/// The folder of the running program, with symbolic links followed.
std::filesystem::path program_folder();

/// lib/caravan, which holds the files that the programs read.
std::filesystem::path support_folder();

}  // namespace caravan
