#include "estimate/dispatchers.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "cluster/collectives.h"
#include "estimate/settled.h"
#include "layout/grid.h"

namespace caravan::estimate {
namespace {

using framework::Dispatch;
using layout::Layout;

Refusal refusal(std::string_view what) { return {what, "--dispatch alltoall"}; }

/// The link by which a group leaves NVLink; null if it does not.
const cluster::Link* network_of(const Problem& problem, const Layout& layout) {
  const cluster::Link* const link =
      cluster::Fabric(problem.cluster, problem.job.gpus).outermost(layout::Grid(layout, problem.job).expert_slices());
  return link == &problem.cluster.links.front() ? nullptr : link;
}

std::optional<Refusal> deepep_refusal(const Problem& problem, const Layout& layout, bool crosses_nodes) {
  // Its kernels are compiled for these groups, and for nodes of eight.
  constexpr std::array kGroups{2, 4, 8, 16, 32, 64, 128, 144, 160};
  constexpr int kNode = 8;
  constexpr int kMostRoutes = 32;
  const cluster::Cluster& cluster = problem.cluster;
  const int ranks = layout.ep * layout.etp;
  if (cluster.has_nvlink_racks()) return Refusal{"DeepEP in racks of NVLink", "--dispatch hybridep"};
  if (std::ranges::count(kGroups, ranks) == 0) return refusal("DeepEP over this number of ranks (--ep x --etp)");
  if (crosses_nodes ? cluster.nvlink_span() != kNode : ranks > kNode)
    return refusal("DeepEP across nodes of other than 8 GPUs");
  if (crosses_nodes && cluster.accelerator.compute_capability < 9) return refusal("DeepEP across nodes before Hopper");
  if (problem.model.hidden % (crosses_nodes ? 256 : 16) != 0)
    return refusal("DeepEP with a hidden size that is no multiple of 16, or across nodes of 256");
  if (problem.model.find<model::Moe>()->top_k * layout.etp > kMostRoutes)
    return refusal("DeepEP with more than 32 routes for a token (its experts x --etp)");
  if (problem.software.routing == framework::Routing::Capacity) return refusal("DeepEP with --routing capacity");
  return std::nullopt;
}

std::optional<Refusal> hybridep_refusal(const Problem& problem, const Layout& layout) {
  if (problem.model.hidden % 16 != 0) return refusal("HybridEP with a hidden size that is no multiple of 16");
  if (problem.model.experts() / layout.ep * expert_ranks_on_nvlink(problem, layout) % 4 != 0)
    return refusal("HybridEP unless the experts within reach of NVLink are a multiple of 4");
  return std::nullopt;
}

}  // namespace

std::optional<Refusal> dispatcher_refusal(const Problem& problem, const Layout& layout, Dispatch dispatch) {
  if (dispatch != Dispatch::DeepEp && dispatch != Dispatch::HybridEp) return std::nullopt;
  if (problem.cluster.nvlink_span() == 0 || problem.cluster.accelerator.compute_capability < 8)
    return refusal("DeepEP or HybridEP without NVLink, or before Ampere");
  if (cluster::outside_gemms(problem.software.precision) != cluster::Precision::Bf16)
    return refusal("DeepEP or HybridEP in fp16 or fp32");
  const cluster::Link* const network = network_of(problem, layout);
  if (network != nullptr && !network->gpu_initiated)
    return refusal("DeepEP or HybridEP over a network on which GPUs cannot start RDMA");
  return dispatch == Dispatch::DeepEp ? deepep_refusal(problem, layout, network != nullptr)
                                      : hybridep_refusal(problem, layout);
}

int expert_ranks_on_nvlink(const Problem& problem, const Layout& layout) {
  const int ranks = layout.ep * layout.etp;
  return network_of(problem, layout) == nullptr ? ranks : std::gcd(ranks, problem.cluster.nvlink_span());
}

Bytes dispatcher_buffers(const Problem& problem, const Layout& layout) {
  const Dispatch dispatch = layout.ep == 1 ? Dispatch::AllToAll : dispatch_of(problem, layout);
  if (dispatch != Dispatch::DeepEp && dispatch != Dispatch::HybridEp) return {};
  const Bytes token(2.0 * static_cast<double>(problem.model.hidden));
  const int local = std::max(1, expert_ranks_on_nvlink(problem, layout));
  const int ranks = layout.ep * layout.etp;
  // HybridEP has room for every token of the group to come to one rank.
  if (dispatch == Dispatch::HybridEp)
    return token * ranks * (static_cast<double>(layout.micro_batch) * problem.job.seq / layout.cp / layout.tp);
  // Each of DeepEP's channels has a queue for every peer on NVLink, and one each way for every node.
  constexpr double kChannels = 10;
  constexpr double kLocalQueue = 288;
  constexpr double kNetworkQueue = 128;
  const int nodes = ranks / local;
  return token * kChannels * (local * kLocalQueue + (nodes > 1 ? 2 * nodes * kNetworkQueue : 0));
}

}  // namespace caravan::estimate
