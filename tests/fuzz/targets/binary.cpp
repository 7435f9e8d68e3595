// A shard, as its index, "TOKENS" and its tokens; the manifest of shards; or a safetensors file.

#include <algorithm>
#include <filesystem>

#include "data/safetensors_header.h"
#include "data/samples.h"
#include "fuzz/support.h"

namespace caravan::fuzz {
namespace {

void read_shard(std::string_view index, std::string_view tokens) {
  constexpr int kSeq = 4;
  constexpr int kVocabulary = 1 << 20;
  data::ShardFiles files{as_file(tokens, "shard.bin"), as_file(index, "shard.idx")};
  const std::int64_t count = data::Corpus("shard", {files}, kVocabulary).tokens();
  if (count == 0) return;
  // With a mask, documents are packed.
  if (count % 2 == 1) files.mask = as_file(tokens.substr(0, count), "shard.mask");
  const data::Samples samples(data::Corpus("shard", {files}, kVocabulary), kSeq, true);
  for (std::int64_t i = 0; i < std::min<std::int64_t>(samples.count(), 32); ++i) {
    const data::Sample sample = samples.read(i);
    require(sample.tokens.size() == kSeq, "a sample is one sequence");
    require(kSeq - std::ranges::count(sample.targets, data::Sample::kNoLoss) == samples.counted_targets(i),
            "targets are counted as they are read");
  }
}

void read_weights(std::string_view input) {
  const InputFile file(as_file(input, "model.safetensors"));
  std::int64_t bytes = 0;
  for (const auto& [name, tensor] : data::read_safetensors_header(file)) {
    require(tensor.start > 0 && tensor.bytes >= 0 && tensor.start + tensor.bytes <= file.size(),
            "a tensor lies in its file");
    bytes += tensor.bytes;
  }
  require(bytes <= file.size(), "tensors lie apart");
}

}  // namespace

void consume(std::string_view input) {
  constexpr std::string_view kDivider = "TOKENS";
  if (const std::size_t at = input.find(kDivider); at != std::string_view::npos) {
    read_shard(input.substr(0, at), input.substr(at + kDivider.size()));
  } else if (input.starts_with("{\"")) {
    data::read_manifest(std::filesystem::path(as_file(input, data::Manifest::kName)).parent_path());
  } else {
    read_weights(input);
  }
}

}  // namespace caravan::fuzz
