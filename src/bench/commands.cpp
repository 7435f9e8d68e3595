#include "bench/commands.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "cluster/cluster_file.h"
#include "estimate/all_to_all.h"

namespace caravan::bench {
namespace {

constexpr int kMaxRepeats = 1'000'000;
constexpr int kMaxPredictedRanks = 16384;
constexpr int kDefaultTopK = 8;

void list_machine_and_output(Settings& settings, Request& request) {
  settings.group("Machine");
  list_ranks(settings, request, "2");
  settings
      .add("--cluster", request.cluster, "NAME",
           "Take switches and NICs from this file or preset, and show the planner's predictions")
      .preset("clusters");
  list_timeout(settings, request);
  settings.group("Output");
  request.output.list_json(settings);
}

}  // namespace

std::optional<cluster::Cluster> load_cluster(const Request& request, int ranks) {
  if (!request.cluster) return std::nullopt;
  cluster::Cluster cluster = cluster::load_cluster(*request.cluster);
  if (cluster.gpus > 0 && cluster.gpus < ranks)
    throw InputError("{} describes {}, but the job has {}", *request.cluster, counted(cluster.gpus, "rank"), ranks);
  return cluster;
}

AlgorithmChoice AlgorithmChoice::parse(std::string_view text, std::string_view what) {
  const std::string name = to_lower(text);
  if (name == "auto") return {};
  return {parse_name<alltoall::Algorithm>(name, fmt::format("{}, unless it is auto,", what))};
}

std::string AlgorithmChoice::text() const { return std::string(fixed ? name_of(*fixed) : "auto"); }

void list_settings(Settings& settings, AllToAllRequest& request) {
  std::vector<std::string> algorithms{"auto"};
  for (const std::string_view name : names(alltoall::Algorithm{})) algorithms.emplace_back(name);
  settings.group("Exchange");
  settings.add("--sizes", request.sizes, "LIST", "Bytes for each peer, with commas between")
      .range(Bytes(1), 64 * kGiB)
      .by_default("64 to 128KiB");
  settings.add("--uneven", request.uneven, "", "Random blocks from 0 to twice the size, as MPI_Alltoallv has them");
  settings.add("--algorithm", request.algorithm, "NAME", "{}").choices(algorithms);
  settings.add("--repeats", request.repeats, "N", "Timed batches of each; the median counts").range(1, kMaxRepeats);
  settings.add("--predict", request.predict, "", "Run nothing, and give the planner's times for --ranks of --cluster");
  list_machine_and_output(settings, request);
  settings.edit("--ranks").range(1, kMaxPredictedRanks);
}

void check_sizes(const AllToAllRequest& request, int ranks) {
  for (const Bytes size : request.sizes) {
    if (size.value() != std::floor(size.value()))
      throw InputError("--sizes has {}, but each must be a whole number of bytes", size.value());
    // MPI_Alltoallv counts its displacements in ints.
    if (request.uneven && 2 * size.value() * ranks > INT32_MAX)
      throw InputError("with --uneven, each of --sizes times the {} must stay below 1GiB", counted(ranks, "rank"));
  }
}

AllToAllResult predict_alltoall(const AllToAllRequest& request) {
  if (!request.cluster || !request.ranks) throw InputError("--predict needs --cluster and --ranks");
  if (request.uneven) throw InputError("--predict is for equal blocks only; leave out --uneven");
  const int ranks = *request.ranks;
  check_sizes(request, ranks);
  const cluster::Cluster cluster = load_cluster(request, ranks).value();
  const estimate::AllToAllEstimator estimator(cluster, ranks, {ranks, 1});
  AllToAllResult result{.world = {ranks, alltoall::count_nodes(estimator.topology())}, .measured = false};
  for (const Bytes block : request.sizes) {
    const alltoall::Algorithm algorithm = request.algorithm.fixed.value_or(estimator.cheapest(block));
    result.sizes.push_back({block, bus_bytes(block * ranks, ranks), algorithm, estimator.all_to_all(algorithm, block),
                            estimator.all_to_all(alltoall::Algorithm::Vendor, block)});
  }
  return result;
}

void list_settings(Settings& settings, DispatchRequest& request) {
  constexpr int kMaxExperts = 1 << 20;
  settings.group("Layer");
  settings.add("--experts", request.experts, "N", "Experts over all ranks").range(1, kMaxExperts);
  settings.add("--top-k", request.top_k, "N", "Experts for each token, drawn uniformly")
      .range(1, kMaxExperts)
      .by_default(std::to_string(kDefaultTopK));
  settings.add("--hidden", request.hidden, "N", "fp32 values in a token").range(1, 1 << 20);
  settings.add("--tokens", request.tokens, "N", "Tokens on each rank").range(1, 1 << 24);
  settings.add("--dispatch", request.dispatch, "KIND", "{}").by_default("both, and flat over the vendor's all-to-all");
  settings.add("--repeats", request.repeats, "N", "Rounds; the median counts").range(1, kMaxRepeats);
  list_machine_and_output(settings, request);
}

int choose_top_k(const DispatchRequest& request) {
  const int top_k = request.top_k.value_or(std::min(kDefaultTopK, request.experts));
  if (top_k > request.experts)
    throw InputError("--top-k is {}, but must be from 1 to {}", top_k, with_commas(request.experts));
  return top_k;
}

}  // namespace caravan::bench
