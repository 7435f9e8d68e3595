#pragma once

#include "base/report/output.h"

// `caravan checkpoint verify`
namespace caravan::run {

struct VerifyRequest {
  std::string path;
  Output output;
};
void list_settings(Settings& settings, VerifyRequest& request);

struct VerifiedCheckpoint {
  std::string path;
  /// Of a sound one.
  int step = 0;
  std::int64_t parameters = 0;
  std::optional<std::string> damage;

  bool is_sound() const { return !damage; }
};
void list_columns(Columns<VerifiedCheckpoint>& columns);

struct Verification {
  std::vector<VerifiedCheckpoint> checkpoints;
};
void list_columns(Columns<Verification>& columns);
void compose(Document& document, const Verification& result);
ExitCode exit_code(const Verification& result);

}  // namespace caravan::run
