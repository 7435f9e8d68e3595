#include "cli/commands.h"
#include "cli/typed_command.h"
#include "run/request.h"
#include "run/verify.h"

namespace caravan::cli {

Command train_command() {
  return {"train", "Train a model, and compare the run with its prediction",
          "caravan train tiny-moe --data book.txt --out runs/first --steps 200 --seq 128 --global-batch 16 --ranks 2",
          groups_of<run::TrainRequest>(), [](const Arguments& arguments) -> ExitCode { hand_over(arguments); }};
}

Command checkpoint_verify_command() {
  return {"checkpoint verify", "Check checkpoints against their checksums, and restore every tensor",
          "caravan checkpoint verify runs/first", groups_of<run::VerifyRequest>(),
          [](const Arguments& arguments) -> ExitCode { hand_over(arguments); }};
}

}  // namespace caravan::cli
