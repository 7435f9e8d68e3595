// The planner, with the presets in the folder $PRESETS in the place of its own. It answers as a Caravan would that had
// never seen one source's runs.
#include <filesystem>

#include "base/environment.h"
#include "base/files.h"
#include "base/presets.h"
#include "cli/commands.h"
#include "cli/program.h"

int main(int argc, char** argv) {
  for (const auto& entry : std::filesystem::recursive_directory_iterator(caravan::environment("PRESETS"))) {
    const std::filesystem::path& file = entry.path();
    if (entry.is_regular_file())
      caravan::replace_preset(file.parent_path().filename().string(), file.stem().string(), caravan::read_text(file));
  }
  return caravan::cli::run_program(caravan::cli::all_commands(), argc, argv);
}
