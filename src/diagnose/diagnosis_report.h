#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/json_writer.h"
#include "diagnose/run_calibration.h"

namespace caravan::diagnose {

enum class Origin { Flag, Log, Assumed };
constexpr auto names(Origin /*tag*/) { return std::to_array<std::string_view>({"flag", "log", "assumed"}); }

/// One input of a diagnosis, and where it came from.
struct Input {
  std::string flag;
  std::string value;
  Origin origin = Origin::Flag;
  std::string detail;
};

/// The whole answer of `diagnose`.
struct Diagnosis {
  std::optional<importers::LogFormat> format;
  Measurement measured;
  std::optional<double> tokens_per_s;
  std::vector<Input> inputs;
  std::vector<std::string> notes;
  /// The flags without which there is no comparison.
  std::vector<std::string> missing;
  std::optional<Comparison> comparison;
  std::optional<RunCalibration> calibration;
  std::string calibration_path;
};

std::string diagnosis_text(const Diagnosis& diagnosis);
Json diagnosis_json(const Diagnosis& diagnosis);

}  // namespace caravan::diagnose
