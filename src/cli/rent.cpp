#include "cli/commands.h"
#include "cli/typed_command.h"
#include "cost/rent/command.h"

namespace caravan::cli {

Command rent_command() {
  return command("rent", "Rank cloud offers by the cost of finishing a run",
                 "caravan rent llama-3.1-8b --method lora --tokens 100M --global-batch 64 --deadline friday",
                 rent::run_rent);
}

}  // namespace caravan::cli
