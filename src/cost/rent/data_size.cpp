#include "cost/rent/data_size.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/files.h"
#include "base/text.h"
#include "data/file_kinds.h"
#include "data/samples.h"

namespace caravan::rent {
namespace {

namespace fs = std::filesystem;

/// Usual for English under the tokenizers of large models.
constexpr double kBytesPerToken = 4;
/// What gzip usually makes of prose. It stands for the other kinds of compression too.
constexpr double kGzipRatio = 2.7;

bool is_conversation(std::string_view record) {
  return std::ranges::any_of(std::array{R"("messages")", R"("conversation)", R"("completion")", R"("instruction")"},
                             [&](std::string_view key) { return record.find(key) != std::string_view::npos; });
}

std::string start_of(const InputFile& file, std::int64_t most) {
  std::string text(std::min(most, file.size()), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

/// The share of their sequences that a file's first conversations fill, if each has as many bytes as its line: the
/// JSON stands for the chat template. 1 for any file but JSON Lines of conversations.
double fill_of(const InputFile& file, double sequence_bytes) {
  constexpr std::int64_t kSampled = 4 << 20;
  const std::string name = to_lower(file.path());
  if (!name.ends_with(".jsonl") && !name.ends_with(".ndjson")) return 1;
  const std::string text = start_of(file, kSampled);
  if (!is_conversation(std::string_view(text).substr(0, text.find('\n')))) return 1;
  double sequences = 0;
  double room = 0;
  for (const std::string_view line : split(text, '\n')) {
    const auto bytes = static_cast<double>(line.size());
    if (bytes > room) {
      const double started = std::ceil(bytes / sequence_bytes);
      sequences += started;
      room = started * sequence_bytes;
    }
    room -= bytes;
  }
  return std::min(1.0, static_cast<double>(text.size()) / (sequences * sequence_bytes));
}

}  // namespace

DataForm form_of(const data::Source& source) {
  if (!source.shards.empty()) return DataForm::Shards;
  const auto is_json_lines = [](const fs::path& file) { return file.extension() == ".jsonl"; };
  if (source.texts.empty() || !std::ranges::all_of(source.texts, is_json_lines)) return DataForm::OtherText;
  const std::string start = start_of(InputFile(source.texts.front()), 1 << 16);
  const std::string_view record = std::string_view(start).substr(0, start.find('\n'));
  if (is_conversation(record) || record.find(R"("text")") == std::string_view::npos) return DataForm::OtherText;
  if (!fs::is_directory(source.path)) return DataForm::JsonLines;
  const auto is_at_top = [&](const fs::path& file) { return fs::equivalent(file.parent_path(), source.path); };
  const bool is_whole =
      std::ranges::all_of(source.texts, is_at_top) &&
      std::ranges::count_if(fs::directory_iterator(source.path), is_json_lines) == std::ssize(source.texts);
  return is_whole ? DataForm::JsonLines : DataForm::OtherText;
}

DataSize measure_data(const std::vector<data::Source>& sources, std::int64_t vocabulary, int seq, bool packs_whole) {
  const double bytes_per_token = vocabulary <= 256 ? 1 : kBytesPerToken;
  DataSize size;
  std::vector<data::ShardFiles> shards;
  for (const data::Source& source : sources) {
    shards.insert(shards.end(), source.shards.begin(), source.shards.end());
    for (const std::string& text : source.texts) {
      const InputFile file(text);
      const bool is_compressed = data::is_compressed(text) || to_lower(text).ends_with(".parquet");
      const double tokens = static_cast<double>(file.size()) * (is_compressed ? kGzipRatio : 1) / bytes_per_token;
      size.tokens += tokens;
      size.sequences += tokens / seq / (packs_whole ? fill_of(file, seq * bytes_per_token) : 1);
      size.is_estimated = true;
    }
  }
  if (shards.empty()) return size;
  data::Corpus corpus(sources.front().path, shards, vocabulary);
  const auto tokens = static_cast<double>(corpus.tokens());
  size.tokens += tokens;
  size.sequences +=
      corpus.masked() ? static_cast<double>(data::Samples(std::move(corpus), seq, std::nullopt).count()) : tokens / seq;
  return size;
}

}  // namespace caravan::rent
