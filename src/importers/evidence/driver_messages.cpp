#include "importers/evidence/driver_messages.h"

#include <algorithm>
#include <cctype>
#include <span>

#include "importers/logs/scan.h"

namespace caravan::importers {
namespace {

using importers::logs::contains;
using enum Severity;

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

std::optional<DriverFault> fault_in(std::string_view line) {
  if (contains(line, "PCIe Bus Error") || contains(line, "AER: ")) return first_of(kPcie, "PCI device", line);
  if (contains(line, "mlx5_core ")) return first_of(kNic, "NIC", line);
  if (const auto fault = first_of(kHost, "host", line)) return fault;
  if (is_nvidia(line)) return first_of(kNvidia, contains(line, "nvswitch") ? "NVSwitch" : "GPU", line);
  return is_amd(line) ? first_of(kAmd, "GPU", line) : std::nullopt;
}

}  // namespace caravan::importers
