#include <rapidcheck.h>

#include <deque>

#include "schedule/generators.h"
#include "schedule/schedule.h"
#include "support.h"

namespace caravan::schedule {
namespace {

using testing::HasSubstr;

TEST(OneForwardOneBackward, WarmsUpAlternatesAndDrains) {
  const Schedule schedule = one_forward_one_backward(3, 4);
  std::string tokens;
  for (const Action& action : schedule.actions[1]) tokens += to_string(action) + " ";
  EXPECT_EQ(tokens, "1F0 1F1 1B0 1F2 1B1 1F3 1B2 1B3 ");
}

TEST(Generators, AreCompleteAndFreeOfDeadlock) {
  EXPECT_TRUE(rc::check([] {
    const int ranks = *rc::gen::inRange(1, 20);
    const int micro_batches = *rc::gen::inRange(1, 60);
    RC_ASSERT(!find_fault(gpipe(ranks, micro_batches)));
    RC_ASSERT(!find_fault(zero_bubble_h1(ranks, micro_batches)));
    RC_ASSERT(!find_fault(zero_bubble_v(ranks, micro_batches)));
    RC_ASSERT(!find_fault(dual_pipe_v(ranks, 2 * ranks + micro_batches - 1)));
    RC_ASSERT(!find_fault(one_forward_one_backward(ranks, micro_batches)));
    RC_ASSERT(!find_fault(interleaved(ranks, *rc::gen::inRange(2, 6), micro_batches)));
  }));
}

/// Plays a schedule with messages that block both ends until they meet. A message is named by the action that it is
/// for.
bool ends_with_blocking_messages(const Schedule& schedule) {
  struct Call {
    std::size_t message;
    int peer;
  };
  std::vector<std::deque<Call>> calls(schedule.ranks());
  for (int rank = 0; rank < schedule.ranks(); ++rank) {
    std::vector<char> received(action_count(schedule));
    for (const Turn& turn : turns_of(schedule, rank)) {
      for (const Action& action : turn.receives) {
        received[action_index(schedule, action)] = 1;
        calls[rank].push_back(
            {action_index(schedule, action), schedule.rank_of_chunk[dependency(action, schedule.chunks())->chunk]});
      }
      for (Action action : turn.actions) {
        const auto needed = dependency(action, schedule.chunks());
        if (needed && schedule.rank_of_chunk[needed->chunk] != rank && received[action_index(schedule, action)] == 0)
          return false;
        action.chunk += action.pass == Pass::Forward ? 1 : -1;
        if (action.pass == Pass::Weight || action.chunk < 0 || action.chunk == schedule.chunks()) continue;
        if (const int peer = schedule.rank_of_chunk[action.chunk]; peer != rank)
          calls[rank].push_back({action_index(schedule, action), peer});
      }
    }
  }
  for (bool moved = true; std::exchange(moved, false);) {
    for (std::deque<Call>& own : calls) {
      if (own.empty()) continue;
      std::deque<Call>& other = calls[own.front().peer];
      if (other.empty() || other.front().message != own.front().message) continue;
      own.pop_front();
      other.pop_front();
      moved = true;
    }
  }
  return std::ranges::all_of(calls, &std::deque<Call>::empty);
}

TEST(MessageOrder, NoScheduleDeadlocksEvenIfEveryMessageBlocks) {
  EXPECT_TRUE(rc::check([] {
    const int ranks = *rc::gen::inRange(1, 9);
    const int micro_batches = *rc::gen::inRange(1, 20);
    RC_ASSERT(ends_with_blocking_messages(gpipe(ranks, micro_batches)));
    RC_ASSERT(ends_with_blocking_messages(zero_bubble_h1(ranks, micro_batches)));
    RC_ASSERT(ends_with_blocking_messages(zero_bubble_v(ranks, micro_batches)));
    RC_ASSERT(ends_with_blocking_messages(dual_pipe_v(ranks, 2 * ranks + micro_batches - 1)));
    RC_ASSERT(ends_with_blocking_messages(one_forward_one_backward(ranks, micro_batches)));
    RC_ASSERT(ends_with_blocking_messages(interleaved(ranks, *rc::gen::inRange(2, 5), micro_batches)));
  }));
}

TEST(Action, ParsesBackFromItsToken) {
  EXPECT_EQ(parse_action("12B345"), (Action{12, Pass::Backward, 345}));
  EXPECT_EQ(to_string(parse_action("3W0+").value()), "3W0+");
  for (const char* token : {"", "F", "1F", "F1", "1X2", "-1F2", "1F2x"}) EXPECT_FALSE(parse_action(token)) << token;
}

TEST(Validator, FindsEachKindOfFault) {
  const auto fault_after = [](auto change) {
    Schedule schedule = one_forward_one_backward(2, 2);
    change(schedule.actions);
    return find_fault(schedule).value_or("none");
  };
  EXPECT_THAT(fault_after([](auto& lists) { lists[0].back().pass = Pass::Input; }), HasSubstr("0W1 is missing"));
  EXPECT_THAT(fault_after([](auto& lists) { lists[0].push_back({0, Pass::Weight, 0}); }), HasSubstr("follows a whole"));
  EXPECT_THAT(fault_after([](auto& lists) { lists[1][0].paired = true; }), HasSubstr("deadlock"));
  EXPECT_THAT(fault_after([](auto& lists) { lists[0].pop_back(); }), HasSubstr("0B1 is missing"));
  EXPECT_THAT(fault_after([](auto& lists) { lists[0].push_back(lists[0][0]); }), HasSubstr("0F0 stands twice"));
  EXPECT_THAT(fault_after([](auto& lists) { lists[0].push_back(lists[1][0]); }), HasSubstr("does not belong"));
  EXPECT_THAT(fault_after([](auto& lists) { std::swap(lists[0][0], lists[0][2]); }), HasSubstr("deadlock: 0B0"));
}

}  // namespace
}  // namespace caravan::schedule
