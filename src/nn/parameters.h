#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

namespace caravan::nn {

using Shape = std::vector<std::int64_t>;
std::int64_t element_count(const Shape& shape);

enum class Init { Normal, Ones, Zeros };

/// A tensor as Hugging Face names it. Names are the same under every layout.
struct Piece {
  /// Where the same values lie in a checkpoint that stacks a layer's experts into one tensor.
  struct Stacked {
    std::string name;
    Shape shape;
    std::int64_t offset = 0;
  };

  std::string name;
  Shape shape;
  Init init = Init::Normal;
  std::optional<std::int64_t> zero_row;
  std::optional<Stacked> stacked;
};

/// Which ranks hold copies of a parameter, and so sum its gradient.
enum class Sharing {
  /// Every rank of the stage.
  Dense,
  /// One rank of each expert group.
  Expert,
  /// Every rank of the first and of the last stage.
  Tied
};
inline constexpr std::array kSharings{Sharing::Dense, Sharing::Expert, Sharing::Tied};

/// One or more pieces, end to end, that a kernel uses as one tensor.
struct Parameter {
  Shape shape;
  std::vector<Piece> pieces;
  Sharing sharing = Sharing::Dense;
  /// Views into the bucket, once that is allocated.
  at::Tensor value;
  at::Tensor gradient;

  bool decays() const { return shape.size() >= 2; }
};

/// The parameters of one kind of sharing, in flat tensors that collectives and the optimizer take whole.
struct Bucket {
  at::Tensor values;
  at::Tensor gradients;
  /// Those that decay come first, and end here.
  std::int64_t decay_end = 0;
};

/// A rank's parameters. Declaring them costs no memory, so a model of any size can be checked against its files.
class Parameters {
 public:
  /// The reference stays valid. A parameter that is already there, as a tied one may be, is returned again.
  const Parameter& declare(Shape shape, std::vector<Piece> pieces, Sharing sharing = Sharing::Dense);
  const Parameter& declare(const Piece& piece, Sharing sharing = Sharing::Dense);

  /// Gives every parameter its value and gradient, all zero.
  void allocate();

  const Bucket& bucket(Sharing sharing) const { return buckets_[static_cast<std::size_t>(sharing)]; }

  /// Calls `visit(piece, sharing, values)`. Before `allocate`, the values are undefined.
  template <typename Visit>
  void for_each_piece(Visit visit) const {
    for (const Parameter& parameter : all_) {
      std::int64_t offset = 0;
      for (const Piece& piece : parameter.pieces) {
        const std::int64_t count = element_count(piece.shape);
        const at::Tensor& value = parameter.value;
        visit(piece, parameter.sharing, value.defined() ? value.view(-1).narrow(0, offset, count) : value);
        offset += count;
      }
    }
  }

 private:
  std::deque<Parameter> all_;
  std::array<Bucket, kSharings.size()> buckets_;
};

/// Draws each piece from a generator seeded by `seed` and its name, so the model is the same under every layout.
void initialize(const Parameters& parameters, std::uint64_t seed, double standard_deviation);

}  // namespace caravan::nn
