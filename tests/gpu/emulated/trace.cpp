#include "gpu/emulated/trace.h"

#include <ATen/record_function.h>
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include "gpu/emulated/settings.h"
#include "gpu/emulated/streams.h"

namespace caravan::emulated {
namespace {

/// Negative for none. Ranks append whole lines to the same file.
int trace_file() {
  static const int file = [] {
    const char* const path = std::getenv("CARAVAN_EMULATED_TRACE");
    const int opened = path != nullptr ? open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666) : -1;
    require(path == nullptr || opened >= 0, "cannot write the trace");
    return opened;
  }();
  return file;
}

}  // namespace

void trace(const TraceEntry& entry) {
  if (trace_file() < 0) return;
  const std::string line = fmt::format(R"({{"device": {}, "kind": "{}", "name": "{}", "launches": {}, "bytes": {}}}{})",
                                       entry.device, entry.kind, entry.name, entry.launches, entry.bytes, '\n');
  require(write(trace_file(), line.data(), line.size()) == std::ssize(line), "cannot write the trace");
}

void trace_user_scopes() {
  if (trace_file() < 0) return;
  const auto begin = [](const at::RecordFunction& scope) -> std::unique_ptr<at::ObserverContext> {
    trace({current_device(), "begin", scope.name()});
    return nullptr;
  };
  const auto end = [](const at::RecordFunction& scope, at::ObserverContext* /*context*/) {
    trace({current_device(), "end", scope.name()});
  };
  at::addGlobalCallback(at::RecordFunctionCallback(begin, end).scopes({at::RecordScope::USER_SCOPE}));
}

}  // namespace caravan::emulated
