// Job files, and the command lines that they turn into.

#include "cli/job_file.h"
#include "cli/parser.h"
#include "cli/program.h"
#include "fuzz/support.h"

namespace caravan::fuzz {

void consume(std::string_view input) {
  static const cli::Program kProgram = cli::all_commands();
  const std::string path = as_file(input, "job.toml");
  for (const char* const name : {"plan", "rent", "train"}) {
    const cli::Command& command = *cli::find_command(kProgram, std::vector<std::string>{name});
    const cli::Arguments arguments({}, {{"--seq", "64"}},
                                   cli::read_job_file(path, kProgram, command, {{"--seq", "64"}}));
    require(arguments["--seq"] == "64", "a typed flag wins");
    for (const std::string& word : cli::words_of(command, arguments))
      require(word.find('\0') == std::string::npos, "each word can be handed to another program");
    may_refuse([&] { arguments.large_count("--tokens", 1, 1'000'000'000'000'000); });
    may_refuse([&] { arguments.number("--lr", 0, 1); });
  }
}

}  // namespace caravan::fuzz
