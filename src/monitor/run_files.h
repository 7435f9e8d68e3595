#pragma once

#include <string>
#include <vector>

#include "base/fields.h"

// The files in the folder of `caravan train`. They may be growing, or not there yet.
namespace caravan::monitor {

enum class End { Head, Tail };

bool is_there(const std::string& path);

/// The whole lines in a window at one end of metrics.jsonl.
std::vector<Field> read_metrics(const std::string& path, End end);
/// The last lines of saves.jsonl.
std::vector<Field> read_save_lines(const std::string& path);
/// The starts in run.json.
std::vector<Field> read_starts(const std::string& path);

}  // namespace caravan::monitor
