#include "placement/balance.h"
#include "cli/commands.h"
#include "cli/typed_command.h"

namespace caravan::cli {

Command balance_command() {
  return command("balance", "Place experts so that ranks carry even loads",
                 "caravan balance loads.csv --ep 16 --spare-slots 1", placement::run_balance);
}

}  // namespace caravan::cli
