#include "cli/commands.h"
#include "cli/typed_command.h"
#include "model/model_report.h"

namespace caravan::cli {

Command model_command() {
  return command("model", "Count a model's parameters, FLOPs and KV cache", "caravan model deepseek-v3 --seq 8192",
                 model::run_model);
}

}  // namespace caravan::cli
