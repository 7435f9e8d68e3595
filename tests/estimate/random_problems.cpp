#include <cmath>
#include <map>

#include "base/math.h"
#include "base/names.h"
#include "base/presets.h"
#include "cluster/cluster_file.h"
#include "estimate/estimator.h"
#include "estimate/laws.h"
#include "framework/rules.h"

namespace caravan::laws {
namespace {

using cluster::LinkKind;
using layout::Layout;

bool one_in(int count) { return draw(count) == count - 1; }

template <typename Enum>
Enum any_value() {
  return one_of(all_values<Enum>());
}

model::Block any_mixer() {
  const std::int64_t heads = pick(4, 12, 32);
  const model::Indexer indexer = one_in(4) ? model::Indexer{4, 64, 256} : model::Indexer{};
  switch (draw(8)) {
    case 4:
    case 5: return model::LatentAttention{heads, pick(0, 384), 256, 128, 64, 128, false, false, indexer};
    case 6: return model::DeltaNet{heads / 2, heads, 128, 128, 4};
    case 7: return model::Mamba{heads, 64, 4, 128, 4, 128};
    default: return model::Attention{heads, heads / pick(1, 2, 4), pick(64, 128), pick(0, 0, 512), one_in(3)};
  }
}

model::Model any_model() {
  model::Model model{.name = "random", .family = "custom", .hidden = pick(256, 1536, 6144)};
  model.vocabulary = pick(1024, 32'000, 151'936);
  model.tied_embeddings = one_in(3);
  const model::Block usual = any_mixer();
  const model::Block other = one_in(2) ? any_mixer() : usual;
  const model::Mlp mlp{model.hidden * pick(1, 4), one_in(4), !one_in(4)};
  model::Moe moe{.experts = pick(4, 12, 64), .top_k = pick(1, 2, 4), .width = pick(128, 1024)};
  moe.shared_width = pick(0, 512);
  if (one_in(3)) moe.groups = {2, 1};
  const int layers = pick(1, 2, 3, 5, 8, 13, 24);
  const int first_sparse = pick(layers, 0, 0, layers / 3);
  const int period = pick(1, 1, 2);
  for (int i = 0; i < layers; ++i) {
    const bool sparse = i >= first_sparse && i % period == 0;
    model.layers.push_back({i % 3 == 2 ? other : usual, sparse ? model::Block(moe) : model::Block(mlp)});
  }
  if (one_in(5)) model.mtp_layers = {model.layers.back()};
  return model;
}

cluster::Link any_link(LinkKind kind, int span) {
  cluster::Link link{.name = std::to_string(span), .kind = kind, .span = span};
  link.bandwidth = Bandwidth(kind == LinkKind::Network ? between(1e8, 1e11) : between(5e9, 1e12));
  link.latency = Seconds(between(1e-6, 1e-3));
  link.gap = link.latency * pick(0.1, 0.9);
  link.busy = pick(0.0, 0.0, 0.5);
  link.point_to_point = pick(1.0, 0.6);
  return link;
}

cluster::Cluster any_cluster() {
  static const std::vector<cluster::Cluster> kPresets{
      cluster::load_cluster("dgx-h100"), cluster::load_cluster("frontier"), cluster::load_cluster("pcie-l40s")};
  cluster::Cluster cluster = one_of(kPresets);
  if (one_in(4)) return cluster;
  const int node = cluster.gpus_per_node = pick(1, 2, 4, 8);
  cluster.nics_per_node = pick(1, node);
  cluster.links.clear();
  if (node > 1) cluster.links.push_back(any_link(pick(LinkKind::Direct, LinkKind::Mesh), node));
  if (one_in(4)) cluster.links.push_back(any_link(LinkKind::Direct, 2 * node));
  if (one_in(3)) cluster.links.push_back(any_link(LinkKind::Network, 4 * node));
  cluster.links.push_back(any_link(LinkKind::Network, cluster::kMaxGpus));
  cluster.accelerator.host_link = Bandwidth(between(1e9, 5e11));
  cluster.host_memory_bandwidth = Bandwidth(between(1e10, 1e13));
  if (one_in(8)) cluster.accelerator.kind = cluster::DeviceKind::Cpu;
  if (one_in(8)) cluster.storage_bandwidth = Bandwidth(between(1e5, 1e9));
  return cluster;
}

const framework::Framework& any_framework() {
  static std::map<std::string, framework::Framework> loaded;
  // These three have the most choices.
  const std::string name =
      one_in(3) ? std::string(one_of(preset_names("frameworks"))) : pick("generic", "megatron", "caravan");
  if (!loaded.contains(name)) loaded.emplace(name, framework::preset_framework(name));
  return loaded.at(name);
}

framework::Software any_software(const cluster::Accelerator& device) {
  framework::Software software{any_framework()};
  const framework::Rules& rules = software.framework.rules;
  if (const auto precision = one_of(rules.precisions); device.peak.contains(precision)) software.precision = precision;
  if (one_in(5)) software.attention = framework::AttentionKernel::Eager;
  software.overlap = !one_in(4);
  if (one_in(4)) software.method = one_of(rules.methods);
  software.routing = any_value<framework::Routing>();
  if (one_in(3)) software.dispatch = any_value<framework::Dispatch>();
  if (rules.fixed_settings || !one_in(3)) return software;
  software.selective = any_value<framework::Selective>();
  software.optimizer = any_value<framework::Optimizer>();
  software.state_precision = any_value<framework::StatePrecision>();
  software.loss_chunks = pick(1, 8);
  software.cp_comm = any_value<framework::ContextComm>();
  for (const auto toggle :
       {&framework::Software::cuda_graphs, &framework::Software::compile, &framework::Software::fused_loss,
        &framework::Software::grouped_gemm, &framework::Software::permute_fusion}) {
    if (one_in(3)) software.*toggle = one_in(2);
  }
  return software;
}

std::vector<int> any_split(int layers, int chunks) {
  std::vector<int> counts(chunks);
  for (int layer = 0; layer < layers; ++layer) ++counts[layer < chunks ? layer : draw(chunks)];
  return counts;
}

}  // namespace

double between(double low, double high) {
  constexpr int kSteps = 1000;
  return low * std::pow(high / low, static_cast<double>(draw(kSteps + 1)) / kSteps);
}

estimate::Problem any_problem() {
  estimate::Problem problem{any_model(), any_cluster()};
  const int gpus = pick(1, 2, 4, 6, 8, 16, 32);
  problem.job = {gpus, pick(1, 384, 2048, 8192), gpus * pick(1, 2, 6, 71)};
  problem.software = any_software(problem.cluster.accelerator);
  return problem;
}

Layout any_layout(const estimate::Problem& problem) {
  const framework::Rules& rules = problem.software.framework.rules;
  const framework::Rulebook rulebook(problem.job, problem.model, problem.software.framework);
  Layout layout{.zero = one_of(rules.zero_stages)};
  // Each change stays if it is legal.
  const auto change = [&](const std::function<void(Layout&)>& edit) {
    Layout changed = layout;
    edit(changed);
    changed.sequence_parallel = changed.sequence_parallel && changed.tp > 1;
    if (!rulebook.broken_by(changed)) layout = changed;
  };
  for (int round = 0; round < 2; ++round) {
    for (const auto degree : {&Layout::ep, &Layout::pp, &Layout::tp, &Layout::cp, &Layout::etp}) {
      change([&](Layout& l) {
        l.*degree = one_of(divisors(problem.job.gpus));
        l.sequence_parallel = !one_in(4);
      });
    }
  }
  change([&](Layout& l) { l.micro_batch = pick(1, 1, 2, 3); });
  change([&](Layout& l) { l.recompute = one_of(rules.recompute); });
  change([&](Layout& l) { l.offload = one_of(rules.offload); });
  change([&](Layout& l) { l.order = any_value<layout::Order>(); });
  change([&](Layout& l) {
    l.schedule = one_of(rules.schedules);
    l.vpp = l.schedule == layout::ScheduleKind::Interleaved ? pick(2, 3) : is_v_shaped(l.schedule) ? 2 : 1;
  });
  if (one_in(3)) change([&](Layout& l) { l.layers_per_chunk = any_split(problem.model.layer_count(), l.chunks()); });
  if (one_in(3)) change([&](Layout& l) { l.recomputed_per_chunk.assign(l.chunks(), 1); });
  return layout;
}

cluster::Cluster with_a_faster_link(cluster::Cluster cluster) {
  cluster::Link& link = cluster.links[draw(static_cast<int>(cluster.links.size()))];
  const double factor = pick(1.05, 2.0, 10.0);
  switch (draw(6)) {
    case 2: link.latency = link.latency / factor; break;
    case 3: link.gap = link.gap / factor; break;
    case 4: cluster.accelerator.host_link = cluster.accelerator.host_link * factor; break;
    default: link.bandwidth = link.bandwidth * factor;
  }
  return cluster;
}

cluster::Cluster with_more_memory(cluster::Cluster cluster) {
  Bytes& memory = one_in(5) ? cluster.host_memory : cluster.accelerator.memory;
  memory = memory * pick(1.01, 1.1, 1.5, 4.0);
  return cluster;
}

bool gives_up_dedup(const estimate::Problem& problem, const cluster::Cluster& better, const Layout& layout) {
  return problem.software.framework.design.fused_experts && estimate::deduplicates(problem, layout) &&
         !estimate::deduplicates({problem.model, better, problem.job, problem.software}, layout);
}

void tighten_memory(estimate::Problem& problem, const Layout& layout) {
  problem.cluster.accelerator.runtime_overhead = {};
  const Bytes needed = estimate::Estimator(problem).estimate(layout).peak(&estimate::StageMemory::total);
  problem.cluster.accelerator.memory = needed * between(0.4, 1.2);
  if (one_in(4)) problem.cluster.host_memory = needed * problem.cluster.gpus_per_node * between(0.1, 1);
}

}  // namespace caravan::laws
