#include "runtime/comm/group.h"

#include <numeric>
#include <thread>

#include "base/math.h"
#include "runtime/comm/thread_transport.h"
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

TEST(Group, AllGathersInMemberOrder) {
  on_groups([](const Group& group) {
    std::vector<int> order(group.size());
    std::iota(order.begin(), order.end(), 0);
    EXPECT_EQ(group.all_gather_value(group.index()), order);
    EXPECT_EQ(group.all_gather_text(std::string(group.index(), 'x')).back(), std::string(group.size() - 1, 'x'));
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
