#include "cli/commands.h"
#include "cli/options.h"
#include "model/config.h"
#include "model/model_report.h"

namespace caravan::cli {
namespace {

ExitCode run(const Arguments& arguments) {
  const model::Model model = model::load_model(arguments["MODEL"]);
  const int seq = read_seq(arguments, model);
  print(arguments.has("--json") ? model::model_json(model, seq).indented() + '\n' : model::model_text(model, seq));
  return ExitCode::Done;
}

}  // namespace

Command model_command() {
  return {"model",
          "Count a model's parameters, FLOPs and KV cache",
          "caravan model deepseek-v3 --seq 8192",
          {{"Options", {model_option(), {"--seq", "N", "Tokens in a sequence (4096)"}, json_option()}}},
          run};
}

}  // namespace caravan::cli
