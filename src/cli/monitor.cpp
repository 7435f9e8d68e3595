#include "cli/commands.h"
#include "cli/typed_command.h"
#include "monitor/command.h"

namespace caravan::cli {

Command monitor_command() {
  return command("monitor", "Watch GPUs and a running job", "caravan monitor --run runs/first --listen 9410",
                 monitor::run_monitor);
}

}  // namespace caravan::cli
