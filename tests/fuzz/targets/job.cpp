// Job files, and the command lines that they turn into.

#include "cli/commands.h"
#include "cli/job_file.h"
#include "cli/parser.h"
#include "cli/typed_command.h"
#include "fuzz/support.h"
#include "recommend/commands.h"
#include "run/request.h"

namespace caravan::fuzz {

void consume(std::string_view input) {
  static const cli::Program kProgram = cli::all_commands();
  const std::string path = as_file(input, "job.toml");
  for (const char* const name : {"plan", "rent", "train"}) {
    const cli::Command& command = *cli::find_command(kProgram, std::vector<std::string>{name});
    const cli::Values typed{{"--seq", {"64"}}};
    const cli::Arguments arguments{{}, typed, cli::read_job_file(path, kProgram, command, typed)};
    require(!arguments.from_job.contains("--seq"), "a typed flag wins");
    for (const std::string& word : cli::words_of(command, arguments))
      require(word.find('\0') == std::string::npos, "each word can be handed to another program");
    may_refuse([&] { cli::read_request<recommend::PlanRequest>(arguments); });
    may_refuse([&] { cli::read_request<run::TrainRequest>(arguments); });
  }
}

}  // namespace caravan::fuzz
