#include "runtime/train/safetensors.h"

#include <ATen/ops/empty.h>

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

std::optional<at::ScalarType> float_type(std::string_view name) {
  if (name == "F32") return at::kFloat;
  if (name == "BF16") return at::kBFloat16;
  if (name == "F16") return at::kHalf;
  if (name == "F64") return at::kDouble;
  return std::nullopt;
}

}  // namespace

bool StoredTensor::is_float() const { return float_type(type).has_value(); }

void StoredTensor::read(std::int64_t offset, const at::Tensor& values) const {
  const at::Tensor raw = at::empty({values.numel()}, float_type(type).value());
  file->read(start + offset * raw.element_size(), {static_cast<std::byte*>(raw.data_ptr()), raw.nbytes()});
  values.copy_(raw);
}

SafetensorsFile::SafetensorsFile(const std::string& path) : file_(path) {
  for (const auto& [name, entry] : data::read_safetensors_header(file_)) {
    tensors_[name] = {entry.type, entry.shape, &file_, entry.start, entry.bytes};
  }
}

void write_safetensors(const std::string& path, const std::map<std::string, at::Tensor>& tensors) {
  // `Json` keeps its keys in order, and so searches them all for each new one.
  nlohmann::json entries{{"__metadata__", {{"format", "pt"}}}};
  std::size_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    entries[name] = {{"dtype", tensor.scalar_type() == at::kBFloat16 ? "BF16" : "F32"},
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
