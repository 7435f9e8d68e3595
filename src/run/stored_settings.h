#pragma once

#include <functional>

#include "base/fields.h"
#include "run/request.h"

// The settings that a start leaves in its checkpoints and in the run's record, for later starts to inherit.
namespace caravan::run {

using GivenSettings = Partial<TrainSettings>;

/// Whether `setting`, which is one of those of `all`, is a field of its base `Part`.
template <typename Part>
bool is_field_of(const TrainSettings& all, const Setting& setting) {
  const Part* const part = &all;
  const std::less<const void*> before;
  return !before(setting.binding.field, part) && before(setting.binding.field, part + 1);
}

inline bool is_inherited(const TrainSettings& all, const Setting& setting) {
  return !is_field_of<StartSettings>(all, setting);
}

/// Those that were given and are inherited, by key; and the plan, so that a later start can tell if it has another.
Json inheritable_json(GivenSettings given);

/// No targets stand for all.
void set_lora(GivenSettings& given, int rank, double alpha, const std::vector<std::string>& targets);

/// Of `start`, which is a checkpoint's `run` or one of the record's `starts`. Its paths are made to work from here.
GivenSettings stored_settings(const Field& start, const Field& run, const std::vector<Field>& starts);

/// What was typed in a stored command line.
GivenSettings settings_of_command(const Field& command);

}  // namespace caravan::run
