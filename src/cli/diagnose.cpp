#include "cli/commands.h"
#include "cli/typed_command.h"
#include "diagnose/command.h"

namespace caravan::cli {

Command diagnose_command() {
  return command("diagnose", "Compare a real run with its prediction", "caravan diagnose train.log --cluster dgx-h100",
                 diagnose::run_diagnose);
}

}  // namespace caravan::cli
