#include "runtime/nn/parameters.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/math.h"

namespace caravan::nn {
namespace {

constexpr std::int64_t kCacheLine = 16;
/// 128 bytes in bf16, which is what NCCL moves fastest.
constexpr std::int64_t kShardAlignment = 64;

/// `members` share a unit and a kind of sharing.
Bucket allocate_together(std::vector<Parameter*> members, at::Device device, at::ScalarType type, int holders) {
  const Parameter& first = *members.front();
  Bucket bucket{.sharing = first.sharing, .unit = first.unit};
  std::stable_partition(members.begin(), members.end(), std::mem_fn(&Parameter::decays));
  bucket.parameters.assign(members.begin(), members.end());
  std::int64_t size = 0;
  for (const Parameter* parameter : members) {
    size += round_up(element_count(parameter->shape), kCacheLine);
    if (parameter->decays()) bucket.decay_end = size;
  }
  std::int64_t shared = size;
  if (first.sharing == Sharing::Expert)
    shared = bucket.decay_end = std::ssize(first.pieces) * element_count(first.pieces.front().held_shape());
  // In front, since a stack of experts goes on into its redundant slots.
  bucket.padding = round_up(shared, kShardAlignment * holders) - shared;
  for (std::int64_t* const end : {&size, &shared, &bucket.decay_end}) *end += bucket.padding;
  const auto vacant = [&](at::ScalarType of) {
    at::Tensor tensor = at::empty({size}, at::TensorOptions(device).dtype(of));
    vacate(tensor);
    return tensor;
  };
  const bool untrained = first.sharing == Sharing::Untrained;
  const bool trained = !untrained && !first.frozen;
  bucket.values = untrained ? at::zeros({size}, device) : vacant(type);
  if (trained) bucket.gradients = vacant(at::kFloat);
  std::int64_t offset = bucket.padding;
  for (Parameter* parameter : members) {
    const std::int64_t count = element_count(parameter->shape);
    parameter->value = bucket.values.narrow(0, offset, count).view(parameter->shape);
    if (trained) parameter->gradient = bucket.gradients.narrow(0, offset, count).view(parameter->shape);
    offset += round_up(count, kCacheLine);
  }
  bucket.values = bucket.values.narrow(0, 0, shared);
  if (trained) bucket.gradients = bucket.gradients.narrow(0, 0, shared);
  return bucket;
}

}  // namespace

std::int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

Shape Piece::held_shape() const {
  Shape held = shape;
  held[cut_dimension] = share.count(shape[cut_dimension]);
  return held;
}

at::Tensor Piece::slice_of(const at::Tensor& whole) const {
  const std::int64_t length = shape[cut_dimension];
  return whole.view(shape).narrow(cut_dimension, share.first(length), share.count(length));
}

std::vector<Piece> in_sections(const Piece& whole, const Shape& rows) {
  if (rows.size() <= 1) return {whole};
  const std::int64_t width = element_count(whole.shape) / whole.shape.front();
  std::vector<Piece> sections;
  std::int64_t first = 0;
  for (const std::int64_t count : rows) {
    Piece& section = sections.emplace_back(whole);
    section.name += '.' + std::to_string(sections.size());
    section.shape.front() = count;
    section.places = {{whole.name, whole.shape, first * width}};
    section.is_saved_in_place = true;
    first += count;
  }
  return sections;
}

Parameter& Parameters::declare(Shape shape, std::vector<Piece> pieces, Sharing sharing) {
  if (sharing == Sharing::Tied) {
    const auto known = std::ranges::find(all_, pieces.front().name,
                                         [](const Parameter& parameter) { return parameter.pieces.front().name; });
    if (known != all_.end()) return *known;
  }
  if (sharing == Sharing::Split && pieces.front().share.of == 1) sharing = Sharing::Whole;
  return all_.emplace_back(Parameter{std::move(shape), std::move(pieces), sharing, unit_, freezing_});
}

Parameter& Parameters::declare_adapter(Shape shape, std::vector<Piece> pieces, Sharing sharing) {
  Parameter& parameter = declare(std::move(shape), std::move(pieces), sharing);
  parameter.frozen = false;
  return parameter;
}

Parameter& Parameters::declare(const Piece& piece, Sharing sharing) {
  return declare(piece.held_shape(), {piece}, sharing);
}

void Parameters::allocate(at::Device device, at::ScalarType type, const std::function<int(Sharing)>& holders,
                          bool muon) {
  const auto takes_muon = [&](const Parameter& parameter) {
    return muon && !parameter.frozen && parameter.pieces.front().is_projection;
  };
  std::vector<std::vector<Parameter*>> groups;
  std::map<std::tuple<int, Sharing, bool, bool>, std::size_t> places;
  for (Parameter& parameter : all_) {
    const auto [place, is_new] =
        places.try_emplace({parameter.unit, parameter.sharing, parameter.frozen, takes_muon(parameter)}, groups.size());
    const bool joins = !is_new && parameter.sharing != Sharing::Expert;
    (joins ? groups[place->second] : groups.emplace_back()).push_back(&parameter);
  }
  for (const auto& group : groups) {
    buckets_.push_back(allocate_together(group, device, type, holders(group.front()->sharing)));
    buckets_.back().takes_muon = takes_muon(*group.front());
  }
}

bool is_vacant(const at::Tensor& tensor) { return !tensor.storage().data_ptr(); }

void vacate(const at::Tensor& tensor) { tensor.storage().set_data_ptr_noswap({nullptr, tensor.device()}); }

void occupy(const at::Tensor& tensor) {
  if (!is_vacant(tensor)) return;
  const at::Tensor fresh = tensor.new_zeros({static_cast<std::int64_t>(tensor.storage().nbytes())}, at::kByte);
  tensor.storage().set_data_ptr_noswap(fresh.storage().set_data_ptr({nullptr, tensor.device()}));
}

at::Tensor draw(const Piece& piece, std::uint64_t seed, double standard_deviation) {
  const at::Tensor whole = at::empty({element_count(piece.shape)});
  const at::Generator generator = at::detail::createCPUGenerator(mix(mix(0, seed), piece.name));
  const double bound = 1 / std::sqrt(static_cast<double>(piece.shape.back()));
  switch (piece.init) {
    case Init::Normal: whole.normal_(0, standard_deviation, generator); break;
    case Init::Uniform: whole.uniform_(-bound, bound, generator); break;
    case Init::Ones: whole.fill_(1); break;
    case Init::Zeros: whole.zero_(); break;
    case Init::LogRate: whole.uniform_(0.01, 16, generator).log_(); break;
  }
  if (piece.zero_row) whole.view(piece.shape)[*piece.zero_row].zero_();
  return piece.slice_of(whole).reshape(-1);
}

}  // namespace caravan::nn
