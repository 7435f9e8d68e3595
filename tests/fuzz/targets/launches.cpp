// Launches for `--from`, and any text as a shell script.

#include "fuzz/support.h"
#include "launch/reading.h"
#include "launch/shell/script.h"
#include "model/totals.h"

namespace caravan::fuzz {
namespace {

void follow(std::string_view input) {
  for (const std::vector<launch::ShellWord>& command : launch::commands_of(input))
    require(!command.empty(), "a command has a word");
}

void read(const std::string& path) {
  const launch::StatedLaunch stated = launch::read_launch(path, 64);
  for (const std::string& argument : stated.unread)
    require(argument.find('\x1b') == std::string::npos, "a launch cannot steer the terminal");
  Partial<plan::RunSettings> run;
  stated.run.fill_in(run);
  if (stated.config)
    require(model::count_parameters(model::read_model(*stated.config)).total > 0, "its model has parameters");
}

}  // namespace

void consume(std::string_view input) {
  may_refuse([&] { follow(input); });
  may_refuse([&] { read(as_file(input, "launch.sh")); });
}

}  // namespace caravan::fuzz
