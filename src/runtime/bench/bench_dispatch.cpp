#include <ATen/ops/arange.h>
#include <ATen/ops/full.h>

#include <numeric>

#include "base/math.h"
#include "bench/bench_report.h"
#include "cli/typed_command.h"
#include "estimate/hop_pricer.h"
#include "runtime/bench/bench.h"
#include "runtime/comm/seating.h"
#include "runtime/kernels/transfer.h"
#include "runtime/run/commands.h"
#include "runtime/run/launch.h"
#include "runtime/train/dispatcher.h"

namespace caravan::bench {
namespace {

enum class Kind { Flat, Dedup };
constexpr auto names(Kind /*tag*/) { return std::to_array<std::string_view>({"flat", "dedup"}); }

struct Settings {
  int experts = 0;
  int top_k = 0;
  int hidden = 0;
  int tokens = 0;
  std::optional<Kind> kind;
  int repeats = 0;
  std::optional<cluster::Cluster> cluster;
  bool json = false;

  Bytes row() const { return Bytes(4.0 * hidden); }
};

/// `top_k` different experts for each token, all equally likely.
std::vector<int> draw_choices(const Settings& settings, std::uint64_t seed) {
  std::vector<int> experts(settings.experts);
  std::iota(experts.begin(), experts.end(), 0);
  std::vector<int> choices;
  for (std::int64_t i = 0; i < std::int64_t{settings.tokens} * settings.top_k; ++i) {
    const std::int64_t place = i % settings.top_k;
    std::swap(experts[place], experts[place + mix(seed, i) % (settings.experts - place)]);
    choices.push_back(experts[place]);
  }
  return choices;
}

/// Experts that return their input. A token's weights add up to 1, so the combine must give the token back.
void apply_identity(nn::Flow& flow) { flow.rows.mul_(flow.weights.mul(flow.routes.slots_RW.ge(0)).sum(1, true)); }

/// The rows that one token of `member` is expected to send to other nodes.
double expected_crossings(const Settings& settings, const alltoall::HopPlan& plan, int member, bool deduplicate) {
  double rows = 0;
  for (int node = 0; node < plan.nodes(); ++node) {
    if (node == plan.node_of(member)) continue;
    const double share = static_cast<double>(plan.members_of(node).size()) / plan.members();
    rows += deduplicate ? alltoall::chance_of_any(share * settings.experts, settings.experts, settings.top_k)
                        : share * settings.top_k;
  }
  return rows;
}

DispatchRun measure(const comm::Group& world, const alltoall::Seats& seats, const Settings& settings,
                    const std::string& name, train::Dispatcher::Options options) {
  train::Dispatcher dispatcher(std::make_shared<train::Channel>(world), seats, options);
  const at::Tensor tokens =
      at::arange(std::int64_t{settings.tokens} * settings.hidden).add_(world.index()).remainder_(1021).to(at::kFloat);
  std::vector<Seconds> times;
  double crossings = 0;
  for (int round = 0; round < settings.repeats; ++round) {
    const at::Tensor choices =
        kernels::upload(draw_choices(settings, mix(world.index(), round)), at::kCPU).view({-1, settings.top_k});
    nn::Flow flow{.rows = tokens.view({settings.tokens, settings.hidden}),
                  .weights = at::full(choices.sizes(), 1.0 / settings.top_k, at::kFloat),
                  .routes = {choices, settings.experts}};
    times.push_back(time_together(world, [&] {
      dispatcher.dispatch(flow);
      for (const nn::DispatchHop& hop : *flow.dispatched) {
        for (int peer = 0; peer < world.size(); ++peer) {
          if (seats[peer].node != seats[world.index()].node) crossings += static_cast<double>(hop.sent[peer]);
        }
      }
      apply_identity(flow);
      dispatcher.combine(flow);
    }));
    if (!flow.rows.view(-1).allclose(tokens, 1e-3))
      throw RunError("the tokens came back changed in round {}", round + 1);
  }

  const alltoall::HopPlan plan(alltoall::Algorithm::Direct, seats);
  const std::vector<double> crossed = world.collect(crossings / settings.repeats);
  DispatchRun run{name, median(times)};
  for (int member = 0; member < world.size(); ++member) {
    run.between_nodes += 2 * crossed[member] * settings.row();
    run.expected_between_nodes +=
        2.0 * settings.tokens * expected_crossings(settings, plan, member, options.deduplicate) * settings.row();
  }
  if (settings.cluster) {
    const estimate::HopPricer pricer(*settings.cluster, world.size(), {world.size(), 1});
    run.predicted_time =
        2 * pricer.dispatch({settings.tokens * settings.row(), settings.experts, settings.top_k}, options.deduplicate);
  }
  return run;
}

ExitCode bench(comm::Transport& transport, const Settings& settings) {
  const comm::Group world = comm::Group::world(transport);
  DispatchBench bench{comm::find_seats(world, settings.cluster ? &*settings.cluster : nullptr),
                      settings.row() * settings.tokens * settings.top_k};
  require_memory(world, 4 * bench.routed + Bytes(100) * settings.tokens * settings.top_k);  // rows, and their indices
  const auto run = [&](const std::string& name, train::Dispatcher::Options options) {
    bench.runs.push_back(measure(world, bench.seats, settings, name, options));
  };
  if (!settings.kind && transport.vendor(world.members())) run("vendor", {.algorithm = alltoall::Algorithm::Vendor});
  if (settings.kind != Kind::Dedup) run("flat", {});
  if (settings.kind != Kind::Flat) run("dedup", {.deduplicate = true});
  if (world.index() == 0) print(settings.json ? dispatch_json(bench).indented() + '\n' : dispatch_text(bench));
  return ExitCode::Done;
}

}  // namespace

ExitCode run_bench_dispatch(const cli::Arguments& arguments) {
  return run::launch(cli::read_request<run::RanksRequest>(arguments), 2, [&](int ranks) -> run::RankBody {
    const int experts = arguments.count("--experts", 1, 1 << 20).value_or(256);
    if (experts % ranks != 0)
      throw InputError("--experts is {}, but must be a multiple of the {} ranks", experts, ranks);
    const Settings settings{experts,
                            arguments.count("--top-k", 1, experts).value_or(std::min(8, experts)),
                            arguments.count("--hidden", 1, 1 << 20).value_or(1024),
                            arguments.count("--tokens", 1, 1 << 24).value_or(512),
                            arguments.choice<Kind>("--dispatch"),
                            arguments.count("--repeats", 1, 1'000'000).value_or(5),
                            read_bench_cluster(arguments, ranks),
                            arguments.has("--json")};
    return [settings](comm::Transport& transport, int /*threads*/) { return bench(transport, settings); };
  });
}

}  // namespace caravan::bench
