#include "calibrate/command.h"
#include "cli/commands.h"
#include "cli/typed_command.h"

namespace caravan::cli {

Command calibrate_command() {
  return command("calibrate", "Make a cluster file from benchmarks that you already have",
                 "caravan calibrate all_reduce.log topo.txt -o ours.toml", calibrate::run_calibrate);
}

}  // namespace caravan::cli
