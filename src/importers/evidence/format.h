#pragma once

#include <string_view>
#include <vector>

#include "base/line_reader.h"
#include "importers/evidence/evidence.h"
#include "importers/logs/scan.h"

namespace caravan::importers {

/// A kind of file that is evidence.
struct Format {
  std::string_view name;
  /// Whether a line shows that the file is of this kind.
  bool (*claims)(std::string_view line);
  /// `lines` starts at the top of the file.
  void (*read)(LineReader& lines, Evidence& evidence);
};

/// Benchmarks and topologies.
std::vector<Format> cluster_formats();
/// The state of GPUs.
std::vector<Format> device_formats();
/// Other tools' verdicts.
Format dcgm_diag();
Format mlperf_log();

using importers::logs::contains;

/// A name from a file, trimmed and cut to 255 bytes, so that its copies take bounded memory.
std::string as_name(std::string_view text);

/// Of the "node7: " that pdsh or `srun -l` puts before a line; 0 if there is none.
std::size_t label_length(std::string_view line);

/// Keeps the first hundred warnings.
void add_warning(std::string warning, Evidence& evidence);

/// Ignores an empty name, and the number of a task.
void note_host(std::string_view name, Evidence& evidence);

void add_verdict(Check check, const LineReader& lines, Evidence& evidence);

}  // namespace caravan::importers
