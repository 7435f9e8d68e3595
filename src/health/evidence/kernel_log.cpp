#include <algorithm>
#include <tuple>

#include "base/error.h"
#include "base/text.h"
#include "health/evidence/device_readers.h"

namespace caravan::health {
namespace {

constexpr std::size_t kMostKinds = 100'000;
constexpr int kOffTheBus = 79;

/// In `shape`, 9 is a digit or a space, and a is any character.
bool starts_like(std::string_view text, std::string_view shape) {
  return text.size() >= shape.size() && std::ranges::equal(shape, text.substr(0, shape.size()), [](char want, char is) {
           return want == 'a' || (want == '9' ? is == ' ' || (is >= '0' && is <= '9') : want == is);
         });
}

/// A healthy log has no Xid, so it is known by the stamps of dmesg, dmesg -T, its ISO format, or syslog.
bool claims(std::string_view line) {
  const std::size_t point = line.find_first_not_of("0123456789 ", 1);
  return contains(line, "NVRM: ") || contains(line, "SXid (") || contains(line, " kernel: ") ||
         (line.starts_with('[') && point != std::string_view::npos && starts_like(line.substr(point), ".999999] ")) ||
         starts_like(line, "[aaa aaa 99 99:99:99 9999] ") || starts_like(line, "9999-99-99T99:99:99,999999");
}

/// "NVRM: Xid (PCI:0000:9b:00): 119, pid=...", where older drivers leave out "PCI:".
XidEvent parse_xid(std::string_view line, std::size_t at, const LineReader& lines) {
  XidEvent event;
  event.of_switch = at > 0 && line[at - 1] == 'S';
  std::string_view rest = line.substr(line.find('(', at) + 1);
  if (rest.starts_with("PCI:")) rest.remove_prefix(4);
  const std::size_t close = rest.find("):");
  const std::string_view tail = close == std::string_view::npos ? "" : rest.substr(close + 2);
  const std::optional<int> code = small_count(reading(tail));
  if (!code || (lines.unterminated() && !contains(tail, ",")))
    throw InputError("{} is cut off before the end of its Xid's code", lines.where());
  event.code = *code;
  event.bus_id = rest.substr(0, std::min<std::size_t>(close, 64));
  event.said_fatal = event.of_switch && contains(tail, " Fatal");
  return event;
}

/// "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.", which may come without an Xid.
XidEvent parse_fall(std::string_view line) {
  XidEvent event;
  event.code = kOffTheBus;
  event.bus_id = "an unknown address";
  for (std::size_t at = 0; at < line.size(); ++at) {
    if (starts_like(line.substr(at), "9999:aa:aa.9")) event.bus_id = line.substr(at, 10);
  }
  return event;
}

void read(LineReader& lines, Evidence& evidence) {
  KernelLog log{lines.name(), {}};
  std::map<std::tuple<std::string, int, bool>, std::size_t> places;
  while (const auto line = lines.next()) {
    warn_if_unterminated(lines, evidence);
    const std::size_t at = line->find("Xid (");
    const bool has_code = at != std::string_view::npos && (contains(*line, "NVRM") || contains(*line, "SXid ("));
    if (!has_code && !contains(*line, "fallen off the bus")) continue;
    XidEvent event = has_code ? parse_xid(*line, at, lines) : parse_fall(*line);
    const auto [place, is_new] = places.try_emplace({event.bus_id, event.code, event.of_switch}, log.xids.size());
    if (is_new) {
      if (places.size() > kMostKinds)
        throw InputError("{} is past the {} pairs of GPU and Xid that a log may hold", lines.where(), kMostKinds);
      event.source = lines.where();
      log.xids.push_back(std::move(event));
    } else if (has_code) {
      ++log.xids[place->second].count;
      log.xids[place->second].said_fatal |= event.said_fatal;
    }
  }
  evidence.kernel_logs.push_back(std::move(log));
}

}  // namespace

Format kernel_log() { return {"kernel log", claims, read}; }

}  // namespace caravan::health
