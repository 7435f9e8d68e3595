#include "runtime/train/weights.h"

#include <ATen/ops/cdist.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <set>

#include "base/checksum.h"
#include "base/fields.h"

namespace caravan::train {
namespace {

namespace fs = std::filesystem;

constexpr const char* kEmbedding = "model.embed_tokens.weight";
constexpr const char* kHead = "lm_head.weight";

/// Each file, and the tensors that an index says it holds.
std::map<std::string, std::vector<std::string>> weight_files(const fs::path& folder) {
  // A link whose target is gone still counts, so that it is reported.
  const auto listed = [&](std::string_view name) { return fs::exists(fs::symlink_status(folder / name)); };
  if (listed(kSingleFile)) return {{folder / kSingleFile, {}}};
  std::map<std::string, std::vector<std::string>> paths;
  if (listed(kIndexFile)) {
    const Field map = Field::parse_json(read_text(folder / kIndexFile), folder / kIndexFile)["weight_map"];
    for (const std::string& name : map.keys()) paths[folder / map[name].text()].push_back(name);
    if (paths.empty()) map.refuse("must name the files that hold the weights");
    return paths;
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& path = entry.path();
    if (path.extension() == ".safetensors") paths[path];
    if (path.filename().string().starts_with("pytorch_model") && path.extension() == ".bin") {
      throw InputError("{} is a pickle; the trainer reads weights only as safetensors", path.string());
    }
  }
  return paths;
}

std::string shape_text(const nn::Shape& shape) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : shape) sizes.push_back(std::to_string(size));
  return join(sizes, " x ");
}

at::Tensor read_rows(const StoredWeight& table, std::int64_t first, std::int64_t count) {
  const std::int64_t width = table.shape()[1];
  return table.read(first * width, std::min(count, table.shape()[0] - first) * width).to(at::kFloat).view({-1, width});
}

/// Tables take gigabytes, so they are read in parts of this many rows.
constexpr std::int64_t kRowsAtOnce = 1024;

bool same_values(const StoredWeight& one, const StoredWeight& other) {
  if (one.shape() != other.shape() || one.shape().size() != 2 || !one.is_readable() || !other.is_readable())
    return false;
  for (std::int64_t first = 0; first < one.shape()[0]; first += kRowsAtOnce) {
    if (!read_rows(one, first, kRowsAtOnce).equal(read_rows(other, first, kRowsAtOnce))) return false;
  }
  return true;
}

std::string in_text_model(const std::string& name) {
  constexpr std::string_view kNested = "model.language_model.";
  return name.starts_with(kNested) ? "model." + name.substr(kNested.size()) : name;
}

}  // namespace

std::unique_ptr<StoredWeights> StoredWeights::open(const std::string& folder, const Field& config) {
  auto weights = std::make_unique<StoredWeights>();
  weights->folder_ = folder;
  for (const auto& [path, promised] : weight_files(folder)) {
    const auto& held = weights->files_.emplace_back(path).tensors();
    for (const std::string& name : promised) {
      if (!held.contains(name))
        throw InputError("{} does not hold {}, although {} says so", path, quote(name), kIndexFile);
    }
    for (const auto& [name, tensor] : held) {
      if (!weights->tensors_.emplace(in_text_model(name), tensor).second) {
        throw InputError("{} holds {}, and so does another file beside it", path, quote(name));
      }
    }
  }
  for (const auto& [name, weight] : weights->tensors_) {
    const StoredTensor& tensor = weight.stored();
    std::string opening(std::min<std::int64_t>(256, tensor.bytes), '\0');
    tensor.file->read(tensor.start, std::as_writable_bytes(std::span(opening)));
    weights->fingerprint_ = checksum(fmt::format("{}{}{}", weights->fingerprint_, name, opening));
  }
  weights->join_scales(config);
  return weights->files_.empty() ? nullptr : std::move(weights);
}

void StoredWeights::join_scales(const Field& config) {
  BlockShape block{128, 128};
  if (const Field settings = config["quantization_config"]; settings.is_table()) {
    const std::vector<Field> sizes = settings["weight_block_size"].items();
    if (sizes.size() == 2) block = {sizes[0].integer({1, 1 << 20}), sizes[1].integer({1, 1 << 20})};
  }
  for (auto& [name, weight] : tensors_) {
    const bool is_packed = name.ends_with(kMxfp4Blocks);
    const auto scales = tensors_.find(is_packed ? name.substr(0, name.size() - kMxfp4Blocks.size()).append(kMxfp4Scales)
                                                : std::string(name).append(kFp8Scales));
    if (scales == tensors_.end() || (!is_packed && weight.stored().type != "F8_E4M3")) continue;
    weight = is_packed ? StoredWeight::in_mxfp4(name, weight.stored(), scales->second.stored())
                       : StoredWeight::in_fp8(name, weight.stored(), scales->second.stored(), block);
    tensors_.erase(scales);
  }
}

bool StoredWeights::tie_head() {
  const auto head = tensors_.find(kHead);
  if (head == tensors_.end()) return true;
  const auto [embedding, is_new] = tensors_.emplace(kEmbedding, head->second);
  if (!is_new && !same_values(embedding->second, head->second)) return false;
  tensors_.erase(head);
  return true;
}

std::vector<double> StoredWeights::distinctness(const std::vector<int>& tokens) const {
  if (tokens.empty()) return {};
  const StoredWeight& head = tensors_.at(tensors_.contains(kHead) ? kHead : kEmbedding);
  const at::Tensor chosen = at::empty({std::ssize(tokens), head.shape()[1]});
  for (std::int64_t i = 0; i < std::ssize(tokens); ++i) chosen[i].copy_(read_rows(head, tokens[i], 1)[0]);

  const auto count = static_cast<double>(head.shape()[0]);
  const at::Tensor mean = at::zeros({head.shape()[1]});
  double mean_square = 0;
  at::Tensor nearest = chosen.norm(2, 1);
  for (std::int64_t first = 0; first < head.shape()[0]; first += kRowsAtOnce) {
    const at::Tensor rows = read_rows(head, first, kRowsAtOnce);
    mean.add_(rows.sum(0), 1 / count);
    mean_square += rows.square().sum().item<double>() / count;
    const at::Tensor distances = at::cdist(chosen, rows);
    for (std::int64_t i = 0; i < std::ssize(tokens); ++i) {
      if (const std::int64_t own = tokens[i] - first; own >= 0 && own < rows.size(0)) distances[i][own] = INFINITY;
    }
    nearest = nearest.minimum(distances.amin(1));
  }
  const double typical = std::sqrt(std::max(0.0, mean_square - mean.square().sum().item<double>()));
  nearest = nearest.minimum(chosen.sub(mean).norm(2, 1)).div(typical).nan_to_num(0).to(at::kDouble);
  return {nearest.data_ptr<double>(), nearest.data_ptr<double>() + nearest.numel()};
}

bool StoredWeights::holds(std::string_view ending) const {
  return std::ranges::any_of(tensors_, [&](const auto& entry) { return entry.first.ends_with(ending); });
}

const StoredWeight* StoredWeights::find(const nn::Piece& piece, nn::Place& place) const {
  const auto other =
      std::ranges::find_if(piece.places, [&](const nn::Place& each) { return tensors_.contains(each.name); });
  place = other != piece.places.end() ? *other
          : piece.is_saved_in_place   ? piece.places.front()
                                      : nn::Place{piece.name, piece.shape};
  const auto found = tensors_.find(place.name);
  return found == tensors_.end() ? nullptr : &found->second;
}

nn::Place StoredWeights::place_of(const nn::Piece& piece) const {
  nn::Place place;
  const StoredWeight* const weight = find(piece, place);
  if (weight == nullptr) throw InputError("the weights in {} lack {}", folder_, place.name);
  if (weight->shape() != place.shape) {
    throw InputError("{} in {} is {}, but the config makes it {}", place.name, folder_, shape_text(weight->shape()),
                     shape_text(place.shape));
  }
  if (!weight->is_readable()) {
    throw InputError(
        "{} in {} has the type {}; the trainer reads F32, BF16, F16 and F64, and FP8 or MXFP4 with their scales",
        place.name, folder_, quote(weight->stored().type));
  }
  return place;
}

at::ScalarType StoredWeights::type() const {
  const at::ScalarType stored = tensors_.at(kEmbedding).stored().scalar_type().value();
  return stored == at::kFloat || stored == at::kDouble ? at::kFloat : stored == at::kHalf ? at::kHalf : at::kBFloat16;
}

at::ScalarType StoredWeights::type_of(const nn::Piece& piece) const {
  nn::Place place;
  const StoredWeight* const weight = find(piece, place);
  return weight != nullptr && weight->stored().type == "F32" ? at::kFloat : type();
}

bool StoredWeights::is_quantised() const {
  return std::ranges::any_of(tensors_, [](const auto& entry) { return entry.second.is_quantised(); });
}

NamedTensors StoredWeights::quantise_alike(NamedTensors tensors) const {
  NamedTensors result;
  while (!tensors.empty()) {
    auto entry = tensors.extract(tensors.begin());
    const auto stored = tensors_.find(entry.key());
    if (stored != tensors_.end() && stored->second.is_quantised()) {
      result.merge(stored->second.quantise(entry.key(), entry.mapped()));
    } else {
      result.insert(std::move(entry));
    }
  }
  return result;
}

std::vector<std::string> StoredWeights::check(const nn::Parameters& whole_model) const {
  std::set<std::string> used;
  whole_model.for_each_piece([&](const nn::Piece& piece, const nn::Parameter&, const at::Tensor&) {
    if (supplies(piece)) used.insert(place_of(piece).name);
  });
  std::vector<std::string> unused;
  for (const auto& [name, tensor] : tensors_) {
    if (!used.contains(name)) unused.push_back(name);
  }
  return unused;
}

bool StoredWeights::supplies(const nn::Piece& piece) const {
  nn::Place place;
  return piece.required || find(piece, place) != nullptr;
}

void StoredWeights::read(const Fragment& wanted) const {
  const nn::Piece& piece = wanted.piece;
  const nn::Place place = place_of(piece);
  const StoredWeight& source = tensors_.at(place.name);
  if (source.is_quantised() || !place.strides.empty()) {
    std::int64_t extent = place.strides.empty() ? nn::element_count(piece.shape) : 1;
    for (std::size_t i = 0; i < place.strides.size(); ++i) extent += (piece.shape[i] - 1) * place.strides[i];
    const at::Tensor stretch = source.read(place.offset, extent);
    const at::Tensor whole = place.strides.empty() ? stretch : stretch.as_strided(piece.shape, place.strides);
    wanted.values.copy_(piece.slice_of(whole).reshape(-1).narrow(0, wanted.first, wanted.values.numel()));
    return;
  }
  // A slice is one run of the stored values for each index before its cut.
  const std::int64_t length = piece.shape[piece.cut_dimension];
  const std::int64_t inner = nn::element_count({piece.shape.begin() + piece.cut_dimension + 1, piece.shape.end()});
  const std::int64_t run = piece.share.of == 1 ? nn::element_count(piece.shape) : piece.share.count(length) * inner;
  const at::Tensor& values = wanted.values;
  const at::Tensor on_host = values.is_cpu() ? values : at::empty(values.sizes(), values.scalar_type());
  for (std::int64_t done = 0; done < values.numel();) {
    const std::int64_t at = wanted.first + done;
    const std::int64_t count = std::min(run - at % run, values.numel() - done);
    source.stored().read(place.offset + (at / run * length + piece.share.first(length)) * inner + at % run,
                         on_host.narrow(0, done, count));
    done += count;
  }
  if (!values.is_cpu()) values.copy_(on_host);
}

}  // namespace caravan::train
