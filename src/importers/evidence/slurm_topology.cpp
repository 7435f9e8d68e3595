#include <algorithm>
#include <charconv>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "importers/evidence/benchmarks.h"

// Slurm's topology.conf, for topology/tree and topology/block.
namespace caravan::importers {
namespace {

/// In all the lists of a file.
constexpr std::size_t kMostNames = std::size_t{1} << 18U;
constexpr std::size_t kLongestName = 255;

using Names = std::vector<std::string>;

bool claims(std::string_view line) {
  const std::string start = to_lower(trim(line).substr(0, 11));
  return start == "switchname=" || start.starts_with("blockname=");
}

class Reader {
 public:
  explicit Reader(LineReader& lines) : lines_(&lines) {}

  SwitchTopology read() {
    std::string entry;
    while (const auto line = lines_->next()) {
      entry += trim(line->substr(0, line->find('#')));
      if (entry.size() > LineReader::kMaxLineBytes) throw InputError("{}: the entry is too long", lines_->where());
      if (entry.ends_with('\\')) {
        entry.pop_back();
        if (!entry.ends_with(',')) entry += ' ';
        continue;
      }
      read_entry(entry);
      entry.clear();
    }
    if (!entry.empty()) throw InputError("{}: the file is cut off after a backslash", lines_->where());
    if (sizes_.empty()) throw InputError("{}: the file ends without naming a node", lines_->where());
    std::ranges::sort(sizes_);
    SwitchTopology topology{.source = lines_->name(),
                            .blocks = blocks_,
                            .nodes = static_cast<int>(nodes_.size()),
                            .groups = static_cast<int>(sizes_.size()),
                            .nodes_per_group = sizes_[sizes_.size() / 2]};
    for (auto& [name, one] : switches_) topology.levels = std::max(topology.levels, level_of(one, 1));
    return topology;
  }

 private:
  struct Switch {
    std::string where;
    Names children;
    int level = 0;
  };

  /// Slurm's versions add keys, so an unknown one is refused only if it resembles a known one.
  void check_key(std::string_view key) const {
    static const Names kKeys{"SwitchName", "Switches",  "Nodes",      "LinkSpeed", "Level",
                             "BlockName",  "BlockSize", "BlockSizes", "BlockIndex"};
    const std::string lower = to_lower(key);
    if (std::ranges::any_of(kKeys, [&](const std::string& known) { return to_lower(known) == lower; })) return;
    if (const std::string hint = suggestion(key, kKeys); !hint.empty())
      throw InputError("{}: unknown key {}{}", lines_->where(), quote(key), hint);
  }

  void read_entry(std::string_view entry) {
    std::map<std::string, std::string_view> values;
    for (const std::string_view word : untagged_words(entry)) {
      const std::size_t equals = word.find('=');
      if (equals == std::string_view::npos || equals + 1 == word.size())
        throw InputError("{}: {} is cut off, or is not KEY=VALUE", lines_->where(), quote(word));
      check_key(word.substr(0, equals));
      const std::string_view value = word.substr(equals + 1);
      const bool quoted = value.size() > 1 && value.starts_with('"') && value.ends_with('"');
      values[to_lower(word.substr(0, equals))] = quoted ? value.substr(1, value.size() - 2) : value;
    }
    if (values.contains("blockname")) {
      blocks_ = true;
    } else if (!values.contains("switchname")) {
      if (values.contains("nodes")) throw InputError("{}: Nodes needs a SwitchName or a BlockName", lines_->where());
      return;
    } else if (!values.contains("nodes") && !values.contains("switches")) {
      throw InputError("{}: the switch has neither Nodes nor Switches", lines_->where());
    } else {
      check_count(switches_.size());
      if (values["switchname"].size() > kLongestName) refuse_long_name();
      switches_[std::string(values["switchname"])] = {lines_->where(), expand(values["switches"])};
    }
    const Names nodes = expand(values["nodes"]);
    if (!nodes.empty()) sizes_.push_back(static_cast<int>(nodes.size()));
    nodes_.insert(nodes.begin(), nodes.end());
  }

  /// "a[01-03,7],b[1-2]c[1-2]"
  Names expand(std::string_view list) {
    Names all;
    Names names{""};
    for (std::string_view rest = list; !rest.empty();) {
      const bool ranges = rest.starts_with('[');
      const std::size_t end = ranges ? rest.find(']') : std::min(rest.find_first_of("[,"), rest.size());
      if (end == std::string_view::npos) throw InputError("{}: the list {} is cut off", lines_->where(), quote(list));
      names = product(names, ranges ? numbers(rest.substr(1, end - 1)) : Names{std::string(rest.substr(0, end))});
      rest.remove_prefix(ranges ? end + 1 : end);
      if (!rest.empty() && !rest.starts_with(',')) continue;
      if (!names[0].empty()) all.insert(all.end(), names.begin(), names.end());
      check_count(named_ += names.size());
      names = {""};
      if (!rest.empty()) rest.remove_prefix(1);
    }
    return all;
  }

  Names numbers(std::string_view ranges) const {
    Names all;
    for (const std::string_view range : split(ranges, ',')) {
      const std::string_view first = range.substr(0, range.find('-'));
      const std::size_t low = whole_number(first);
      const std::size_t high = first.size() == range.size() ? low : whole_number(range.substr(first.size() + 1));
      if (high < low) throw InputError("{}: the range {} must rise", lines_->where(), quote(range));
      check_count(all.size() + high - low);
      for (std::size_t n = low; n <= high; ++n) all.push_back(fmt::format("{:0{}}", n, first.size()));
    }
    if (all.empty()) throw InputError("{}: a range is empty", lines_->where());
    return all;
  }

  std::size_t whole_number(std::string_view text) const {
    std::size_t number = 0;
    const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
    if (error != std::errc() || end != text.end() || text.size() > 18)
      throw InputError("{}: {} in a range must be a whole number", lines_->where(), quote(text));
    return number;
  }

  Names product(const Names& starts, const Names& ends) const {
    check_count(starts.size() * ends.size());
    if (starts.back().size() + ends.back().size() > kLongestName) refuse_long_name();
    Names all;
    for (const std::string& start : starts) {
      for (const std::string& end : ends) all.push_back(start + end);
    }
    return all;
  }

  [[noreturn]] void refuse_long_name() const {
    throw InputError("{}: a name may have at most {} characters", lines_->where(), kLongestName);
  }

  void check_count(std::size_t names) const {
    if (names > kMostNames) throw InputError("{}: a file may list at most {} names", lines_->where(), kMostNames);
  }

  int level_of(Switch& one, int depth) {
    constexpr int kMostLevels = 16;
    if (one.level > 0) return one.level;
    if (depth > kMostLevels)
      throw InputError("{}: the switches form a loop, or more than {} levels", one.where, kMostLevels);
    int below = 0;
    for (const std::string& name : one.children) {
      const auto child = switches_.find(name);
      if (child == switches_.end())
        throw InputError("{}: the switch {} is never defined; the file may be cut off", one.where, quote(name));
      below = std::max(below, level_of(child->second, depth + 1));
    }
    return one.level = below + 1;
  }

  LineReader* lines_;
  bool blocks_ = false;
  std::size_t named_ = 0;
  std::set<std::string> nodes_;
  std::vector<int> sizes_;
  std::map<std::string, Switch> switches_;
};

}  // namespace

Format slurm_topology_format() {
  return {"topology.conf", claims,
          [](LineReader& lines, Evidence& evidence) { evidence.switch_topologies.push_back(Reader(lines).read()); }};
}

}  // namespace caravan::importers
