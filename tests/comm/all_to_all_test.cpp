#include "runtime/comm/all_to_all.h"

#include "base/names.h"
#include "runtime/comm/thread_transport.h"
#include "support.h"
#include "topologies.h"

namespace caravan::comm {
namespace {

using alltoall::Algorithm;
using testing::HasSubstr;
using testing::ThrowsMessage;

/// One member's side of an exchange whose every value names its block and its place.
struct Case {
  template <typename Count>
  Case(const Group& group, Count count) {
    const auto fill = [&](std::vector<int>& values, int from, int to) {
      for (int i = 0; i < count(from, to); ++i) values.push_back((from * 32 + to) * 1024 + i);
      return count(from, to);
    };
    for (int peer = 0; peer < group.size(); ++peer) {
      sent.push_back(fill(input, group.index(), peer));
      received.push_back(fill(expected, peer, group.index()));
    }
    output.resize(expected.size());
  }

  Parts parts() { return Parts::of_rows(input.data(), sent, output.data(), received, sizeof(int)); }

  std::vector<std::int64_t> sent;
  std::vector<std::int64_t> received;
  std::vector<int> input;
  std::vector<int> expected;
  std::vector<int> output;
};

/// Uneven blocks; silent senders and receivers; everything to one member.
int count_of(std::uint64_t seed, int from, int to) {
  if (seed % 3 == 1 && (mix(seed, from) % 2 == 0 || mix(seed + 1, to) % 2 == 0)) return 0;
  if (seed % 3 == 2 && to != 0) return 0;
  return static_cast<int>(mix(mix(seed, from), to) % 12);
}

TEST(Relay, DeliversBlocksOfSeveralChunks) {
  for (int members = 1; members <= 24; ++members) {
    run_on_threads(members, Seconds(60), [&](Transport& transport) {
      const Group group = Group::world(transport);
      for (const Algorithm algorithm : {Algorithm::TwoLevel, Algorithm::ThreeLevel, Algorithm::NodePairs}) {
        Relay relay(group, {algorithm, random_topology(members, members)}, 9);
        Case exchange(group,
                      [&](int from, int to) { return count_of(members + static_cast<int>(algorithm), from, to); });
        EXPECT_TRUE(relay.exchange(exchange.parts()));
        EXPECT_EQ(exchange.output, exchange.expected) << name_of(algorithm) << " among " << members;
      }
    });
  }
}

TEST(AllToAll, MembersChooseAlikeWhileSizesChange) {
  run_on_threads(7, Seconds(60), [&](Transport& transport) {
    const Group group = Group::world(transport);
    AllToAll all_to_all(group, random_topology(7, 5), {});
    for (int call = 0; call < 90; ++call) {
      Case exchange(group, [&](int from, int to) { return count_of(call / 2, from, to); });
      const Algorithm used = all_to_all.exchange(exchange.parts());
      EXPECT_EQ(exchange.output, exchange.expected);
      EXPECT_THAT(group.all_gather_value(used), testing::Each(used));
    }
  });
}

TEST(Relay, AWrongCountFailsItsReceiverAndHoldsNobodyUp) {
  run_on_threads(6, Seconds(60), [&](Transport& transport) {
    const Group group = Group::world(transport);
    Relay relay(group, {Algorithm::TwoLevel, even_topology(3, 2)});
    Case exchange(group, [&](int from, int to) { return from == 1 && to == 4 && group.index() == 1 ? 5 : 3; });
    if (group.index() != 4) {
      EXPECT_TRUE(relay.exchange(exchange.parts()));
      return;
    }
    EXPECT_THAT([&] { relay.exchange(exchange.parts()); },
                ThrowsMessage<RunError>(HasSubstr("expected 12 bytes from rank 1, but 20 were sent")));
  });
}

}  // namespace
}  // namespace caravan::comm
