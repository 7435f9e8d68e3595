#include "cli/commands.h"

#include "accept/command.h"
#include "cli/typed_command.h"

namespace caravan::cli {

Command accept_command() {
  Command made = command("accept", "Check that a cluster does what it should",
                         "caravan accept --cluster dgx-h100 --evidence all_reduce.log dmesg.log", accept::run_accept);
  made.run = [run_here = made.run](const Arguments& arguments) {
    const auto request = read_request<accept::Request>(arguments);
    if (!request.is_live()) return run_here(arguments);
    // Bad input is refused without waiting for PyTorch to load.
    load_criteria(request);
    hand_over(arguments);
  };
  return made;
}

}  // namespace caravan::cli
