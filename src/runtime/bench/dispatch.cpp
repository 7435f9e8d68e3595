#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>

#include <numeric>

#include "base/math.h"
#include "estimate/all_to_all.h"
#include "runtime/bench/commands.h"
#include "runtime/bench/measure.h"
#include "runtime/comm/all_to_all.h"
#include "runtime/kernels/transfer.h"
#include "runtime/run/launch.h"
#include "runtime/train/dispatcher.h"

namespace caravan::bench {
namespace {

/// A request with what it leaves open settled.
struct Workload : DispatchRequest {
  int experts_per_token = 0;
  std::optional<cluster::Cluster> machine;

  Bytes token() const { return Bytes(4.0 * hidden); }
  /// One rank's tokens, once for each of their experts.
  Bytes routed() const { return token() * tokens * experts_per_token; }
};

/// Different experts for each token, all equally likely.
std::vector<int> draw_choices(const Workload& work, std::uint64_t seed) {
  std::vector<int> experts(work.experts);
  std::iota(experts.begin(), experts.end(), 0);
  std::vector<int> choices;
  for (std::int64_t i = 0; i < std::int64_t{work.tokens} * work.experts_per_token; ++i) {
    const std::int64_t place = i % work.experts_per_token;
    std::swap(experts[place], experts[place + mix(seed, i) % (work.experts - place)]);
    choices.push_back(experts[place]);
  }
  return choices;
}

/// Experts that return their input. A token's weights add up to 1, so the combine must give the token back.
void apply_identity(nn::Flow& flow) { flow.rows.mul_(flow.weights.mul(flow.routes.slots_RW.ge(0)).sum(1, true)); }

/// The copies of one token that `member` is expected to send to other nodes.
double expected_crossings(const Workload& work, const alltoall::HopPlan& plan, int member, bool deduplicate) {
  double copies = 0;
  for (int node = 0; node < plan.nodes(); ++node) {
    if (node == plan.node_of(member)) continue;
    const double share = static_cast<double>(plan.members_of(node).size()) / plan.members();
    copies += deduplicate ? alltoall::chance_of_any(share * work.experts, work.experts, work.experts_per_token)
                          : share * work.experts_per_token;
  }
  return copies;
}

DispatchRow measure(const comm::Group& world, const alltoall::Topology& topology, const Workload& work,
                    const std::string& name, train::Dispatcher::Options options) {
  train::Dispatcher dispatcher(std::make_shared<train::ProcessGroup>(world), topology, options);
  const at::Tensor tokens =
      at::arange(std::int64_t{work.tokens} * work.hidden).add_(world.index()).remainder_(1021).to(at::kFloat);
  std::vector<Seconds> times;
  double crossings = 0;
  for (int round = 0; round < work.repeats; ++round) {
    const at::Tensor choices =
        kernels::upload(draw_choices(work, mix(world.index(), round)), at::kCPU).view({-1, work.experts_per_token});
    nn::Flow flow{.rows = tokens.view({work.tokens, work.hidden}),
                  .weights = at::full(choices.sizes(), 1.0 / work.experts_per_token, at::kFloat),
                  .routes = {choices, work.experts}};
    times.push_back(time_together(world, [&] {
      dispatcher.dispatch(flow);
      for (const nn::DispatchHop& hop : *flow.dispatched) {
        for (int peer = 0; peer < world.size(); ++peer) {
          if (topology[peer].node != topology[world.index()].node) crossings += static_cast<double>(hop.sent[peer]);
        }
      }
      apply_identity(flow);
      dispatcher.combine(flow);
    }));
    if (!flow.rows.view(-1).allclose(tokens, 1e-3))
      throw RunError("the tokens came back changed in round {}", round + 1);
  }

  const alltoall::HopPlan plan(alltoall::Algorithm::Direct, topology);
  const std::vector<double> crossed = world.all_gather_value(crossings / work.repeats);
  DispatchRow run{name, bus_bytes(2 * work.routed(), world.size()), median(times)};
  for (int member = 0; member < world.size(); ++member) {
    run.inter_node += 2 * crossed[member] * work.token();
    run.expected_inter_node +=
        2.0 * work.tokens * expected_crossings(work, plan, member, options.deduplicate) * work.token();
  }
  if (work.machine) {
    const estimate::AllToAllEstimator estimator(*work.machine, world.size(), {world.size(), 1});
    run.predicted_time =
        2 * estimator.dispatch({work.tokens * work.token(), work.experts, work.experts_per_token}, options.deduplicate);
  }
  return run;
}

DispatchResult measure_kinds(comm::Transport& transport, const Workload& work) {
  const comm::Group world = comm::Group::world(transport);
  const alltoall::Topology topology = comm::discover_topology(world, work.machine ? &*work.machine : nullptr);
  require_memory(world, 4 * work.routed() + Bytes(100) * work.tokens * work.experts_per_token);  // and their indices
  DispatchResult result{{world.size(), alltoall::count_nodes(topology)}};
  const auto run = [&](const std::string& name, train::Dispatcher::Options options) {
    result.runs.push_back(measure(world, topology, work, name, options));
  };
  if (!work.dispatch && transport.vendor(world.members())) run("vendor", {.algorithm = alltoall::Algorithm::Vendor});
  if (work.dispatch != DispatchKind::Dedup) run("flat", {});
  if (work.dispatch != DispatchKind::Flat) run("dedup", {.deduplicate = true});
  return result;
}

}  // namespace

ExitCode run_dispatch(const DispatchRequest& request) {
  return run::launch(request, 2, [&](int ranks) -> run::RankBody {
    if (request.experts % ranks != 0)
      throw InputError("--experts is {}, but must be a multiple of the {} ranks", request.experts, ranks);
    const Workload work{request, choose_top_k(request), load_cluster(request, ranks)};
    return [work](comm::Transport& transport, int /*threads*/) {
      const DispatchResult result = measure_kinds(transport, work);
      if (transport.rank() == Rank(0)) present(result, work.output);
      return ExitCode::Done;
    };
  });
}

}  // namespace caravan::bench
