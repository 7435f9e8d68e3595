#include "data/safetensors_header.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/fields.h"

namespace caravan::data {
namespace {

/// The format's own limit.
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;

/// 0 for a type that the trainer does not read.
int value_bytes(std::string_view type) {
  if (type == "F64") return 8;
  if (type == "F32") return 4;
  if (type == "U8" || type.starts_with("F8_")) return 1;
  return type == "BF16" || type == "F16" ? 2 : 0;
}

TensorEntry read_entry(const Field& entry, const InputFile& file, std::int64_t data_start) {
  TensorEntry tensor{entry["dtype"].text()};
  double count = 1;
  for (const Field& size : entry["shape"].items()) {
    tensor.shape.push_back(size.integer({0, std::int64_t{1} << 48}));
    count *= static_cast<double>(tensor.shape.back());
  }
  const std::vector<Field> offsets = entry["data_offsets"].items();
  if (offsets.size() != 2) entry["data_offsets"].refuse("must be a start and an end");
  const std::int64_t start = offsets[0].integer({0, std::int64_t{1} << 52});
  const std::int64_t end = offsets[1].integer({start, std::int64_t{1} << 52});
  if (end > file.size() - data_start) {
    throw InputError("{} ends at byte {} of the data, but there are only {}: the file is cut short", entry.where(), end,
                     file.size() - data_start);
  }
  const int width = value_bytes(tensor.type);
  if (width > 0 && count * width != static_cast<double>(end - start)) {
    throw InputError("{} has {} bytes, which do not match its shape and type", entry.where(), end - start);
  }
  tensor.start = data_start + start;
  tensor.bytes = end - start;
  return tensor;
}

void refuse_overlaps(const std::map<std::string, TensorEntry>& tensors, const std::string& path) {
  std::vector<std::tuple<std::int64_t, std::int64_t, std::string_view>> places;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.bytes > 0) places.emplace_back(tensor.start, tensor.start + tensor.bytes, name);
  }
  std::ranges::sort(places);
  for (std::size_t i = 1; i < places.size(); ++i) {
    const auto& [start, end, name] = places[i - 1];
    const auto& [next_start, next_end, next] = places[i];
    if (end > next_start) {
      throw InputError("{} is damaged: {} and {} lie in the same bytes", path, quote(name), quote(next));
    }
  }
}

}  // namespace

std::map<std::string, TensorEntry> read_safetensors_header(const InputFile& file) {
  const std::string& path = file.path();
  const auto text_at = [&](std::int64_t offset, std::int64_t most) {
    std::string text(std::min(most, file.size() - offset), '\0');
    file.read(offset, std::as_writable_bytes(std::span(text)));
    return text;
  };
  const std::string opening = text_at(0, 64);
  if (opening.starts_with("version https://git-lfs")) {
    throw InputError("{} is a Git LFS pointer, not the weights; run git lfs pull", path);
  }
  std::uint64_t length = 0;
  if (opening.size() >= sizeof length) std::memcpy(&length, opening.data(), sizeof length);
  if (length == 0 || length > kMaxHeaderBytes || length > file.size() - sizeof length) {
    throw InputError("{} is cut short or is no safetensors file: its {} bytes cannot hold a header of {}", path,
                     file.size(), length);
  }
  const Field header = Field::parse_json(text_at(sizeof length, static_cast<std::int64_t>(length)), path);
  const auto data_start = static_cast<std::int64_t>(sizeof length + length);
  std::map<std::string, TensorEntry> tensors;
  for (const std::string& name : header.keys()) {
    if (name != "__metadata__") tensors[name] = read_entry(header[name], file, data_start);
  }
  refuse_overlaps(tensors, path);
  return tensors;
}

}  // namespace caravan::data
