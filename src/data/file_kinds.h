#pragma once

#include <filesystem>

// What a file of training data is. python/caravan/_tokenize/texts.py and records.py open them by the same endings.
namespace caravan::data {

bool is_compressed(const std::filesystem::path& path);
/// JSON, JSON Lines, CSV, Parquet or Arrow: a document in each record.
bool holds_records(const std::filesystem::path& path);
/// By its name. A file that is named directly may be text under any other name too.
bool holds_prose(const std::filesystem::path& path);
bool is_of_a_shard(const std::filesystem::path& path);

/// Whether its bytes can be the tokens as they lie.
bool is_plain_text(const std::filesystem::path& path);

/// Archives, arrays and documents, whose bytes would otherwise be learnt as if they were text.
void refuse_other_formats(const std::filesystem::path& path);

}  // namespace caravan::data
