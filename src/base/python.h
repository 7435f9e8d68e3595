#pragma once

#include <optional>
#include <string>
#include <vector>

namespace caravan {

/// Runs `main()` of one of Caravan's Python modules, in the first Python of these: $CARAVAN_PYTHON, the build's, the
/// one beside the program, and the path's. If it fails, what it printed on standard output becomes the error: an
/// InputError for exit code 2. Otherwise that is returned.
std::string run_python(const std::string& module, const std::vector<std::string>& arguments,
                       const std::optional<std::string>& input = {});

}  // namespace caravan
