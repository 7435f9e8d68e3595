#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/source.h"

// What `rent` needs to know of --data, without tokenizing it.
namespace caravan::rent {

enum class DataForm {
  Shards,
  /// A file of JSON Lines with a "text" in each, or all the .jsonl files of one folder.
  JsonLines,
  OtherText
};

DataForm form_of(const data::Source& source);

/// Of one epoch.
struct DataSize {
  double tokens = 0;
  /// More than the tokens would fill, where conversations are packed whole.
  double sequences = 0;
  /// Some of it is text, whose tokens are not known yet.
  bool is_estimated = false;
};

/// `packs_whole`: the trainer splits no conversation that fits a sequence, as Caravan's does not. Shards of
/// conversations are for that trainer alone.
DataSize measure_data(const std::vector<data::Source>& sources, std::int64_t vocabulary, int seq, bool packs_whole);

}  // namespace caravan::rent
