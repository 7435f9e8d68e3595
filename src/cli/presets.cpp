#include "base/presets.h"

#include <algorithm>

#include "cli/commands.h"
#include "cli/options.h"
#include "cli/presets_report.h"

namespace caravan::cli {
namespace {

std::vector<std::string> kinds_and_presets() {
  std::vector<std::string> known;
  for (const std::string_view kind : names(PresetKind{})) {
    known.emplace_back(kind);
    for (const std::string& name : preset_names(kind)) known.push_back(name);
  }
  return known;
}

/// A few names are both a cluster and its accelerator, so a name may be led by its kind: accelerators/rtx4090.
void show_one(const std::string& typed, bool json) {
  for (const std::string_view kind : names(PresetKind{})) {
    const std::string name = typed.starts_with(fmt::format("{}/", kind)) ? typed.substr(kind.size() + 1) : typed;
    const auto text = find_preset(kind, name);
    if (!text) continue;
    return print(json ? Json::object({{"kind", kind}, {"name", name}, {"text", *text}}).indented() + '\n'
                      : std::string(*text));
  }
  const std::string hint = suggestion(typed, kinds_and_presets());
  throw InputError("there is no preset {}{}", quote(typed), hint.empty() ? "; caravan presets lists them" : hint);
}

ExitCode run(const Arguments& arguments) {
  const std::string typed = to_lower(arguments.text("NAME").value_or(""));
  std::vector<PresetKind> kinds = all_values<PresetKind>();
  if (arguments.has("NAME")) std::erase_if(kinds, [&](PresetKind kind) { return name_of(kind) != typed; });
  if (kinds.empty()) {
    show_one(typed, arguments.has("--json"));
  } else {
    print(arguments.has("--json") ? presets_json(kinds).indented() + '\n' : presets_text(kinds));
  }
  return ExitCode::Done;
}

}  // namespace

Command presets_command() {
  Option name = one_of<PresetKind>("NAME", "NAME", "Only the {}; or one preset, to print its file");
  name.choices = kinds_and_presets();
  return {"presets",
          "List the built-in models, clusters, accelerators and frameworks",
          "caravan presets dgx-h100 > ours.toml",
          {{"Options", {name, json_option()}}},
          run};
}

}  // namespace caravan::cli
