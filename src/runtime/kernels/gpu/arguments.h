#pragma once

// Each struct here is one kernel's arguments, and names that kernel. The host and the GPU share this file, so it
// includes nothing. A null pointer leaves an operand out.
namespace caravan::kernels::gpu {

using Index = long long;

/// Every block has this many threads. A warp is 32 of them, also where the hardware's is wider.
constexpr int kThreads = 256;
constexpr int kLanes = 32;
constexpr int kWarps = kThreads / kLanes;
/// How many values a thread moves at a time, if all operands are aligned for it.
constexpr int kWide = 8;

/// Contiguous rows, in the kernel's floating type unless their name's comment says fp32.
struct Matrix {
  void* data;
  Index stride;
};

/// A THK view.
struct Heads {
  void* data;
  Index token_stride;
  Index head_stride;
};

struct HeadShape {
  Index tokens;
  int heads, width;
};

/// A warp for each row. With a residual, x first becomes their sum.
struct Norm {
  Matrix x, residual, weight, y;
  Index rows;
  int width;
  float epsilon, offset;
};

/// Blocks take `kWarps` rows at a time, in turn. Each sums its rows' weight gradients into its row of `partials`.
struct NormBackward {
  Matrix dy, x, residual, weight, dx;
  Matrix partials;  // fp32
  Index rows;
  int width;
  float epsilon, offset;
};

/// Adds all rows to `sum`. A block for each `kLanes` columns.
struct SumRows {
  const float* partials;
  float* sum;
  int rows, width;
};

/// Queries, keys or values. Without a weight they have no norm.
struct HeadPart {
  Heads in, out;
  Matrix weight;
  int heads;
  bool turns;
  // Backward: the norm's input, and each block's sum of its weight's gradient, in fp32.
  Heads x;
  Matrix partials;
};

/// `lanes` threads share a head. Blocks take heads in turn along x; y counts the parts, once for each `lanes` packs of
/// a head's pairs. The first `turned` of those turn.
struct QkNormRope {
  HeadPart q, k, v;
  Matrix cos, sin;  // fp32
  int parts, tokens, seq, pairs, turned, lanes;
  bool interleaved;
  float epsilon, offset;
  /// -1 turns back.
  float direction;
};
struct QkNormRopeBackward : QkNormRope {};

/// A warp for each row. Row i is scaled by `weights[sources[i]]`, and skipped from `*end` on.
struct Swiglu {
  Matrix gate_up, activated;
  const float* weights;
  const int* sources;
  const int* end;
  Index rows;
  int width;
  /// The number of a `kernels::Activation`.
  int activation;
  /// Row i takes the bias of `slots[sources[i]]`.
  Matrix bias;
  const int* slots;
  /// Those of a `kernels::Clamp`; 0 for none.
  float limit, sharpness;
};
/// `activated` holds its gradient, and gets the forward pass's result again. `gate_up` gets its gradient.
struct SwigluBackward : Swiglu {
  float* dweights;
};

/// A thread for each pack. With a `dgate` it goes backward, and `y` holds the gradient.
struct Gate {
  Heads x, gate, y, dgate;
  HeadShape shape;
  int activation;
};

/// A thread for each pack. `taps` has a row for each tap, the earliest first. Without `positions`, documents are `seq`
/// long.
struct Convolution {
  Heads x, y;
  const int* positions;
  HeadShape shape;
  int tap_count, seq;
};
struct Convolve : Convolution {
  Matrix taps;
  int activation;
  /// `y` holds its gradient, and gets that of the activation's input.
  bool backward;
};
/// The transpose, from x to y, without an activation.
struct ConvolveBack : Convolution {
  Matrix taps;
};
/// A thread for each tap's pack. The blocks along y take `stretch` tokens each, and leave a row of sums of x times y.
struct ConvolveTaps : Convolution {
  Matrix partials;  // fp32
  int stretch;
};

// A stable counting sort in three kernels. A tile is a block's keys, one for each thread.
struct Sort {
  const int* keys;
  int* places;
  int* sources;
  /// For each tile and key: how often it stands there, and then in the tiles before.
  int* counts;
  int* totals;
  int* ends;
  int size, key_count, tiles;
};
struct SortCount : Sort {};
/// A warp for each key.
struct SortScan : Sort {};
struct SortPlace : Sort {};

/// A warp for each row, which it reads once and writes to each of its places.
struct Permute {
  Matrix rows, copies;
  const int* places;
  Index row_count;
  int width, places_each;
};
/// The transpose: each row becomes the sum of its copies.
struct Combine : Permute {};

/// A warp for each row and each `kLanes` packs of it, along y. The first of a run of equal indices adds the whole run.
struct AddSortedRows {
  Matrix rows;
  Matrix sums;  // fp32
  const Index* sorted;
  const Index* order;
  Index row_count;
  int width;
};

/// A thread for each pack of a group's row, and the groups along y. Those without rows are skipped.
struct AddGroups {
  Matrix products;
  Matrix sums;  // fp32
  const int* ends;
  Index width;
};

/// Adds each group's rows to its sum. A block for each `kLanes` packs, and the groups along y.
struct SumGroups {
  Matrix rows;
  Matrix sums;  // fp32
  const int* ends;
  int width;
};

/// A warp for each token. The logits become scores in place.
struct Route {
  float* scores;
  const float* bias;
  float* group_scores;
  int* choices;
  float* weights;
  /// By sequence and expert.
  float* counts;
  Index tokens, first_token;
  int seq, experts, top_k, groups, open_groups;
  bool sigmoid, normalize, groups_by_best;
  float scale;
};
/// `weights` holds their gradient.
struct RouteBackward : Route {
  Matrix dlogits;
  /// Each token's term of the balancing loss.
  float* balance;
  float slope, balance_weight;
};

/// A thread for each choice, once they are sorted by expert.
struct DropOverCapacity {
  const int* choices;
  const float* weights;
  const int* sources;
  const int* ends;
  int* kept;
  int size, stretch, capacity;
};

/// A thread for each choice. An expert's row of `table` has the number of its copies, and then their slots.
struct FindSlots {
  const int* choices;
  const int* table;
  int* slots;
  int size, top_k, table_width, member, slices, slots_each;
};

/// A thread for each of the `size` routes, of which a row has `width`. `holders` has each member's next holder.
struct Hop {
  const int* slots;
  const int* holders;
  int size, width, slots_each;
  bool deduplicate;
};
struct FindHolders : Hop {
  int* keys;
};
/// Adds the rows for each next holder, then those for each member, then those for each slot.
struct CountRoutes : Hop {
  int* counts;
  int members;
};
/// Here `size` counts the routes of the copies.
struct RoutesOfCopies : Hop {
  const int* sources;
  int* out;
  bool last;
};

/// A block for each row of logits, which are the vocabulary's from `first_column` on.
struct LogSumExp {
  Matrix logits;
  const Index* targets;
  float* log_sums;
  float* target_logits;
  Index first_column;
  int width;
};
/// The logits become the gradient of `scale` times the cross-entropy, and `z_scale` times the squared log-sum-exp.
struct SoftmaxGradient : LogSumExp {
  float scale, z_scale;
};

/// A thread for each pack.
struct AdamWStep {
  Matrix value, gradient, mean, variance;  // fp32
  Matrix copy;
  const float* gradient_scale;
  Index size;
  float beta1, beta2, keep, step_size, variance_scale, epsilon;
};

/// Blocks take packs in turn, and each leaves one sum.
struct SumOfSquares {
  Matrix x;
  double* sums;
  Index size;
};

// clang-format off
#define CARAVAN_GPU_KERNELS(X)                                                                             \
  X(Norm) X(NormBackward) X(SumRows) X(QkNormRope) X(QkNormRopeBackward) X(Swiglu) X(SwigluBackward)       \
  X(SortCount) X(SortScan) X(SortPlace) X(Permute) X(Combine) X(AddSortedRows) X(AddGroups)                \
  X(Route) X(RouteBackward) X(DropOverCapacity) X(FindSlots) X(FindHolders) X(CountRoutes) X(RoutesOfCopies) \
  X(Gate) X(Convolve) X(ConvolveBack) X(ConvolveTaps) X(SumGroups)                                         \
  X(LogSumExp) X(SoftmaxGradient) X(AdamWStep) X(SumOfSquares)
// clang-format on

}  // namespace caravan::kernels::gpu
