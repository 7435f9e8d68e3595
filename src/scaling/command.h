#pragma once

#include "base/report/output.h"
#include "scaling/report.h"

// `caravan size`.
namespace caravan::scaling {

struct SizeRequest {
  Job job;
  /// Its GPUs and its tokens follow from the others.
  Goal goal;
  std::optional<std::int64_t> unique_tokens;
  std::optional<std::int64_t> served_tokens;
  std::vector<std::string> law;
  bool dense = false;
  std::optional<int> vocabulary;
  std::optional<std::string> out;
  int choice = 1;
  Output output;
};
void list_settings(Settings& settings, SizeRequest& request);
Sizing run_size(const SizeRequest& request);

}  // namespace caravan::scaling
