// Schedules that fill their bubbles with weight gradients.
#include <array>
#include <deque>

#include "schedule/generators.h"

namespace caravan::schedule {
namespace {

/// Writes one rank's list. Each of its chunks takes its micro-batches in order, and a pass past the last is left out.
class Writer {
 public:
  Writer(std::vector<Action>& list, std::array<int, 2> stages, int micro_batches)
      : list_(list), stages_(stages), micro_batches_(micro_batches) {}

  void forward(int chunk, bool paired = false) { add({stages_[chunk], Pass::Forward, forwards_[chunk]++, paired}); }
  void backward(int chunk) { add({stages_[chunk], Pass::Backward, backwards_[chunk]++}); }
  void input(int chunk) {
    owed_.push_back({stages_[chunk], Pass::Weight, backwards_[chunk]});
    add({stages_[chunk], Pass::Input, backwards_[chunk]++});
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
  std::array<int, 2> stages_;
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
                   const auto turn = [&](int chunk, int finished) {
                     out.forward(chunk);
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
                   const auto pair = [&](int chunk) {
                     out.forward(chunk, true);
                     out.backward(1 - chunk);
                   };
                   repeat(2 * below, [&](int) { out.forward(kDown); });
                   repeat(rank + 1, [&](int) { out.forward(kDown), out.forward(kUp); });
                   repeat(below, [&](int) { out.input(kUp), out.weight(), out.forward(kUp); });
                   repeat(micro_batches - 2 * ranks + rank + 1, [&](int) { pair(kDown), pair(kUp); });
                   repeat(below, [&](int) { out.backward(kUp), pair(kUp); });
                   // The second half of the last backward passes put their weight gradients off.
                   repeat(2 * (rank + 1), [&](int i) {
                     const int chunk = i % 2 == 0 ? kUp : kDown;
                     i <= rank ? out.backward(chunk) : out.input(chunk);
                   });
                   repeat(below, [&](int) { out.weight(), out.input(kDown); });
                 });
}

}  // namespace caravan::schedule
