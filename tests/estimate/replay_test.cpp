// Bubbles and peak activations against the closed forms of each schedule's paper. F, B and W are the forward,
// input-gradient and weight-gradient times of a rank's whole share, and A its activations for one micro-batch.
#include "estimate/replay.h"

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>

#include "schedule/generators.h"

namespace caravan::estimate {
namespace {

using layout::ScheduleKind;

struct Case {
  layout::Layout layout;
  int m = 0;
  double f = 0;
  double b = 0;
  double w = 0;

  std::vector<RankOutcome> play() const {
    const double v = layout.vpp;
    const ChunkLoad load{Seconds(f / v), Seconds((b + w) / v), Seconds(w / v), Seconds(0), Bytes(1 / v)};
    return replay(schedule::generate(layout, m), std::vector(layout.chunks(), load));
  }
  double bubble() const { return std::ranges::max(play(), {}, &RankOutcome::finish).finish.value() - m * (f + b + w); }
  double peak(int rank) const { return play()[rank].peak_saved.value(); }
};

/// Times are multiples of 12, so that every chunk's share is exact. W is the shortest pass, as it is in practice.
Case any_case(ScheduleKind kind, int vpp) {
  const int p = *rc::gen::inRange(2, 10);
  const int w = *rc::gen::inRange(1, 6);
  const int f = w + *rc::gen::inRange(0, 3);
  return {{.pp = p, .vpp = vpp, .schedule = kind},
          p * *rc::gen::inRange(2, 6),
          12.0 * f,
          12.0 * (f + *rc::gen::inRange(0, 3)),
          12.0 * w};
}

TEST(ClosedForm, GPipeAndOneForwardOneBackward) {
  EXPECT_TRUE(rc::check([] {
    Case c = any_case(ScheduleKind::GPipe, 1);
    c.m = *rc::gen::inRange(1, 30);
    const int p = c.layout.pp;
    RC_ASSERT(c.bubble() == (p - 1) * (c.f + c.b + c.w));
    RC_ASSERT(c.peak(p - 1) == c.m);
    c.layout.schedule = ScheduleKind::OneFOneB;
    RC_ASSERT(c.bubble() == (p - 1) * (c.f + c.b + c.w));
    for (int i = 0; i < p; ++i) RC_ASSERT(c.peak(i) == std::min(c.m, p - i));
  }));
}

TEST(ClosedForm, Interleaved) {
  EXPECT_TRUE(rc::check([] {
    const int v = *rc::gen::element(2, 4);
    const Case c = any_case(ScheduleKind::Interleaved, v);
    const double p = c.layout.pp;
    RC_ASSERT(c.bubble() == (p - 1) * (c.f + c.b + c.w) / v);
    RC_ASSERT(c.peak(0) == p + (p - 1) / v);
  }));
}

TEST(ClosedForm, ZeroBubbleH1) {
  EXPECT_TRUE(rc::check([] {
    const Case c = any_case(ScheduleKind::ZbH1, 1);
    const int p = c.layout.pp;
    RC_ASSERT(c.bubble() == (p - 1) * (c.f + c.b - c.w));
    for (int i = 0; i < p; ++i) RC_ASSERT(c.peak(i) == p);
  }));
}

TEST(ClosedForm, ZeroBubbleV) {
  EXPECT_TRUE(rc::check([] {
    Case c = any_case(ScheduleKind::ZbV, 2);
    c.b = c.w = c.f;
    // No rank idles between its first action and its last. Rank i starts i chunks late, and ends as much later.
    const std::vector<RankOutcome> outcomes = c.play();
    for (int i = 0; i < c.layout.pp; ++i) {
      RC_ASSERT(outcomes[i].finish.value() - i * c.f / 2 == 3 * c.m * c.f);
      RC_ASSERT(outcomes[i].peak_saved.value() == c.layout.pp);
    }
  }));
}

TEST(ClosedForm, DualPipeV) {
  EXPECT_TRUE(rc::check([] {
    const Case c = any_case(ScheduleKind::DualPipeV, 2);
    const int p = c.layout.pp;
    const double pair = c.f + c.b + c.w;
    RC_ASSERT(c.bubble() == (p - 1) * (pair + c.b - 2 * c.w) / 2);
    RC_ASSERT(c.peak(0) == p + 0.5);
  }));
}

TEST(ClosedForm, TheSearchsFiguresForWhatIsHeldAgreeWithTheReplay) {
  EXPECT_TRUE(rc::check([] {
    const auto kind = static_cast<ScheduleKind>(*rc::gen::resize(100, rc::gen::inRange(0, 6)));
    Case c = any_case(kind, kind == ScheduleKind::Interleaved ? 4 : is_v_shaped(kind) ? 2 : 1);
    if (kind != ScheduleKind::DualPipeV) c.m = *rc::gen::inRange(1, 40);
    const std::vector<int> ranks = schedule::place_chunks(c.layout);
    for (int rank = 0; rank < c.layout.pp; ++rank) {
      double surely = 0;
      for (int chunk = 0; chunk < c.layout.chunks(); ++chunk)
        surely += ranks[chunk] == rank ? schedule::surely_held(c.layout, c.m, chunk) : 0;
      RC_ASSERT(surely / c.layout.vpp <= c.peak(rank));
      RC_ASSERT(c.peak(rank) <= schedule::peak_held(c.layout, c.m, rank));
    }
  }));
}

}  // namespace
}  // namespace caravan::estimate
