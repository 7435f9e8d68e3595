#include "search/balance.h"

#include <algorithm>
#include <cmath>

#include "base/math.h"
#include "schedule/generators.h"

namespace caravan::search {
namespace {

using estimate::Cost;
using layout::Layout;

/// How far a rank's layers, and the layers placed so far, may stray from an even share of the work.
constexpr int kRankWindow = 2;
constexpr int kTotalWindow = 4;

/// Of some layers, in seconds and bytes: all of them recomputed, and what it would change to recompute none.
struct Sums {
  double time = 0;
  double state = 0;
  double saved = 0;
  double time_spared = 0;
  double saved_more = 0;

  Sums plus(const Sums& other, double times) const {
    return {time + times * other.time, state + times * other.state, saved + times * other.saved,
            time_spared + times * other.time_spared, saved_more + times * other.saved_more};
  }
};

/// The best way found to place some layers on the ranks so far.
struct Cell {
  double slowest = INFINITY;
  /// Of equally slow ways, the one with the evenest and least work wins.
  double squares = 0;
  int layers = 0;
  int recomputed = 0;
  /// What its fullest rank leaves of the memory.
  double spare = INFINITY;
};

struct Solution {
  Layout layout;
  double spare;
};

class Balancer {
 public:
  Balancer(const estimate::Problem& problem, const estimate::Inventory& inventory, const Layout& layout,
           const estimate::PartCosts& parts, Freedom freedom)
      : problem_(problem),
        layout_(layout),
        parts_(parts),
        freedom_(freedom),
        layers_(problem.model.layer_count()),
        rank_of_chunk_(schedule::place_chunks(layout)),
        slack_(1 + problem.software.framework.footprint.slack) {
    std::vector<Sums> kinds;
    const Bytes empty = estimate_memory(problem, layout, {}, 0).total();
    for (std::size_t kind = 0; kind < parts.layers.size(); ++kind) {
      const Cost& cost = parts.layers[kind];
      const Cost& kept = freedom.recomputed ? parts.kept_layers[kind] : cost;
      const Bytes state =
          estimate_memory(problem, layout, {.dense = cost.dense, .expert = cost.expert}, 0).total() - empty;
      kinds.push_back({cost.work().value(), state.value(), cost.saved.value() * slack_,
                       (cost.work() - kept.work()).value(), (kept.saved - cost.saved).value() * slack_});
      typical_.add(cost, static_cast<double>(inventory.count(kind, {0, layers_})) / layout.pp);
      typical_.workspace = std::max(typical_.workspace, kept.workspace);
    }
    before_.reserve(layers_ + 1);
    before_.emplace_back();
    for (const std::size_t kind : inventory.kind_of_layer) before_.push_back(before_.back().plus(kinds[kind], 1));
    default_split_ = split_of(problem, inventory, layout);
  }

  /// Keeps `reserve` bytes free on every rank.
  std::optional<Solution> solve(double reserve) const {
    const int ranks = layout_.pp;
    const double layer = before_.back().time / layers_;
    const double share =
        (before_.back().time + ends_time(0) + (head_rank() == 0 ? 0 : ends_time(head_rank()))) / ranks / layer;
    // Row r covers `first[r]` layers onwards, placed on the ranks before r.
    constexpr int kWidth = 2 * kTotalWindow + 1;
    std::vector<int> first(ranks + 1);
    std::vector<Cell> cells(static_cast<std::size_t>(ranks + 1) * kWidth);
    cells[0].slowest = 0;
    const double plain_room = room_for_layers(typical_);
    double expected = 0;
    for (int rank = 0; rank < ranks; ++rank) {
      const auto [fewest, most] = choices(rank, share);
      expected += freedom_.split ? std::max(share - ends_time(rank) / layer, 0.0) : fewest;
      first[rank + 1] =
          std::max(0, (rank + 1 == ranks ? layers_ : std::min(static_cast<int>(expected), layers_)) - kTotalWindow);
      Limits limits = limits_of(rank, plain_room);
      limits.room -= reserve;
      for (int from = 0; from < kWidth; ++from) {
        const Cell& previous = cells[rank * kWidth + from];
        const int placed = first[rank] + from;
        const int last = std::min({most, layers_ - placed, first[rank + 1] + kWidth - 1 - placed});
        for (int count = std::max(fewest, first[rank + 1] - placed); std::isfinite(previous.slowest) && count <= last;
             ++count) {
          relax(previous, placed, count, limits, cells[(rank + 1) * kWidth + placed + count - first[rank + 1]]);
        }
      }
    }
    std::vector<Cell> chosen(ranks);
    for (int rank = ranks, placed = layers_; rank > 0; placed -= chosen[--rank].layers) {
      chosen[rank - 1] = cells[rank * kWidth + placed - first[rank]];
      if (!std::isfinite(chosen[rank - 1].slowest)) return std::nullopt;
    }
    return Solution{deal(chosen, layer), chosen.back().spare};
  }

 private:
  struct Limits {
    /// For the layers' state and activations.
    double room;
    double held;
    /// The rank's time is its layers' plus this.
    double extra;
  };

  int head_rank() const { return rank_of_chunk_.back(); }
  double ends_time(int rank) const {
    return ((rank == 0 ? parts_.embedding.work() : Seconds(0)) +
            (rank == head_rank() ? parts_.head.work() : Seconds(0)))
        .value();
  }

  /// What memory leaves for the layers, from a rank with a typical share of them.
  double room_for_layers(const Cost& rank) const {
    const Bytes left = problem_.usable_memory() - estimate_memory(problem_, layout_, rank, 0).total();
    return left.value() + before_.back().state / layout_.pp;
  }

  Limits limits_of(int rank, double plain_room) const {
    const int micro_batches = layout_.micro_batches(problem_.job);
    // A later rank starts later, which matters when there are few micro-batches.
    const double lead = before_.back().time / layout_.chunks() * rank / micro_batches;
    Limits limits{plain_room, schedule::peak_held(layout_, micro_batches, rank),
                  ends_time(rank) + (splits_backward(layout_.schedule) ? 0 : lead)};
    if (rank != 0 && rank != head_rank()) return limits;
    Cost cost = typical_;
    if (rank == 0) cost.add(parts_.embedding);
    if (rank == head_rank()) cost.add(parts_.head);
    if (rank != 0 && problem_.model.tied_embeddings) cost.dense.add(parts_.embedding.dense, 1);
    const double head_held =
        rank == head_rank() ? schedule::surely_held(layout_, micro_batches, layout_.chunks() - 1) : 0;
    limits.room = room_for_layers(cost) - head_held * parts_.head.saved.value() * slack_;
    return limits;
  }

  /// The fewest and the most layers to try on a rank.
  std::pair<int, int> choices(int rank, double share) const {
    if (!freedom_.split) {
      int layers = 0;
      for (std::size_t chunk = 0; chunk < default_split_.size(); ++chunk)
        layers += rank_of_chunk_[chunk] == rank ? default_split_[chunk] : 0;
      return {layers, layers};
    }
    const int ends = (rank == 0 ? 1 : 0) + (rank == head_rank() ? 1 : 0);
    const int fewest = std::max(fewest_layers_in_a_chunk(layers_, layout_), 1) * (layout_.vpp - ends) +
                       (problem_.software.framework.rules.chunks_without_layers ? 0 : ends);
    return {ends > 0 ? fewest : std::max(fewest, layers_ / layout_.pp - kRankWindow),
            static_cast<int>(share) + 1 + kRankWindow};
  }

  void relax(const Cell& previous, int placed, int count, const Limits& limits, Cell& cell) const {
    const Sums sums = before_[placed + count].plus(before_[placed], -1);
    const double spare = limits.room - sums.state - limits.held * sums.saved;
    if (spare < 0) return;
    // As many layers keep their activations as there is room for.
    const double each = count > 0 ? limits.held * sums.saved_more / count : 0;
    const int kept = each * count <= spare ? count : static_cast<int>(spare / each);
    const double time = sums.time + limits.extra - (count > 0 ? sums.time_spared * kept / count : 0);
    const Cell next{std::max(previous.slowest, time), previous.squares + time * time, count, count - kept,
                    std::min(previous.spare, spare - kept * each)};
    if (next.slowest < cell.slowest || (next.slowest == cell.slowest && next.squares < cell.squares)) cell = next;
  }

  /// Spreads each rank's layers over its chunks: each goes to the one with the least work so far.
  std::vector<int> deal_layers(std::vector<Cell> ranks, double layer) const {
    const int chunks = layout_.chunks();
    std::vector<int> counts(chunks, std::max(fewest_layers_in_a_chunk(layers_, layout_), 1));
    counts.front() = counts.back() = problem_.software.framework.rules.chunks_without_layers ? 0 : 1;
    const auto load = [&](int chunk) {
      const Seconds end = chunk == 0 ? parts_.embedding.work() : chunk == chunks - 1 ? parts_.head.work() : Seconds(0);
      return counts[chunk] + end.value() / layer;
    };
    std::vector<std::vector<int>> own(layout_.pp);
    for (int chunk = chunks - 1; chunk >= 0; --chunk) {
      own[rank_of_chunk_[chunk]].push_back(chunk);
      ranks[rank_of_chunk_[chunk]].layers -= counts[chunk];
    }
    for (int rank = 0; rank < layout_.pp; ++rank) {
      for (int i = 0; i < ranks[rank].layers; ++i) ++counts[std::ranges::min(own[rank], {}, load)];
    }
    return counts;
  }

  /// Gives each chunk its share of its rank's recomputed layers, rounded up.
  std::vector<int> deal_recomputed(const std::vector<Cell>& ranks, const std::vector<int>& counts) const {
    std::vector<int> recomputed(counts.size());
    for (std::size_t chunk = 0; chunk < counts.size(); ++chunk) {
      const Cell& rank = ranks[rank_of_chunk_[chunk]];
      if (counts[chunk] > 0) recomputed[chunk] = ceil_div(rank.recomputed * counts[chunk], rank.layers);
    }
    if (problem_.software.framework.rules.partial_recompute != framework::PartialRecompute::Uniform) return recomputed;
    const int most = std::ranges::max(recomputed);
    for (std::size_t chunk = 0; chunk < counts.size(); ++chunk) recomputed[chunk] = std::min(most, counts[chunk]);
    return recomputed;
  }

  Layout deal(const std::vector<Cell>& ranks, double layer) const {
    Layout balanced = layout_;
    const std::vector<int> counts = freedom_.split ? deal_layers(ranks, layer) : default_split_;
    if (counts != default_split_) balanced.layers_per_chunk = counts;
    if (freedom_.recomputed) {
      const std::vector<int> recomputed = deal_recomputed(ranks, counts);
      if (recomputed != counts) balanced.recomputed_per_chunk = recomputed;
    }
    return balanced;
  }

  const estimate::Problem& problem_;
  const Layout& layout_;
  const estimate::PartCosts& parts_;
  Freedom freedom_;
  int layers_;
  std::vector<int> rank_of_chunk_;
  double slack_;
  /// Sums over the layers before each position. A rank with several chunks is taken to hold consecutive layers.
  std::vector<Sums> before_;
  Cost typical_;
  std::vector<int> default_split_;
};

}  // namespace

int fewest_layers_in_a_chunk(int layers, const Layout& layout) {
  return std::max(layers / layout.pp - kRankWindow, 0) / layout.vpp;
}

std::optional<Layout> balance(const estimate::Problem& problem, const estimate::Inventory& inventory,
                              const Layout& layout, const estimate::PartCosts& parts, Freedom freedom) {
  if (layout.pp == 1) freedom.split = false;
  if (!freedom.split && !freedom.recomputed) return std::nullopt;
  const Balancer balancer(problem, inventory, layout, parts, freedom);
  // The program works with mean layers. Where the real ones do not fit, it is given just too little for that answer.
  constexpr int kMostTries = 16;
  std::optional<Layout> balanced;
  double reserve = 0;
  for (int tries = 0; tries < kMostTries; ++tries) {
    std::optional<Solution> solution = balancer.solve(reserve);
    if (!solution) break;
    reserve += solution->spare + 1;
    if (solution->layout == balanced) continue;
    balanced = std::move(solution->layout);
    if (estimate::PipelineEstimator(problem, inventory, *balanced, parts).floor().shortfall == Bytes(0)) break;
  }
  if (!balanced || balanced == layout) return std::nullopt;
  const std::vector<int>& recomputed = balanced->recomputed_per_chunk;
  // With no layer recomputed, it is the layout without recomputation.
  if (freedom.recomputed && !recomputed.empty() && std::ranges::max(recomputed) == 0) return std::nullopt;
  return balanced;
}

}  // namespace caravan::search
