#include <chrono>
#include <cmath>
#include <limits>

#include "runtime/probe/survey_context.h"
#include "runtime/probe/tournament.h"

namespace caravan::probe {
namespace {

constexpr int kLeastTries = 3;
constexpr int kMostTries = 6;

/// Traffic from one node to another, and what is known of it. Every rank keeps the same record.
struct Flow {
  int from = 0;
  int to = 0;
  /// Of the next transfer.
  Bytes size = kMiB / 4;
  Seconds latency;
  int tries = 0;
  Bandwidth best;
  Bandwidth second_best;

  /// Two tries agree. One that looks slow beside `usual` gets all its tries, since it is about to be blamed.
  bool settled(Bandwidth usual) const {
    return tries >= kMostTries || (tries >= kLeastTries && second_best > 0.97 * best && best > 0.95 * usual);
  }
};
using Flows = std::vector<Flow*>;

/// Runs flows that share no node, all at once. Each rank of a node sends to its like on the other.
class Traffic {
 public:
  explicit Traffic(const SurveyContext& context)
      : context_(context),
        process_group_(context.backend.process_group(context.world.members(), train::kPassCommunicator)),
        buffer_(context.filled({context.most_values()})) {}

  /// From the first sender's start until the last has heard that all arrived. A delay anywhere can only lower it.
  std::vector<Bandwidth> transfer(const Flows& flows) const {
    struct Span {
      Seconds start;
      Seconds end;
    };
    context_.world.barrier();
    Span own{host_clock(), {}};
    if (const std::optional<Role> role = role_in(flows)) deliver(*role, values_each(*role->flow));
    own.end = host_clock();
    const std::vector<Span> spans = context_.world.all_gather_value(own);
    std::vector<Bandwidth> rates;
    for (const Flow* flow : flows) {
      Span all = spans[context_.nodes[flow->from].front()];
      for (int place = 1; place < senders(*flow); ++place) {
        const Span& span = spans[context_.nodes[flow->from][place]];
        all = {std::min(all.start, span.start), std::max(all.end, span.end)};
      }
      rates.push_back(Bytes(4.0 * static_cast<double>(values_each(*flow) * senders(*flow))) / (all.end - all.start));
    }
    return rates;
  }

  /// Gives each flow one more try. Transfers grow until they are long enough to count.
  void attempt(Flows flows) const {
    while (!flows.empty()) {
      const std::vector<Bandwidth> rates = transfer(flows);
      Flows too_short;
      for (std::size_t i = 0; i < flows.size(); ++i) {
        Flow& flow = *flows[i];
        if (flow.size < 0.75 * enough(rates[i], flow.tries)) {
          too_short.push_back(&flow);
        } else {
          ++flow.tries;
          flow.second_best = std::max(flow.second_best, std::min(flow.best, rates[i]));
          flow.best = std::max(flow.best, rates[i]);
        }
        flow.size = std::min(enough(std::max(flow.best, rates[i]), flow.tries), 16 * flow.size);
      }
      flows = std::move(too_short);
    }
  }

  /// Half of the quickest round trip.
  void ping(const Flows& flows) const {
    constexpr int kPings = 12;
    Seconds quickest(std::numeric_limits<double>::infinity());
    const std::optional<Role> role = role_in(flows);
    for (int i = 0; role && i < kPings; ++i) {
      const Stopwatch stopwatch;
      deliver(*role, 1);
      quickest = std::min(quickest, stopwatch.elapsed() / 2);
    }
    const std::vector<Seconds> all = context_.world.all_gather_value(quickest);
    for (Flow* flow : flows) flow->latency = all[context_.nodes[flow->from].front()];
  }

 private:
  struct Role {
    const Flow* flow;
    int peer;
    bool sending;
  };

  /// The ranks of one host share it.
  static Seconds host_clock() {
    return Seconds(std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count());
  }

  /// A shaper or a switch lets a burst through at more than its rate, so a transfer is long in bytes as well as in
  /// time. Tries that disagree are followed by longer ones.
  Bytes enough(Bandwidth rate, int tries) const {
    const Bytes in_a_spell(rate.value() * context_.options.spell.value());
    return std::max(in_a_spell, std::min(4 * kMiB, 5 * in_a_spell)) * (tries < kLeastTries ? 1 : 2);
  }

  int senders(const Flow& flow) const {
    return static_cast<int>(std::min(context_.nodes[flow.from].size(), context_.nodes[flow.to].size()));
  }
  Index values_each(const Flow& flow) const { return std::llround(std::ceil(flow.size.value() / 4 / senders(flow))); }

  std::optional<Role> role_in(const Flows& flows) const {
    for (const Flow* flow : flows) {
      for (int place = 0; place < senders(*flow); ++place) {
        const int sender = context_.nodes[flow->from][place];
        const int receiver = context_.nodes[flow->to][place];
        if (sender == context_.world.index()) return Role{flow, receiver, true};
        if (receiver == context_.world.index()) return Role{flow, sender, false};
      }
    }
    return std::nullopt;
  }

  /// The values go one way, and a receipt comes back.
  void deliver(const Role& role, Index values) const {
    const auto move = [&](Index count, bool sending) {
      const std::vector<train::ProcessGroup::P2POp> ops{{role.peer, buffer_.slice(0, 0, count)}};
      sending ? process_group_->exchange(ops, {}) : process_group_->exchange({}, ops);
    };
    for (Index left = values; left > 0; left -= buffer_.numel()) move(std::min(left, buffer_.numel()), role.sending);
    move(1, !role.sending);
    context_.finish();
  }

  const SurveyContext& context_;
  std::shared_ptr<train::ProcessGroup> process_group_;
  at::Tensor buffer_;
};

Bandwidth usual_rate(const std::vector<std::vector<Flow>>& rounds) {
  std::vector<Bandwidth> rates;
  for (const std::vector<Flow>& round : rounds) {
    for (const Flow& flow : round) rates.push_back(flow.best);
  }
  return median(rates);
}

}  // namespace

std::vector<cluster::Survey::Pair> measure_pairs(const SurveyContext& context) {
  const Traffic traffic(context);
  const int nodes = static_cast<int>(context.nodes.size());
  std::vector<std::vector<Flow>> rounds;
  for (int round = 0; round < rounds_for(nodes); ++round) {
    std::vector<Flow> there;
    std::vector<Flow> back;
    for (const auto& [one, other] : meetings(nodes, round)) {
      there.push_back({one, other});
      back.push_back({other, one});
    }
    rounds.insert(rounds.end(), {there, back});
  }
  // A flow's tries lie a whole pass apart, so that one busy moment cannot spoil them all.
  for (int pass = 0; pass < kMostTries; ++pass) {
    const Bandwidth usual = usual_rate(rounds);
    for (std::vector<Flow>& round : rounds) {
      Flows open;
      for (Flow& flow : round) {
        if (!flow.settled(usual)) open.push_back(&flow);
      }
      if (pass == 0) traffic.ping(open);
      traffic.attempt(open);
    }
  }
  std::vector<cluster::Survey::Pair> pairs;
  for (const std::vector<Flow>& round : rounds) {
    for (const Flow& flow : round) pairs.push_back({flow.from, flow.to, flow.best, flow.latency});
  }
  std::ranges::sort(pairs, {}, [](const auto& pair) { return std::pair(pair.from, pair.to); });
  return pairs;
}

double measure_oversubscription(const SurveyContext& context) {
  const Traffic traffic(context);
  // Neighbours in the list of hosts tend to share a switch, so flows between its halves cross the spine.
  const int half = static_cast<int>(context.nodes.size()) / 2;
  std::vector<Flow> crossing;
  for (int node = 0; node < half; ++node) crossing.push_back({node, node + half});
  Flows all;
  for (Flow& flow : crossing) all.push_back(&flow);

  // A few of the flows also run alone, and each is compared with itself, so that one slow link changes nothing.
  const int samples = std::min(half, 3);
  std::vector<Flow> alone;
  for (int i = 0; i < samples; ++i) alone.push_back(crossing[i * half / samples]);
  Bandwidth loaded;
  Bandwidth unloaded;
  for (int tries = 1; tries <= kMostTries; ++tries) {
    for (Flow& flow : alone) {
      if (tries <= kLeastTries) traffic.attempt({&flow});
    }
    for (int i = 0; i < half; ++i) crossing[i].size = alone[((i + 1) * samples - 1) / half].size;
    const std::vector<Bandwidth> rates = traffic.transfer(all);
    Bandwidth together;
    unloaded = {};
    for (const Flow& flow : alone) {
      together += rates[flow.from];
      unloaded += flow.best;
    }
    loaded = std::max(loaded, together);
    if (tries >= kLeastTries && loaded > 0.95 * unloaded) break;
  }
  return std::max(unloaded / loaded, 1.0);
}

}  // namespace caravan::probe
