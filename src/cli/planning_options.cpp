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
    if (const auto found = values.find(option.key()); found != values.end())
      found->second = meant_by(option, found->second);
  }
  return values;
}

std::vector<int> read_size_range(const Arguments& arguments, const cluster::Cluster& cluster) {
  const auto is_range = [&](const char* flag) {
    return arguments.has(flag) && arguments[flag].find("..") != std::string::npos;
  };
  if (!is_range("--gpus") && !is_range("--nodes")) return {};
  if (arguments.has("--gpus") && arguments.has("--nodes"))
    throw InputError("give a range with either --gpus or --nodes, not both");
  const std::string flag = arguments.has("--gpus") ? "--gpus" : "--nodes";
  const std::string& typed = arguments[flag];
  const std::string first = typed.substr(0, typed.find(".."));
  const std::string last = typed.substr(first.size() + 2);
  if (first.empty() || last.empty() || last.starts_with('.') || last.find("..") != std::string::npos)
    throw InputError("{} is {}, but a range is two counts, such as 64..4096", flag, quote(typed));
  const int low = read_gpus(Arguments({}, {{flag, first}}), cluster);
  const int high = read_gpus(Arguments({}, {{flag, last}}), cluster);
  if (low > high) throw InputError("{} is {}, but a range must start at its low end", flag, quote(typed));

  std::vector<int> sizes;
  for (int gpus = low; gpus < high; gpus *= 2) sizes.push_back(gpus);
  sizes.push_back(high);
  return sizes;
}

std::optional<layout::LayoutChoices> read_versus(const Arguments& arguments) {
  if (!arguments.has("--versus")) return std::nullopt;
  try {
    const auto values = parse_flags(arguments["--versus"], layout_options("").options, "layout");
    if (values.empty()) throw InputError("name a layout, such as \"--tp 8 --pp 4\"");
    return read_layout({{}, values});
  } catch (const InputError& error) {
    throw InputError("in --versus: {}", error.what());
  }
}

}  // namespace caravan::cli
