#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace caravan::nn {

using Shape = std::vector<std::int64_t>;
std::int64_t element_count(const Shape& shape);

/// `Uniform` lies within one over the root of a row's length, as PEFT starts an adapter. `LogRate` is the logarithm of
/// a rate of decay between 0.01 and 16.
enum class Init { Normal, Ones, Zeros, Uniform, LogRate };

/// One of some nearly equal parts.
struct Share {
  int index = 0;
  int of = 1;

  std::int64_t first(std::int64_t whole) const { return whole * index / of; }
  std::int64_t count(std::int64_t whole) const { return whole * (index + 1) / of - first(whole); }
  /// Along the first dimension. An undefined tensor stays so.
  at::Tensor part_of(const at::Tensor& whole) const {
    return whole.defined() ? whole.narrow(0, first(whole.size(0)), count(whole.size(0))) : whole;
  }
};

/// Where a piece's values lie in a tensor of another name.
struct Place {
  std::string name;
  Shape shape;
  std::int64_t offset = 0;
  /// For each of the piece's dimensions. Empty if it lies there in its own order.
  Shape strides;
};

/// A tensor as Hugging Face names it, or a slice of one. Names are the same under every layout.
struct Piece {
  std::string name;
  /// Of the whole tensor.
  Shape shape;
  Init init = Init::Normal;
  /// The slice that this rank holds.
  Share share;
  int cut_dimension = 0;
  std::optional<std::int64_t> zero_row;
  /// Where else a stored model may have it.
  std::vector<Place> places;
  /// Its name is Caravan's own, and a model is saved with it in the first of those.
  bool is_saved_in_place = false;
  /// Whether a stored model must have it.
  bool required = true;
  /// It is a projection inside a layer, which is what Muon is for.
  bool is_projection = false;

  Shape held_shape() const;
  /// A view of this rank's slice of the whole tensor.
  at::Tensor slice_of(const at::Tensor& whole) const;
};

/// No stored model has it, and it counts as a projection.
inline Piece as_adapter(Piece piece) {
  piece.required = false;
  piece.is_projection = true;
  return piece;
}

/// `whole` as pieces of so many rows each, which tensor parallelism then cuts one by one.
std::vector<Piece> in_sections(const Piece& whole, const Shape& rows);

/// Which ranks hold copies of a parameter, and so sum its gradient.
enum class Sharing {
  /// Every rank of the stage.
  Whole,
  /// One rank of each tensor-parallel group of the stage.
  Split,
  /// One rank of each expert group.
  Expert,
  /// Like `Split`, in the first and the last stage.
  Tied,
  /// Every rank of the stage; it has no gradient, and is in fp32.
  Untrained
};

/// One or more pieces, end to end, that a kernel uses as one tensor.
struct Parameter {
  Shape shape;
  std::vector<Piece> pieces;
  Sharing sharing = Sharing::Whole;
  int unit = 0;
  /// It keeps its starting values, and has no gradient.
  bool frozen = false;
  /// Views into the bucket, once that is allocated. A stack of experts has its redundant slots after the pieces.
  at::Tensor value;
  at::Tensor gradient;

  bool decays() const { return shape.size() >= 2; }
};

/// Parameters of one unit and one kind of sharing, in flat tensors that collectives and the optimizer take whole.
/// Each stack of experts is a bucket of its own, without its redundant slots.
struct Bucket {
  at::Tensor values;
  /// In fp32. Undefined if it is not trained.
  at::Tensor gradients;
  /// Zeros come first, so that all holders have equal and aligned shards.
  std::int64_t padding = 0;
  /// Then come those that decay, which end here.
  std::int64_t decay_end = 0;
  Sharing sharing = Sharing::Whole;
  int unit = 0;
  std::vector<const Parameter*> parameters;
  /// They are projections, and Muon updates them.
  bool takes_muon = false;
};

/// A rank's parameters. Declaring them costs no memory, so a model of any size can be checked against its files.
class Parameters {
 public:
  /// Those that are declared from now on belong to this unit.
  void begin_unit(int unit) { unit_ = unit; }

  /// The reference stays valid. A parameter that is already there, as a tied one may be, is returned again.
  Parameter& declare(Shape shape, std::vector<Piece> pieces, Sharing sharing);
  Parameter& declare(const Piece& piece, Sharing sharing = Sharing::Whole);

  /// Those that are declared from now on are frozen, unless they are adapters.
  void freeze() { freezing_ = true; }
  Parameter& declare_adapter(Shape shape, std::vector<Piece> pieces, Sharing sharing);

  /// Gives every parameter its value and gradient. All but the untrained ones are vacant, since under ZeRO there may
  /// be no room for them together. `holders` says how many ranks hold each kind.
  void allocate(at::Device device, at::ScalarType type, const std::function<int(Sharing)>& holders, bool muon = false);

  /// In the order in which they were declared.
  const std::vector<Bucket>& buckets() const { return buckets_; }

  /// Calls `visit(piece, parameter, values)` with the flat values that this rank holds; undefined before `allocate`.
  template <typename Visit>
  void for_each_piece(Visit visit) const {
    for (const Parameter& parameter : all_) {
      std::int64_t offset = 0;
      for (const Piece& piece : parameter.pieces) {
        const std::int64_t count = element_count(piece.held_shape());
        const at::Tensor& value = parameter.value;
        visit(piece, parameter, value.defined() ? value.view(-1).narrow(0, offset, count) : value);
        offset += count;
      }
    }
  }

 private:
  std::deque<Parameter> all_;
  std::vector<Bucket> buckets_;
  int unit_ = 0;
  bool freezing_ = false;
};

// A vacant tensor has given its memory back, but it and its views stay valid for when it has memory again.
bool is_vacant(const at::Tensor& tensor);
void vacate(const at::Tensor& tensor);
/// Gives a vacant tensor memory, all zero.
void occupy(const at::Tensor& tensor);

/// This rank's starting values of a piece, flat and on the host. The generator is seeded by `seed` and the piece's
/// name, so the model is the same under every layout.
at::Tensor draw(const Piece& piece, std::uint64_t seed, double standard_deviation);

}  // namespace caravan::nn
