#include "base/settings.h"

#include <algorithm>
#include <set>
#include <sstream>
#include <stdexcept>

#include "base/fields.h"

namespace caravan {

using Row = Settings::Row;

Row& Row::range(double min, double max) {
  setting_.min = min;
  setting_.max = max;
  return *this;
}

Row& Row::in_binary() {
  setting_.counts_in_binary = true;
  return *this;
}

Row& Row::positive() {
  setting_.excludes_min = true;
  return *this;
}

Row& Row::choices(std::vector<std::string> names) {
  setting_.choices = std::move(names);
  return *this;
}

Row& Row::help(std::string text) {
  setting_.help = std::move(text);
  return *this;
}

Row& Row::by_default(std::string note) {
  setting_.default_note = std::move(note);
  return *this;
}

Row& Row::required(bool is_required) {
  setting_.required = is_required;
  return *this;
}

Row& Row::holding_flags() {
  setting_.holds_flags = true;
  return *this;
}

Row& Row::input() {
  setting_.is_input = true;
  return *this;
}

Row& Row::preset(std::string_view kind) {
  setting_.presets = kind;
  return input();
}

Row& Row::output(OutputKind kind) {
  setting_.output = kind;
  return *this;
}

Row& Row::needs(std::string flag) {
  setting_.needs.push_back(std::move(flag));
  return *this;
}

Row& Row::excludes(std::string flag) {
  setting_.excludes.push_back(std::move(flag));
  return *this;
}

Row& Row::alternative_to(std::string flag) {
  setting_.alternatives.push_back(std::move(flag));
  return *this;
}

Row& Row::settled_by(std::string flag) {
  setting_.settled_by = std::move(flag);
  return *this;
}

Row& Row::newly_stored() {
  setting_.may_be_unstored = true;
  return *this;
}

Row Settings::append(std::string_view name, std::string_view placeholder, std::string_view help) {
  return Row(all_.emplace_back(Setting{
      .name = std::string(name), .placeholder = std::string(placeholder), .help = std::string(help), .group = group_}));
}

void Settings::settle_by(const std::string& flag) {
  for (Setting& setting : all_) {
    if (setting.name != flag) setting.settled_by = flag;
  }
}

void Settings::remove(std::string_view flag) {
  std::erase_if(all_, [name = at(flag).name](const Setting& setting) { return setting.name == name; });
}

const Setting* Settings::find(std::string_view flag) const {
  const auto found = std::ranges::find_if(all_, [&](const Setting& setting) {
    return setting.name == flag || std::ranges::count(setting.spellings(), flag) > 0;
  });
  return found == all_.end() ? nullptr : &*found;
}

Setting& Settings::at(std::string_view flag) {
  const Setting* const found = find(flag);
  if (found == nullptr) throw std::logic_error(fmt::format("there is no setting {}", flag));
  return const_cast<Setting&>(*found);
}

void Settings::check() const {
  const auto is_given = [&](const std::string& flag) {
    const Setting* const other = find(flag);
    return other != nullptr && other->is_given();
  };
  for (const Setting& setting : all_) {
    if (!setting.is_given()) continue;
    for (const std::string& flag : setting.needs) {
      if (!is_given(flag)) throw InputError("{} needs {}", setting.flag(), flag);
    }
    for (const std::string& flag : setting.excludes) {
      if (is_given(flag)) throw InputError("give either {} or {}, not both", flag, setting.flag());
    }
  }
}

void Settings::parse_flags(std::string_view text, std::string_view noun) {
  std::set<std::string> seen;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    const std::size_t equals = word.find('=');
    const std::string flag = word.substr(0, equals);
    const Setting* const found = find(flag);
    if (found == nullptr || found->is_positional() || (found->is_switch() && equals != std::string::npos)) {
      std::vector<std::string> known;
      for (const Setting& setting : all_) std::ranges::copy(setting.spellings(), std::back_inserter(known));
      throw InputError("{} is not a {} flag{}", quote(word), noun, suggestion(word, known));
    }
    Setting& setting = at(flag);
    seen.insert(flag);
    if (setting.is_negatable() && seen.contains(setting.flag()) && seen.contains(setting.spellings().back()))
      throw InputError("{} contradict each other", join(setting.spellings(), " and "));
    std::string value = equals == std::string::npos ? "" : word.substr(equals + 1);
    if (!setting.is_switch() && equals == std::string::npos && !(words >> value))
      throw InputError("{} needs a value", flag);
    setting.parse(flag, setting.is_switch() ? std::vector<std::string>() : std::vector{setting.meant_by(value)},
                  Origin::Typed);
  }
}

std::vector<std::string> Settings::given_words() const {
  std::vector<std::string> words;
  for (const Setting& setting : all_) {
    if (setting.is_given()) std::ranges::copy(setting.words(), std::back_inserter(words));
  }
  return words;
}

void Settings::read(const Field& table, Origin from) {
  for (Setting& setting : all_) {
    const Field stored = table[setting.key()];
    if (stored.present() || !setting.may_be_unstored) setting.read(stored, from);
  }
}

}  // namespace caravan
