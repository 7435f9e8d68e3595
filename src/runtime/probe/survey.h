#pragma once

#include <optional>
#include <string>

#include "cluster/survey.h"

namespace caravan::train {
class Backend;
}

namespace caravan::probe {

struct SurveyOptions {
  /// Each rank's GEMM rate and memory bandwidth.
  bool members = true;
  /// GEMM and attention by shape.
  bool shapes = true;
  bool pairs = true;
  bool oversubscription = true;
  bool collectives = true;
  /// A folder that has passed `check_storage`.
  std::optional<std::string> storage;
  /// fp32 or bf16.
  cluster::Precision precision = cluster::Precision::Fp32;
  /// The longest side of a GEMM, from 64, which sizes the buffers too. Without it, one that suits the device.
  std::optional<int> side;
  /// How long one transfer between two nodes should last.
  Seconds spell{0.2};
};

/// Each figure is the best of several tries, since other work on a machine can only lower it. All ranks call it with
/// the same options, and get the same answer. If the storage fails, all of them throw.
cluster::Survey survey(train::Backend& backend, const SurveyOptions& options);

/// Refuses a folder that is missing, cannot be written or is nearly full.
void check_storage(const std::string& folder, int ranks);

}  // namespace caravan::probe
