#include "cli/commands.h"
#include "cli/typed_command.h"
#include "serving/command.h"

namespace caravan::cli {

Command inference_command() {
  return command(
      "inference", "Size a model's serving: KV cache, GPUs, latency and cost",
      "caravan inference llama-3.1-70b --cluster dgx-h100 --context 8192 --concurrency 200 --time-per-token 50ms",
      serving::run_inference);
}

}  // namespace caravan::cli
