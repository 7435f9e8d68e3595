#include "cli/commands.h"

#include "cli/typed_command.h"
#include "probe/request.h"

namespace caravan::cli {

Command probe_command() {
  return {"probe", "Measure this machine, or the nodes of a job, into a cluster file",
          "caravan probe --ranks 2 -o here.toml", groups_of<probe::Request>(),
          [](const Arguments& arguments) -> ExitCode { hand_over(arguments); }};
}

}  // namespace caravan::cli
