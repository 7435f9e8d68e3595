#include "cli/typed_command.h"

#include <algorithm>

namespace caravan::cli {

void fill(Settings& settings, const Arguments& arguments) {
  for (Setting& setting : settings) {
    if (setting.is_negatable()) arguments.toggle(setting.flag());
    for (const std::string& spelling : setting.spellings()) {
      if (!arguments.has(spelling)) continue;
      const bool is_typed = arguments.is_typed(spelling);
      if (!setting.settled_by.empty() && arguments.has(setting.settled_by)) {
        // A job file serves several commands, so its value is passed over.
        if (is_typed) throw InputError("{} settles {}: leave one of the two out", setting.settled_by, setting.flag());
        continue;
      }
      const std::vector<std::string> words = setting.is_switch()     ? std::vector<std::string>()
                                             : setting.takes_words() ? arguments.list(spelling)
                                                                     : std::vector{arguments[spelling]};
      setting.parse(spelling, words, is_typed ? Origin::Typed : Origin::JobFile);
    }
  }
  settings.check();
}

std::vector<OptionGroup> groups_of(const Settings& settings) {
  std::vector<OptionGroup> groups;
  for (const Setting& setting : settings) {
    const auto found = std::ranges::find(groups, setting.group, &OptionGroup::title);
    (found != groups.end() ? *found : groups.emplace_back(OptionGroup{setting.group})).options.push_back(setting);
  }
  return groups;
}

}  // namespace caravan::cli
