#include <algorithm>
#include <cctype>
#include <map>
#include <span>

#include "base/error.h"
#include "base/text.h"
#include "importers/device_alerts.h"
#include "importers/evidence/device_readers.h"

namespace caravan::importers {
namespace {

using enum Severity;

// What drivers write, other than Xids.

struct DriverFault {
  /// Such as "GPU".
  std::string_view device;
  Severity severity = Severity::Warning;
  std::string_view cause;
};

/// A line that has `phrase`, and then `later`. The first that fits counts.
struct Message {
  std::string_view phrase;
  Severity severity;
  std::string_view cause;
  std::string_view later;
};

constexpr std::string_view kUnknown = "the driver reports an error";

// As NVIDIA/open-gpu-kernel-modules 595.45.04 prints them.
constexpr auto kNvidia = std::to_array<Message>({
    {"RmInitAdapter failed", Critical, "the driver could not initialise it"},
    {"rm_init_adapter failed", Critical, "the driver could not initialise it"},
    {"Device start failed", Critical, "the driver could not initialise it"},
    {"probe routine failed", Critical, "the driver could not take every GPU"},
    {"probe routine was not called", Critical, "another driver holds a GPU"},
    {"None of the NVIDIA devices were initialized", Critical, "the driver could not take every GPU"},
    {"No NVIDIA GPU found", Warning, "the driver found no GPU"},
    {"I/O region assigned to your NVIDIA device is invalid", Critical, "its PCI memory region is invalid"},
    {"Cannot use this GPU", Critical, "it has no interrupts"},
    {"API mismatch", Critical, "the kernel module and the driver's libraries are of different versions"},
    {"requiring os reboot", Critical, "the driver asks for a reboot"},
    {"unrecoverable error", Critical, "the driver met an unrecoverable error"},
    {"Fatal GSP", Critical, "its firmware processor (GSP) failed"},
    {"Fatal Error", Critical, "the driver met a fatal error"},
    {"FATAL:", Critical, "the driver met a fatal error"},
    {"probe ", Critical, "the driver could not take it", "failed with error"},
    {"GPU_IS_LOST", Critical, "the driver cannot reach it"},
    {"device inaccessible", Critical, "it does not answer on the bus"},
    {"with non-zero usage count", Critical, "it was taken off the bus while in use"},
    {"GSP Timeout", Critical, "its firmware processor (GSP) does not answer"},
    {"Failed to update Rx Detect Link mask", Critical, "its NVLinks did not come up"},
    {"waiting for GPU progress", Critical, "it hangs"},
    {"Possible bad register read", Warning, "a register could not be read"},
    {" failed", Warning, kUnknown},
    {"Failed ", Warning, kUnknown},
    {"Timeout ", Warning, kUnknown},
    {"ERROR", Warning, kUnknown},
});

// As drivers/gpu/drm/amd of Linux 6.12 prints them.
constexpr auto kAmd = std::to_array<Message>({
    {"uncorrectable hardware error", Critical, "uncorrectable hardware error"},
    {"Uncorrectable error detected", Critical, "uncorrectable hardware error"},
    {"deferred hardware error", Critical, "uncorrectable hardware error, in data that nothing has read yet"},
    {"poison consumption is issued", Critical, "a program read corrupted memory"},
    {"poison is consumed", Critical, "a program read corrupted memory"},
    {"RAS records", Critical, "it has more bad memory pages than the driver allows; replace it", " exceed threshold"},
    {"Saved bad pages", Critical, "it has more bad memory pages than the driver allows; replace it", "reaches"},
    {"GPU reset end with ret", Critical, "a reset failed"},
    {"GPU reset(", Critical, "a reset failed", ") failed"},
    {"GPU Recovery Failed", Critical, "a reset failed"},
    {" reset failed", Critical, "a reset failed"},
    {"device inaccessible", Critical, "it does not answer on the bus"},
    {"response:0xFFFFFFFF", Critical, "it does not answer on the bus"},
    {"amdgpu_device_ip_init failed", Critical, "the driver could not initialise it"},
    {"device lost from bus", Critical, "it has fallen off the bus"},
    {"Fatal error during GPU init", Critical, "the driver could not initialise it"},
    {"hw_init of IP block", Critical, "the driver could not initialise it", "failed"},
    {"probe ", Critical, "the driver could not initialise it", "failed with error"},
    {"CTF) detected", Critical, "it reached its critical temperature"},
    {"unrecoverable state", Critical, "its scheduler hangs"},
    {"PCI error: detected", Critical, "PCIe error"},
    {"RAS records", Warning, "it has nearly as many bad memory pages as the driver allows", "exceeds 90%"},
    {"correctable hardware error", Warning, "corrected hardware error"},
    {"GPU reset begin", Warning, "the driver reset it"},
    {"GPU reset(", Warning, "the driver reset it"},
    {"ring ", Warning, "a command queue timed out, which a program can cause", " timeout, "},
    {"preemption failed", Warning, "a queue could not be preempted"},
    {"page fault (", Warning, "memory page fault, most often a bad address in the program"},
    {"expect performance decrease", Warning, "it was throttled"},
    {"PCS ", Warning, "error on a link between GPUs", " detected"},
    {"not done with your previous command", Warning, "its power controller does not answer"},
    {"*ERROR*", Warning, kUnknown},
    {"Failed to ", Warning, kUnknown},
});

// drivers/pci/pcie/aer.c, which older kernels word as "Uncorrected".
constexpr auto kPcie = std::to_array<Message>({
    {"severity=Uncorrect", Critical, "fatal PCIe error", "(Fatal)"},
    {"severity=Uncorrect", Warning, "uncorrectable PCIe error"},
    {"device recovery failed", Critical, "it did not recover from a PCIe error"},
});

// The machine checks of drivers/edac and drivers/firmware/efi/cper.c.
constexpr auto kHost = std::to_array<Message>({
    {"EDAC MC", Critical, "uncorrectable error in its memory", " UE "},
    {"[Hardware Error]: event severity: fatal", Critical, "fatal hardware error"},
});

// drivers/net/ethernet/mellanox/mlx5/core/health.c
constexpr auto kNic = std::to_array<Message>({{"Fatal error ", Critical, "its firmware failed", " detected"}});

bool is_nvidia(std::string_view line) {
  return contains(line, "NVRM: ") || contains(line, "Xid (") || contains(line, "nvidia-nvswitch") ||
         contains(line, "nvidia-modeset: ") || contains(line, "nvidia-uvm: ") ||
         ((contains(line, "nvidia 0") || contains(line, "nvidia: ")) &&
          (contains(line, "probe ") || contains(line, "power state")));
}

/// Programs and paths have the driver's name too, but not in these forms.
bool is_amd(std::string_view line) {
  if (!contains(line, "amdgpu")) return false;
  return contains(line, "[amdgpu]]") || contains(line, "[drm] amdgpu") || contains(line, "] amdgpu: ") ||
         contains(line, "kernel: amdgpu") ||
         (!pci_address(line).empty() && (contains(line, "amdgpu 0") || contains(line, "amdgpu: ")));
}

/// AMD's driver lists each die's count of errors, even where it is zero.
bool counts_none(std::string_view before) {
  for (const std::string_view word : {"un", "new "}) {
    if (before.ends_with(word)) before.remove_suffix(word.size());
  }
  return before.ends_with(" 0 ") || before.ends_with("}0 ") || before.ends_with(" no ");
}

std::optional<DriverFault> first_of(std::span<const Message> messages, std::string_view device, std::string_view line) {
  for (const Message& message : messages) {
    const std::size_t at = line.find(message.phrase);
    if (at == std::string_view::npos || !contains(line.substr(at), message.later)) continue;
    if (!counts_none(line.substr(0, at))) return DriverFault{device, message.severity, message.cause};
  }
  return std::nullopt;
}

std::optional<DriverFault> fault_in(std::string_view line) {
  if (contains(line, "PCIe Bus Error") || contains(line, "AER: ")) return first_of(kPcie, "PCI device", line);
  if (contains(line, "mlx5_core ")) return first_of(kNic, "NIC", line);
  if (const auto fault = first_of(kHost, "host", line)) return fault;
  if (is_nvidia(line)) return first_of(kNvidia, contains(line, "nvswitch") ? "NVSwitch" : "GPU", line);
  return is_amd(line) ? first_of(kAmd, "GPU", line) : std::nullopt;
}

// The log.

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

bool is_from_gpu_driver(std::string_view line) { return is_nvidia(line) || is_amd(line); }

std::string_view pci_address(std::string_view line) {
  constexpr std::string_view kShape = "xxxx:xx:xx";
  const auto fits = [](unsigned char is, char want) { return want == 'x' ? std::isxdigit(is) != 0 : is == ':'; };
  for (std::string_view rest = line;;) {
    const char* const found = std::search(rest.begin(), rest.end(), kShape.begin(), kShape.end(), fits);
    if (found == rest.end()) return {};
    rest = std::string_view(found + kShape.size(), rest.end());
    // A date may have this shape too, but not what follows an address.
    const bool function = rest.size() >= 2 && rest[0] == '.' && rest[1] >= '0' && rest[1] <= '7';
    if (function || rest.starts_with(')') || rest.starts_with(": ")) return {found, kShape.size() + (function ? 2 : 0)};
  }
}

Format kernel_log() {
  return {"kernel log", claims, [](LineReader& lines, Evidence& evidence) { Reader(lines, evidence).read(); }};
}

}  // namespace caravan::importers
