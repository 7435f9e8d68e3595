#pragma once

#include <cstdint>
#include <string_view>

namespace caravan::emulated {

struct TraceEntry {
  int device = 0;
  /// Work is a "kernel", a "gemm", "attention", "nccl" or a "transfer" to or from the host. The rest is a "wait" of the
  /// host, or the "begin" or the "end" of a RECORD_USER_SCOPE.
  std::string_view kind;
  std::string_view name;
  int launches = 0;
  /// Every operand counts once, and twice if it is read and written.
  std::int64_t bytes = 0;
};

/// Appends a line of JSON to the file that CARAVAN_EMULATED_TRACE names, if it is set.
void trace(const TraceEntry& entry);
void trace_user_scopes();

}  // namespace caravan::emulated
