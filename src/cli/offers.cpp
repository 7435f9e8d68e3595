#include "cli/commands.h"
#include "cli/typed_command.h"
#include "cost/offers/command.h"

namespace caravan::cli {

Command offers_command() {
  return command("offers", "List what price catalogs and quotes offer, what was assumed, and what was skipped",
                 "caravan offers ~/.sky/catalogs quotes.csv", offers::run_offers);
}

}  // namespace caravan::cli
