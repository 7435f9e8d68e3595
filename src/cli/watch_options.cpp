#include "cli/train_options.h"

namespace caravan::cli {

OptionGroup checkpoint_options() {
  return {
      "Checkpoints",
      {{"--checkpoint-every", "STEPS", "Or a time, such as 10min; 0 for none (from a save's cost and --failure-rate)"},
       {"--keep-checkpoints", "N", "The newest that are kept (3)"},
       {"--failure-rate", "X", "Failures in 1,000 node-days (6.5)"},
       {"--restarts", "N", "Start again from the last checkpoint when a rank dies or freezes (0)"},
       {"--reset", "LIST", "Flags, such as target-loss, that take their defaults; a resumed run inherits all others"},
       {"--fresh", "", "Set the run in --out aside instead of resuming it"}}};
}

OptionGroup watch_options() {
  return {"Watching",
          {{"--eval-every", "STEPS", "And after the last; 0 for never (a twentieth of the run, from 10 to 1,000)"},
           {"--target-loss", "X", "End at this validation loss, or smoothed training loss, and report the time to it"},
           {"--on-spike", "ACTION", "warn, stop, or rollback to a checkpoint and skip the batches since (warn)"},
           {"--spike-size", "X", "A spike is three steps in a row this far above the smoothed loss (0.5)"},
           {"--on-worsening", "ACTION", "Of validation: warn, stop with the best model, or rollback to it (warn)"},
           {"--patience", "N", "Evaluations in a row without a new best that count as worsening (3)"},
           {"--max-rollbacks", "N", "Over the whole run; after them it stops (3)"}}};
}

}  // namespace caravan::cli
