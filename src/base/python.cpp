#include "base/python.h"

#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "base/error.h"
#include "base/installation.h"
#include "base/subprocess.h"
#include "base/text.h"

namespace caravan {
namespace {

std::string find_python() {
  if (const char* const named = std::getenv("CARAVAN_PYTHON"); named != nullptr && *named != '\0') return named;
  std::string configured;
  std::getline(std::ifstream(support_folder() / "interpreter"), configured);
  // pip puts the program beside the Python of its environment, except with --user or --target.
  for (const std::string& path : {configured, (program_folder() / "python3").string()}) {
    if (access(path.c_str(), X_OK) == 0) return path;
  }
  return "python3";
}

}  // namespace

std::string run_python(const std::string& module, const std::vector<std::string>& arguments,
                       const std::optional<std::string>& input) {
  const std::string python = find_python();
  const std::string packages = support_folder() / "python";
  if (access(packages.c_str(), F_OK) != 0) {
    throw RunError("{} is missing: the program was copied without the rest of its installation", packages);
  }
  // Our package takes the place of the working folder in the path, so that no file there stands in for a module.
  std::vector<std::string> words{
      python, "-c", fmt::format("import sys; sys.path[0] = sys.argv.pop(1); from {} import main; main()", module),
      packages};
  words.insert(words.end(), arguments.begin(), arguments.end());
  const Subprocess::Outcome outcome =
      Subprocess{.words = words,
                 .input = input,
                 .advice = "Install Python 3.10 or later, or set CARAVAN_PYTHON to the one to use"}
          .run();
  const int status = outcome.status;
  if (status == 0) return outcome.output;
  const std::string message = printable(trim(outcome.output));
  if (WIFSIGNALED(status)) throw RunError("{} was ended by signal {}", python, WTERMSIG(status));
  if (message.empty()) throw RunError("{} failed with exit code {}", python, WEXITSTATUS(status));
  const bool bad_input = WEXITSTATUS(status) == static_cast<int>(ExitCode::BadInput);
  throw Error(bad_input ? ExitCode::BadInput : ExitCode::Failed, message);
}

}  // namespace caravan
