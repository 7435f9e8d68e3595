#include "cli/commands.h"

#include "cli/typed_command.h"
#include "plan/commands.h"

namespace caravan::cli {

Command estimate_command() {
  return command("estimate", "Predict the memory and step time of one layout",
                 "caravan estimate mixtral-8x7b --cluster dgx-h100 --gpus 64 --global-batch 256 --pp 8 --ep 8 --zero 1",
                 plan::run_estimate);
}

Command plan_command() {
  return command("plan", "Search the layouts and rank those that fit",
                 "caravan plan deepseek-v3 --cluster frontier --gpus 1024 --seq 4096 --global-batch 4096",
                 plan::run_plan);
}

}  // namespace caravan::cli
