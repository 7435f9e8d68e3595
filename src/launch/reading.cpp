#include "launch/reading.h"

#include "base/files.h"
#include "launch/target.h"

namespace caravan::launch {

StatedLaunch read_launch(const std::string& path, std::optional<int> gpus) {
  const LaunchText launch{path, read_text(path), gpus};
  for (const Target& target : targets()) {
    std::optional<StatedLaunch> stated = target.read == nullptr ? std::nullopt : target.read(launch);
    if (!stated) continue;
    stated->run.state(&framework::SoftwareRequest::framework, std::string(target.name), {"the kind of launch"});
    for (const std::string_view line : split(launch.text, '\n')) {
      if (line.starts_with(kAssumedMark)) stated->run.state_flags(line.substr(kAssumedMark.size()), {"its comment"});
    }
    return std::move(*stated);
  }
  throw InputError(
      "{} is no launch that Caravan knows; --from takes a Megatron-LM script, a torchtitan config, a DeepSpeed JSON, "
      "or "
      "TRL's arguments in a script or in YAML",
      quote(path));
}

}  // namespace caravan::launch
