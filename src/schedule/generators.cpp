#include "schedule/generators.h"

#include <algorithm>
#include <array>
#include <deque>

#include "base/math.h"

namespace caravan::schedule {
namespace {

using layout::ScheduleKind;

/// Runs `warm_up` forward passes, then alternates, then drains.
std::vector<Action> alternate(const std::vector<Action>& forwards, const std::vector<Action>& backwards, int warm_up,
                              bool paired) {
  const std::size_t lead = std::min<std::size_t>(warm_up, forwards.size());
  std::vector<Action> list;
  list.reserve(2 * forwards.size());
  for (std::size_t i = 0; i < forwards.size() + lead; ++i) {
    if (i < forwards.size()) list.push_back(forwards[i]);
    if (i < forwards.size() && i >= lead) list.back().paired = paired;
    if (i >= lead) list.push_back(backwards[i - lead]);
  }
  return list;
}

/// Chunks are dealt to the ranks in rotation. Micro-batches go in `rounds`, each through all of a rank's chunks
/// before the next round starts.
template <typename WarmUp>
Schedule looped(int ranks, int chunks, int micro_batches, int rounds, WarmUp warm_up, bool paired = false) {
  Schedule schedule{micro_batches, place_chunks({.pp = ranks, .vpp = chunks})};
  const auto round_start = [&](int round) { return static_cast<int>(std::int64_t{round} * micro_batches / rounds); };
  for (int rank = 0; rank < ranks; ++rank) {
    std::vector<Action> forwards;
    std::vector<Action> backwards;
    for (int round = 0; round < rounds; ++round) {
      for (int chunk = 0; chunk < chunks; ++chunk) {
        for (int i = round_start(round), end = round_start(round + 1); i < end; ++i) {
          forwards.push_back({chunk * ranks + rank, Pass::Forward, i});
          backwards.push_back({(chunks - 1 - chunk) * ranks + rank, Pass::Backward, i});
        }
      }
    }
    schedule.actions.push_back(alternate(forwards, backwards, warm_up(rank), paired));
  }
  return schedule;
}

/// Writes one rank's list. Each of its chunks takes its micro-batches in order, and a pass past the last is left out.
class Writer {
 public:
  Writer(std::vector<Action>& list, std::array<int, 2> chunks, int micro_batches)
      : list_(list), chunks_(chunks), micro_batches_(micro_batches) {}

  void forward(int side, bool paired = false) { add({chunks_[side], Pass::Forward, forwards_[side]++, paired}); }
  void backward(int side) { add({chunks_[side], Pass::Backward, backwards_[side]++}); }
  void input(int side) {
    owed_.push_back({chunks_[side], Pass::Weight, backwards_[side]});
    add({chunks_[side], Pass::Input, backwards_[side]++});
  }
  /// The one that has waited longest.
  void weight() {
    add(owed_.front());
    owed_.pop_front();
  }
  void remaining_weights() {
    while (!owed_.empty()) weight();
  }

 private:
  void add(const Action& action) {
    if (action.micro_batch < micro_batches_) list_.push_back(action);
  }

  std::vector<Action>& list_;
  std::array<int, 2> chunks_;
  int micro_batches_;
  std::array<int, 2> forwards_{};
  std::array<int, 2> backwards_{};
  std::deque<Action> owed_;
};

/// On its way down the V, and on its way back up.
constexpr int kDown = 0;
constexpr int kUp = 1;

template <typename Body>
void repeat(int times, Body body) {
  for (int i = 0; i < times; ++i) body(i);
}

/// Calls `write(writer, rank)` for each rank.
template <typename Write>
Schedule written(const layout::Layout& layout, int micro_batches, Write write) {
  Schedule schedule{micro_batches, place_chunks(layout)};
  for (int rank = 0; rank < layout.pp; ++rank) {
    Writer writer(schedule.actions.emplace_back(), {rank, layout.chunks() - 1 - rank}, micro_batches);
    write(writer, rank);
    writer.remaining_weights();
  }
  return schedule;
}

}  // namespace

std::vector<int> place_chunks(const layout::Layout& layout) {
  std::vector<int> ranks(layout.chunks());
  for (int chunk = 0; chunk < layout.chunks(); ++chunk) {
    ranks[chunk] = is_v_shaped(layout.schedule) ? std::min(chunk, layout.chunks() - 1 - chunk) : chunk % layout.pp;
  }
  return ranks;
}

Schedule gpipe(int ranks, int micro_batches) {
  return looped(ranks, 1, micro_batches, 1, [&](int /*rank*/) { return micro_batches; });
}

Schedule one_forward_one_backward(int ranks, int micro_batches) {
  return looped(ranks, 1, micro_batches, 1, [&](int rank) { return ranks - 1 - rank; });
}

Schedule interleaved(int ranks, int chunks, int micro_batches, bool paired) {
  // A round shorter than the pipeline would starve it, so a remainder is spread over the others.
  const int rounds = std::max(micro_batches / ranks, 1);
  const int longest = ceil_div(micro_batches, rounds);
  return looped(
      ranks, chunks, micro_batches, rounds,
      [&](int rank) { return 2 * (ranks - 1 - rank) + (chunks - 1) * longest + (paired ? 1 : 0); }, paired);
}

bool can_pair(const layout::Layout& layout, int micro_batches) {
  const bool slack = layout.schedule == layout::ScheduleKind::Interleaved ||
                     (layout.schedule == layout::ScheduleKind::OneFOneB && layout.pp == 1);
  return slack && layout.ep * layout.etp > 1 && micro_batches > 1;
}

Schedule generate(const layout::Layout& layout, int micro_batches, bool paired) {
  if (paired) return interleaved(layout.pp, layout.vpp, micro_batches, true);
  switch (layout.schedule) {
    case layout::ScheduleKind::GPipe: return gpipe(layout.pp, micro_batches);
    case layout::ScheduleKind::Interleaved: return interleaved(layout.pp, layout.vpp, micro_batches);
    case layout::ScheduleKind::ZbH1: return zero_bubble_h1(layout.pp, micro_batches);
    case layout::ScheduleKind::ZbV: return zero_bubble_v(layout.pp, micro_batches);
    case layout::ScheduleKind::DualPipeV: return dual_pipe_v(layout.pp, micro_batches);
    case layout::ScheduleKind::OneFOneB: break;
  }
  return one_forward_one_backward(layout.pp, micro_batches);
}

Schedule zero_bubble_h1(int ranks, int micro_batches) {
  return written({.pp = ranks}, micro_batches, [&](Writer& out, int rank) {
    repeat(ranks - 1 - rank, [&](int) { out.forward(0); });
    // Later ranks hold fewer micro-batches under 1F1B, and spend that memory on putting off weight gradients.
    repeat(micro_batches, [&](int i) {
      out.forward(0);
      out.input(0);
      if (i >= rank) out.weight();
    });
  });
}

Schedule zero_bubble_v(int ranks, int micro_batches) {
  const int rounds = std::max(micro_batches, 2 * ranks - 1);
  return written({.pp = ranks, .vpp = 2, .schedule = layout::ScheduleKind::ZbV}, micro_batches,
                 [&](Writer& out, int rank) {
                   const int below = ranks - rank;
                   const auto turn = [&](int side, int finished) {
                     out.forward(side);
                     out.input(finished);
                     out.weight();
                   };
                   repeat(2 * below - 1, [&](int) { out.forward(kDown); });
                   repeat(rank, [&](int) { out.forward(kUp), out.forward(kDown); });
                   repeat(below, [&](int) { turn(kUp, kUp); });
                   repeat(rounds - ranks, [&](int) { turn(kDown, kDown), turn(kUp, kUp); });
                   repeat(rank, [&](int) { out.input(kDown), out.input(kUp); });
                   repeat(below, [&](int) { out.input(kDown), out.weight(); });
                 });
}

Schedule dual_pipe_v(int ranks, int micro_batches) {
  return written({.pp = ranks, .vpp = 2, .schedule = layout::ScheduleKind::DualPipeV}, micro_batches,
                 [&](Writer& out, int rank) {
                   const int below = ranks - 1 - rank;
                   const auto pair = [&](int side) {
                     out.forward(side, true);
                     out.backward(1 - side);
                   };
                   repeat(2 * below, [&](int) { out.forward(kDown); });
                   repeat(rank + 1, [&](int) { out.forward(kDown), out.forward(kUp); });
                   repeat(below, [&](int) { out.input(kUp), out.weight(), out.forward(kUp); });
                   repeat(micro_batches - 2 * ranks + rank + 1, [&](int) { pair(kDown), pair(kUp); });
                   repeat(below, [&](int) { out.backward(kUp), pair(kUp); });
                   // The second half of the last backward passes put their weight gradients off.
                   repeat(2 * (rank + 1), [&](int i) {
                     const int side = i % 2 == 0 ? kUp : kDown;
                     i <= rank ? out.backward(side) : out.input(side);
                   });
                   repeat(below, [&](int) { out.weight(), out.input(kDown); });
                 });
}

double peak_held(const layout::Layout& layout, int micro_batches, int rank) {
  const int p = layout.pp;
  double held = p;
  if (layout.schedule == ScheduleKind::GPipe) held = micro_batches;
  if (layout.schedule == ScheduleKind::OneFOneB) held = p - rank;
  if (layout.schedule == ScheduleKind::DualPipeV) held = p + 0.5;
  if (layout.schedule == ScheduleKind::Interleaved) {
    const int round = ceil_div(micro_batches, std::max(micro_batches / p, 1));
    held = (2.0 * (p - 1 - rank) + (layout.vpp - 1.0) * round + 1) / layout.vpp;
  }
  return std::min<double>(held, micro_batches);
}

int surely_held(const layout::Layout& layout, int micro_batches, int chunk) {
  const int p = layout.pp;
  int held = p - chunk;
  if (layout.schedule == ScheduleKind::GPipe) held = micro_batches;
  if (layout.schedule == ScheduleKind::ZbH1) held = p;
  if (is_v_shaped(layout.schedule)) held = chunk < p ? 2 * p - 1 - chunk : 2 * p - chunk;
  if (layout.schedule == ScheduleKind::Interleaved) {
    const int after = layout.chunks() - 1 - chunk;
    held = std::min(p, 2 * after + 1);
  }
  return std::min(held, micro_batches);
}

}  // namespace caravan::schedule
