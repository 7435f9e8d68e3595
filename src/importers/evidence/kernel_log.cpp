#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/text.h"
#include "importers/evidence/device_readers.h"
#include "importers/evidence/driver_messages.h"

namespace caravan::importers {
namespace {

constexpr std::size_t kMostKinds = 100'000;
constexpr std::size_t kMostHosts = 16;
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
  return is_from_gpu_driver(line) || contains(line, " kernel: ") ||
         (line.starts_with('[') && point != std::string_view::npos && starts_like(line.substr(point), ".999999] ")) ||
         starts_like(line, "[aaa aaa 99 99:99:99 9999] ") || starts_like(line, "9999-99-99T99:99:99,999999");
}

/// From syslog's "node7 kernel: ", or from the label that pdsh puts before a stamp.
std::string_view host_of(std::string_view line) {
  if (const std::size_t end = line.find(" kernel: "); end != std::string_view::npos) {
    const std::string_view before = line.substr(0, end);
    const std::size_t space = before.rfind(' ');
    const std::string_view word = space == std::string_view::npos ? "" : before.substr(space + 1);
    return contains(word, ":") ? "" : word;
  }
  const std::size_t label = label_length(line);
  const bool stamped = label > 0 && line.substr(label).starts_with('[') && !line.substr(label).starts_with("[drm");
  return stamped ? trim(line.substr(0, label - 2)) : "";
}

/// Programs' names stand in these lines too, so only a word of its own counts.
bool says_fatal(std::string_view text) {
  const std::string lower = to_lower(text);
  return (contains(lower, " fatal ") || contains(lower, " fatal,")) && !contains(lower, "non fatal");
}

std::string subject_at(std::string_view device, std::string_view address) {
  // An Xid names a GPU without its function.
  return fmt::format("{} at {}", device, address.empty() ? "an unknown address" : address.substr(0, address.find('.')));
}

KernelEvent xid_event(int code, std::string subject) {
  const XidMeaning meaning = xid_meaning(code);
  return {.subject = std::move(subject),
          .xid = code,
          .critical = meaning.severity == Severity::Critical,
          .cause = fmt::format("Xid {}: {}", code, meaning.cause),
          .has_code = true};
}

/// "NVRM: Xid (PCI:0000:9b:00): 119, pid=...", where older drivers leave out "PCI:". Nothing if it reports no fault.
std::optional<KernelEvent> parse_xid(std::string_view line, std::size_t at, const LineReader& lines) {
  std::string_view rest = line.substr(line.find('(', at) + 1);
  if (rest.starts_with("PCI:")) rest.remove_prefix(4);
  const std::size_t close = rest.find("):");
  const std::string_view tail = close == std::string_view::npos ? "" : rest.substr(close + 2);
  const std::optional<int> code = small_count(reading(tail));
  if (!code || (lines.unterminated() && !contains(tail, ",")))
    throw InputError("{} is cut off before the end of its Xid's code", lines.where());
  const std::string_view address = rest.substr(0, std::min<std::size_t>(close, 64));
  if (at > 0 && line[at - 1] == 'S') {
    return KernelEvent{.subject = fmt::format("NVSwitch at {}", address),
                       .critical = says_fatal(tail),
                       .cause = fmt::format("SXid {}: NVSwitch error", *code),
                       .has_code = true};
  }
  KernelEvent event = xid_event(*code, subject_at("GPU", address));
  // "GPU recovery action changed from 0x0 (None) to 0x4 (Drain and Reset)"
  const std::string_view action = importers::logs::after(
      importers::logs::after(importers::logs::after(tail, "recovery action changed"), " to "), "(");
  if (action.starts_with("None)")) return std::nullopt;
  if (!action.empty()) {
    event.critical = true;
    event.cause = fmt::format("Xid {}: the driver asks for: {}", *code, as_name(action.substr(0, action.find(')'))));
  } else if (!event.critical && says_fatal(tail)) {
    event.critical = true;
    event.cause += ", which the driver calls fatal";
  }
  return event;
}

class Reader {
 public:
  Reader(LineReader& lines, Evidence& evidence) : lines_(&lines), evidence_(&evidence), log_{lines.name()} {}

  void read() {
    while (const auto line = lines_->next()) {
      warn_if_unterminated(*lines_, *evidence_);
      if (const auto host = host_of(*line); !host.empty() && log_.hosts.size() < cluster::kMaxGpus)
        log_.hosts.insert(as_name(host));
      log_.has_gpu_driver = log_.has_gpu_driver || is_from_gpu_driver(*line);
      read_line(*line);
    }
    for (const std::string& host : log_.hosts) note_host(host, *evidence_);
    evidence_->kernel_logs.push_back(std::move(log_));
  }

 private:
  void read_line(std::string_view line) {
    const std::size_t at = line.find("Xid (");
    if (at != std::string_view::npos && (contains(line, "NVRM") || contains(line, "SXid ("))) {
      if (auto event = parse_xid(line, at, *lines_)) ++entry(std::move(*event), line).count;
    } else if (contains(line, "NVRM: The NVIDIA GPU ") && !contains(line, "fallen off the bus")) {
      last_address_ = pci_address(line);
    } else if (contains(line, "fallen off the bus")) {
      // It mostly repeats an Xid, but may come alone, and two lines after its address.
      const std::string_view own = pci_address(line);
      KernelEvent& fall = entry(xid_event(kOffTheBus, subject_at("GPU", own.empty() ? last_address_ : own)), line);
      fall.count = std::max<std::int64_t>(fall.count, 1);
    } else if (const auto fault = fault_in(line)) {
      ++entry({.subject = subject_at(fault->device, pci_address(line)),
               .critical = fault->severity == Severity::Critical,
               .cause = std::string(fault->cause)},
              line)
            .count;
    }
  }

  /// One stands for all events of its kind on its device.
  KernelEvent& entry(KernelEvent event, std::string_view line) {
    const auto [place, is_new] = places_.try_emplace({event.subject, event.cause}, log_.events.size());
    const bool critical = event.critical;
    if (is_new) {
      if (places_.size() > kMostKinds)
        throw InputError("{} is past the {} pairs of GPU and Xid that a log may hold", lines_->where(), kMostKinds);
      event.source = lines_->where();
      log_.events.push_back(std::move(event));
    }
    KernelEvent& kept = log_.events[place->second];
    kept.critical = kept.critical || critical;
    if (const auto host = host_of(line); !host.empty() && kept.hosts.size() < kMostHosts)
      kept.hosts.insert(as_name(host));
    return kept;
  }

  LineReader* lines_;
  Evidence* evidence_;
  KernelLog log_;
  std::map<std::pair<std::string, std::string>, std::size_t> places_;
  std::string last_address_;
};

}  // namespace

Format kernel_log() {
  return {"kernel log", claims, [](LineReader& lines, Evidence& evidence) { Reader(lines, evidence).read(); }};
}

}  // namespace caravan::importers
