#include "comm/group.h"

#include <numeric>
#include <thread>

#include "base/math.h"
#include "comm/thread_transport.h"
#include "support.h"

namespace caravan::comm {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

void on_groups(const std::function<void(const Group&)>& body) {
  for (const int ranks : {1, 2, 3, 5, 8}) {
    run_on_threads(ranks, Seconds(60), [&](Transport& transport) { body(Group::world(transport)); });
  }
}

TEST(Group, ReducesAndGathersBuffersOfAnyLength) {
  on_groups([](const Group& group) {
    for (const std::size_t length : {0, 1, 17, 1000, 1'100'000}) {
      std::vector<float> data(length);
      std::vector<float> sums(length);
      for (std::size_t i = 0; i < length; ++i) {
        data[i] = static_cast<float>(i % 1000 + group.index());
        const std::size_t sum = i % 1000 * group.size() + group.size() * (group.size() - 1) / 2;
        sums[i] = static_cast<float>(sum);
      }
      group.reduce_scatter(data);
      group.all_gather(data);
      EXPECT_TRUE(data == sums) << length << " values on " << group.size();
    }
  });
}

TEST(Group, AllToAllDeliversUnevenAndEmptyParts) {
  on_groups([](const Group& group) {
    for (std::uint64_t seed = 0; seed < 20; ++seed) {
      const auto count = [&](int from, int to) { return static_cast<std::int64_t>(mix(mix(seed, from), to) % 3); };
      std::vector<std::int64_t> sent;
      std::vector<std::int64_t> received;
      std::vector<int> input;
      std::vector<int> expected;
      for (int peer = 0; peer < group.size(); ++peer) {
        sent.push_back(count(group.index(), peer));
        received.push_back(count(peer, group.index()));
        input.insert(input.end(), sent.back(), 100 * group.index() + peer);
        expected.insert(expected.end(), received.back(), 100 * peer + group.index());
      }
      std::vector<int> output(expected.size());
      group.all_to_all(input.data(), sent, output.data(), received, sizeof(int));
      EXPECT_EQ(output, expected);
    }
  });
}

TEST(Group, CollectsInMemberOrder) {
  on_groups([](const Group& group) {
    std::vector<int> order(group.size());
    std::iota(order.begin(), order.end(), 0);
    EXPECT_EQ(group.collect(group.index()), order);
    EXPECT_EQ(group.collect_text(std::string(group.index(), 'x')).back(), std::string(group.size() - 1, 'x'));
  });
}

TEST(Transport, ASilentPeerIsNamedAtTheDeadline) {
  const auto body = [](Transport& transport) {
    if (transport.rank() == Rank(0)) Group::world(transport).barrier();
  };
  EXPECT_THAT([&] { run_on_threads(2, Seconds(0.05), body); },
              ThrowsMessage<RunError>(HasSubstr("from rank 1, or a rank that it waits for")));
}

TEST(Transport, AFailedRankEndsTheOthersWaits) {
  const auto body = [](Transport& transport) {
    if (transport.rank() == Rank(2)) throw RunError("the cause");
    Group::world(transport).barrier();
  };
  EXPECT_THAT([&] { run_on_threads(3, Seconds(1e4), body); }, ThrowsMessage<RunError>(HasSubstr("the cause")));
}

TEST(Transport, AMessageOfTheWrongSizeIsAnError) {
  const auto body = [](Transport& transport) {
    std::vector<float> data(transport.rank() == Rank(0) ? 32 : 64);
    Group::world(transport).all_gather(data);
  };
  EXPECT_THAT([&] { run_on_threads(2, Seconds(60), body); }, ThrowsMessage<RunError>(HasSubstr("expected")));
}

}  // namespace
}  // namespace caravan::comm
