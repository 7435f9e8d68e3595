#include "run/verify.h"

#include <algorithm>

namespace caravan::run {

void list_settings(Settings& settings, VerifyRequest& request) {
  settings.group("Options");
  settings.add("PATH", request.path, "PATH", "A run's --out folder, or one checkpoint").input().required();
  request.output.list_json(settings);
}

void list_columns(Columns<VerifiedCheckpoint>& columns) {
  using Row = VerifiedCheckpoint;
  columns.name("VerifiedCheckpoint", "One checkpoint, restored or damaged.");
  columns.add("path", &Row::path);
  columns.add("status", [](const Row& row) { return row.is_sound() ? "pass" : "fail"; }).choices({"pass", "fail"});
  columns.add("step", &Row::step).when(&Row::is_sound);
  columns.add("parameters", &Row::parameters).when(&Row::is_sound);
  columns.add("cause", &Row::damage).omit_null();
}

void list_columns(Columns<Verification>& columns) {
  columns.name("Verification", "The checkpoints of a run, newest first.");
  columns.add("checkpoints", &Verification::checkpoints);
}

void compose(Document& document, const Verification& result) {
  Document::Section& section = document.section();
  for (const VerifiedCheckpoint& each : result.checkpoints) {
    section.say(each.damage ? fmt::format("{}: damaged: {}", printable(each.path), printable(*each.damage))
                            : fmt::format("{}: restored {} parameters with their optimizer state", printable(each.path),
                                          with_commas(each.parameters)));
  }
}

ExitCode exit_code(const Verification& result) {
  return std::ranges::all_of(result.checkpoints, &VerifiedCheckpoint::is_sound) ? ExitCode::Done : ExitCode::Failed;
}

}  // namespace caravan::run
