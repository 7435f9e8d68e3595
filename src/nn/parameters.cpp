#include "nn/parameters.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/ops/zeros.h>

#include <numeric>

#include "base/math.h"

namespace caravan::nn {

std::int64_t element_count(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies<>());
}

const Parameter& Parameters::declare(Shape shape, std::vector<Piece> pieces, Sharing sharing) {
  for (const Parameter& known : all_) {
    if (known.pieces.front().name == pieces.front().name) return known;
  }
  return all_.emplace_back(Parameter{std::move(shape), std::move(pieces), sharing});
}

const Parameter& Parameters::declare(const Piece& piece, Sharing sharing) {
  return declare(piece.shape, {piece}, sharing);
}

void Parameters::allocate() {
  constexpr std::int64_t kCacheLine = 16;
  for (const Sharing sharing : kSharings) {
    Bucket& bucket = buckets_[static_cast<std::size_t>(sharing)];
    std::vector<std::pair<Parameter*, std::int64_t>> offsets;
    std::int64_t size = 0;
    for (const bool decays : {true, false}) {
      for (Parameter& parameter : all_) {
        if (parameter.sharing != sharing || parameter.decays() != decays) continue;
        offsets.emplace_back(&parameter, size);
        size += round_up(element_count(parameter.shape), kCacheLine);
      }
      if (decays) bucket.decay_end = size;
    }
    bucket.values = at::zeros({size});
    bucket.gradients = at::zeros({size});
    for (const auto& [parameter, offset] : offsets) {
      const std::int64_t count = element_count(parameter->shape);
      parameter->value = bucket.values.narrow(0, offset, count).view(parameter->shape);
      parameter->gradient = bucket.gradients.narrow(0, offset, count).view(parameter->shape);
    }
  }
}

void initialize(const Parameters& parameters, std::uint64_t seed, double standard_deviation) {
  parameters.for_each_piece([&](const Piece& piece, Sharing /*sharing*/, const at::Tensor& values) {
    if (piece.init == Init::Normal) {
      values.normal_(0, standard_deviation, at::detail::createCPUGenerator(mix(mix(0, seed), piece.name)));
    } else {
      values.fill_(piece.init == Init::Ones ? 1 : 0);
    }
    if (piece.zero_row) values.view(piece.shape)[*piece.zero_row].zero_();
  });
}

}  // namespace caravan::nn
