#include "cli/commands.h"
#include "cli/options.h"
#include "cli/plan_file.h"
#include "report/export/launch.h"

namespace caravan::cli {
namespace {

using report::launch::Target;

ExitCode run(const Arguments& arguments) {
  const Target target = arguments.choice<Target>("--to").value();
  const PlanFile saved = read_plan_file(arguments["PLAN"]);
  auto [text, notes, parts] = report::launch::make(target, saved.problem, saved.config, saved.reproduce());
  for (const std::string& note : notes) complain(note);
  if (arguments.has("--json")) {
    text = parts.set("target", name_of(target)).set("text", text).set("notes", notes).indented() + '\n';
  }
  print(text);
  return ExitCode::Done;
}

}  // namespace

Command export_command() {
  return {"export",
          "Print the launch of a saved plan for another framework",
          "caravan export plan.json --to megatron > launch.sh",
          {{"Plan", {{"PLAN", "PATH", "A file from plan -o or estimate -o", true}}},
           {"Output", {{"--to", "NAME", values_of<Target>(), true}, json_option()}}},
          run};
}

}  // namespace caravan::cli
