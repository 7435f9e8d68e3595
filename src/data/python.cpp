#include "data/python.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "base/error.h"
#include "base/installation.h"
#include "base/text.h"

namespace caravan::data {
namespace {

std::string read_to_end(int descriptor) {
  std::string text;
  std::array<char, 4096> block{};
  for (ssize_t count = 0; (count = read(descriptor, block.data(), block.size())) != 0;) {
    if (count < 0 && errno != EINTR) break;
    if (count > 0) text.append(block.data(), count);
  }
  return text;
}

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

void run_python(const std::string& module, const std::vector<std::string>& arguments) {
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
  std::vector<char*> argv(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) throw RunError("cannot start {}: {}", python, std::strerror(errno));
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, python.c_str(), &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);
  const std::string message = printable(trim(read_to_end(ends[0])));
  close(ends[0]);
  if (error != 0) {
    throw RunError("cannot start {}: {}. Install Python 3.10 or later, or set CARAVAN_PYTHON to the one to use", python,
                   std::strerror(error));
  }

  int status = 0;
  while (waitpid(child, &status, 0) < 0) {
    if (errno != EINTR) throw RunError("cannot wait for {}: {}", python, std::strerror(errno));
  }
  if (status == 0) return;
  if (WIFSIGNALED(status)) throw RunError("{} was ended by signal {}", python, WTERMSIG(status));
  if (message.empty()) throw RunError("{} failed with exit code {}", python, WEXITSTATUS(status));
  const bool bad_input = WEXITSTATUS(status) == static_cast<int>(ExitCode::BadInput);
  throw Error(bad_input ? ExitCode::BadInput : ExitCode::Failed, message);
}

}  // namespace caravan::data
