#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/report/document.h"
#include "diagnose/diagnosis.h"

namespace caravan::diagnose {

enum class InputFrom { Flag, Log, Assumed };
constexpr auto names(InputFrom /*tag*/) { return std::to_array<std::string_view>({"flag", "log", "assumed"}); }

/// One input of a diagnosis, and where it came from.
struct Input {
  std::string flag;
  std::string value;
  InputFrom from = InputFrom::Flag;
  std::string detail;
};

/// The whole answer of `diagnose`.
struct Diagnosis {
  std::optional<importers::LogFormat> format;
  /// Without a step, if it ran out of memory before one ended.
  Measurement measured;
  bool ran_out_of_memory = false;
  std::optional<double> tokens_per_s;
  std::vector<Input> inputs;
  std::vector<std::string> notes;
  /// The flags without which there is no comparison.
  std::vector<std::string> missing;
  std::optional<Comparison> comparison;
  std::optional<RunCalibration> calibration;
  /// The table of runs that now has this one, and whether it had it before.
  std::optional<std::string> added_to;
  bool was_there = false;

  bool has_steps() const { return measured.step_time > Seconds(0); }
};

void list_columns(Columns<Input>& columns);
void list_columns(Columns<Spikes>& columns);
void list_columns(Columns<Timer>& columns);
void list_columns(Columns<RunCalibration>& columns);
void list_columns(Columns<Diagnosis>& columns);
void compose(Document& document, const Diagnosis& diagnosis);

}  // namespace caravan::diagnose
