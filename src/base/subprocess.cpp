#include "base/subprocess.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <system_error>

#include "base/error.h"

namespace caravan {
namespace {

[[noreturn]] void fail(int error) { throw std::system_error(error, std::generic_category()); }

class Descriptor {
 public:
  explicit Descriptor(int descriptor) : descriptor_(descriptor) {
    if (descriptor < 0) fail(errno);
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(descriptor_); }

  int get() const { return descriptor_; }

  std::string read_all() const {
    std::string text;
    std::array<char, 1U << 14U> block{};
    for (ssize_t count = 0; (count = read(descriptor_, block.data(), block.size())) != 0;) {
      if (count < 0 && errno != EINTR) break;
      if (count > 0) text.append(block.data(), count);
    }
    return text;
  }

 private:
  int descriptor_;
};

pid_t start(const Subprocess& program, const Descriptor& input, const Descriptor& output) {
  std::vector<std::string> words = program.words;
  std::vector<char*> argv(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  if (program.input) posix_spawn_file_actions_adddup2(&actions, input.get(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&actions, output.get(), STDOUT_FILENO);
  // A parent that ignores this signal hands that down, and the child's status would then be lost.
  std::signal(SIGCHLD, SIG_DFL);
  pid_t child = 0;
  const int error = posix_spawnp(&child, words.front().c_str(), &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) fail(error);
  return child;
}

// The input is a file in memory, so that the pipe of the output cannot deadlock with it.
Subprocess::Outcome run_to_end(const Subprocess& program) {
  const Descriptor input(memfd_create("input", MFD_CLOEXEC));
  const std::string text = program.input.value_or("");
  if (pwrite(input.get(), text.data(), text.size(), 0) != std::ssize(text)) fail(errno);
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail(errno);
  const Descriptor output(ends[0]);
  const pid_t child = start(program, input, Descriptor(ends[1]));

  Subprocess::Outcome outcome;
  outcome.output = output.read_all();
  while (waitpid(child, &outcome.status, 0) < 0) {
    if (errno == EINTR) continue;
    throw RunError("cannot wait for {}: {}", program.words.front(), std::generic_category().message(errno));
  }
  return outcome;
}

}  // namespace

Subprocess::Outcome Subprocess::run() const {
  try {
    return run_to_end(*this);
  } catch (const std::system_error& error) {
    throw RunError("cannot start {}: {}{}{}", words.front(), error.code().message(), advice.empty() ? "" : ". ",
                   advice);
  }
}

}  // namespace caravan
