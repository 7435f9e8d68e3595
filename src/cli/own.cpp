#include "cli/commands.h"
#include "cli/typed_command.h"
#include "cost/own/command.h"

namespace caravan::cli {

Command own_command() {
  Command made = command("own", "Price owning a cluster, and say when it beats renting",
                         "caravan own --template > site.toml && caravan own site.toml", own::run_own);
  made.result = schema_of<own::Ownership>;
  return made;
}

}  // namespace caravan::cli
