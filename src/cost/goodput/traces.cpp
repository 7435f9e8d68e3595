#include "cost/goodput/traces.h"

#include <algorithm>
#include <map>
#include <set>
#include <vector>

#include "base/error.h"
#include "base/fields.h"
#include "base/files.h"
#include "base/text.h"

namespace caravan::goodput {
namespace {

constexpr Seconds kDay{86400};

struct Event {
  double day = 0;
  bool ends = false;
  std::string node;

  auto operator<=>(const Event&) const = default;
};

Event read_event(const Field& item) {
  const std::string type = to_lower(trim(item["event_type"].text()));
  if (type != "fault_start" && type != "fault_end") item["event_type"].refuse("must be fault_start or fault_end");
  const Field node = item["node_id"];
  return {item["event_time"].number(0, 36500), type == "fault_end",
          node.is_text() ? node.text() : std::to_string(node.integer({0, std::int64_t{1} << 53U}))};
}

}  // namespace

SpotTrace read_spot_trace(const std::string& path) {
  const Field file = Field::parse_json(read_text(path), path);
  if (!file.is_table() || !file["data"].is_list())
    throw InputError("{} is not a spot trace, which has metadata.gap_seconds and a list called data", path);
  const Seconds gap(file["metadata"]["gap_seconds"].number(1e-3, 1e7));
  std::vector<int> live;
  for (const Field& item : file["data"].items()) live.push_back(static_cast<int>(item.integer({0, 1 << 20})));
  SpotTrace trace{.instances = live.empty() ? 0 : std::ranges::max(live)};
  if (trace.instances == 0) throw InputError("{} never shows a live instance, so it gives no rate", path);
  trace.length = gap * static_cast<double>(live.size());
  trace.up = gap * static_cast<double>(std::ranges::count(live, trace.instances));
  for (std::size_t i = 1; i < live.size(); ++i) {
    if (live[i - 1] == trace.instances && live[i] < trace.instances) ++trace.drops;
  }
  return trace;
}

FaultTrace read_fault_trace(const std::string& path, int nodes) {
  const std::string text = read_text(path);
  if (const std::string_view start = trim(text);
      !start.starts_with('[') && !start.starts_with("//") && !start.starts_with("/*"))
    throw InputError("{} is not a fault trace: a JSON list of events with node_id, event_time and event_type", path);
  // `Field` reads tables, so the list is given a name.
  const Field list = Field::parse_json("{\"events\": " + text + "\n}", path)["events"];
  std::vector<Event> events;
  for (const Field& item : list.items()) events.push_back(read_event(item));
  std::ranges::sort(events);
  // A node cannot fail twice at one moment, so such events are copies.
  events.erase(std::unique(events.begin(), events.end()), events.end());
  if (events.empty() || events.back().day < 1e-6) throw InputError("{} covers no time, so it gives no rate", path);

  FaultTrace trace{.days = events.back().day};
  std::multimap<std::string, double> open;
  std::set<std::string> named;
  double days_out = 0;
  int repairs = 0;
  for (const Event& event : events) {
    named.insert(event.node);
    if (!event.ends) {
      ++trace.faults;
      open.emplace(event.node, event.day);
    } else if (const auto oldest = open.lower_bound(event.node); oldest != open.end() && oldest->first == event.node) {
      days_out += event.day - oldest->second;
      ++repairs;
      open.erase(oldest);
    }
  }
  if (std::ssize(named) > nodes)
    throw InputError("{} names {} nodes, but is said to cover only {}", path, named.size(), nodes);
  trace.failure_rate = 1000.0 * trace.faults / nodes / trace.days;
  if (repairs > 0) trace.repair_time = kDay * days_out / repairs;
  return trace;
}

}  // namespace caravan::goodput
