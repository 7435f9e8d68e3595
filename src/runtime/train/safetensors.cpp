#include "runtime/train/safetensors.h"

#include <ATen/ops/empty.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <fstream>
#include <nlohmann/json.hpp>
#include <system_error>

#include "base/error.h"
#include "base/math.h"
#include "data/safetensors_header.h"

namespace caravan::train {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

using NamedType = std::pair<std::string_view, at::ScalarType>;
/// An exponent alone is read as its byte.
constexpr std::array kTypes = std::to_array<NamedType>({{"F32", at::kFloat},
                                                        {"BF16", at::kBFloat16},
                                                        {"F16", at::kHalf},
                                                        {"F64", at::kDouble},
                                                        {"F8_E4M3", at::kFloat8_e4m3fn},
                                                        {"U8", at::kByte},
                                                        {"F8_E8M0", at::kByte}});

}  // namespace

std::optional<at::ScalarType> StoredTensor::scalar_type() const {
  const auto* const found = std::ranges::find(kTypes, type, &NamedType::first);
  return found == kTypes.end() ? std::nullopt : std::optional(found->second);
}

bool StoredTensor::is_float() const { return c10::elementSize(scalar_type().value_or(at::kByte)) > 1; }

at::Tensor StoredTensor::read(std::int64_t offset, std::int64_t count) const {
  at::Tensor raw = at::empty({count}, scalar_type().value());
  file->read(start + offset * raw.element_size(), {static_cast<std::byte*>(raw.data_ptr()), raw.nbytes()});
  return raw;
}

void StoredTensor::read(std::int64_t offset, const at::Tensor& values) const {
  values.copy_(read(offset, values.numel()));
}

SafetensorsFile::SafetensorsFile(const std::string& path) : file_(path) {
  for (const auto& [name, entry] : data::read_safetensors_header(file_)) {
    tensors_[name] = {entry.type, entry.shape, &file_, entry.start, entry.bytes};
  }
}

void write_safetensors(const std::string& path, const NamedTensors& tensors) {
  // `Json` keeps its keys in order, and so searches them all for each new one.
  nlohmann::json entries{{"__metadata__", {{"format", "pt"}}}};
  std::size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    entries[name] = {{"dtype", std::ranges::find(kTypes, tensor.scalar_type(), &NamedType::second)->first},
                     {"shape", tensor.sizes().vec()},
                     {"data_offsets", {offset, offset + tensor.nbytes()}}};
    offset += tensor.nbytes();
  }
  std::string header = entries.dump();
  header.resize(round_up<std::size_t>(header.size(), 8), ' ');
  const std::uint64_t length = header.size();

  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&length), sizeof length) << header;
  for (const auto& [name, tensor] : tensors) {
    file.write(static_cast<const char*>(tensor.data_ptr()), static_cast<std::streamsize>(tensor.nbytes()));
  }
  file.close();
  if (!file) throw RunError("cannot write {}: {}", path, std::generic_category().message(errno));
}

}  // namespace caravan::train
