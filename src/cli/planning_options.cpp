#include "cli/planning_options.h"

#include <sstream>
#include "cli/parser.h"

namespace caravan::cli {
namespace {

/// For each flag, whether it takes a value.
std::map<std::string, bool> flags_of(const std::vector<Option>& options) {
  std::map<std::string, bool> flags;
  for (const Option& option : options) {
    for (const std::string& spelling : option.spellings()) flags[spelling] = !option.is_switch();
  }
  return flags;
}

}  // namespace

std::map<std::string, std::string> parse_flags(const std::string& text, const std::vector<Option>& options,
                                               std::string_view noun) {
  const std::map<std::string, bool> flags = flags_of(options);
  std::map<std::string, std::string> values;
  std::istringstream words(text);
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    const auto flag = flags.find(word.substr(0, equals));
    if (flag == flags.end() || (!flag->second && equals != std::string::npos)) {
      std::vector<std::string> known;
      known.reserve(flags.size());
      for (const auto& entry : flags) known.push_back(entry.first);
      throw InputError("{} is not a {} flag{}", quote(word), noun, suggestion(word, known));
    }
    std::string& value = values[flag->first];
    if (equals != std::string::npos) {
      value = word.substr(equals + 1);
    } else if (flag->second && !(words >> value)) {
      throw InputError("{} needs a value", flag->first);
    }
  }
  for (const Option& option : options) {
    if (const auto found = values.find(option.flag()); found != values.end())
      found->second = meant_by(option, found->second);
  }
  return values;
}

}  // namespace caravan::cli
