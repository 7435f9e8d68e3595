// A plan file, or TOML as a cluster file and as a framework's profile.

#include <cmath>
#include <stdexcept>

#include "base/files.h"
#include "cluster/cluster_file.h"
#include "cluster/collectives.h"
#include "cluster/provenance.h"
#include "estimate/estimator.h"
#include "fuzz/support.h"
#include "plan/plan_file.h"

namespace caravan::fuzz {
namespace {

bool is_a_time(Seconds time) { return std::isfinite(time.value()) && time >= Seconds(0); }

void read_cluster(const std::string& text) {
  const cluster::Cluster cluster = cluster::parse_cluster(text, "cluster.toml");
  const int gpus = cluster.gpus > 0 ? cluster.gpus : 64;
  const cluster::Fabric fabric(cluster, gpus);
  require(is_a_time(fabric.all_reduce({gpus}, kMiB) + fabric.all_to_all({gpus}, kMiB)), "a collective takes a time");
  const cluster::Accelerator& device = cluster.accelerator;
  require(is_a_time(device.gemm_time({64, 64, 64}, device.peak.begin()->first)), "a product takes a time");

  const std::string saved = to_toml(cluster, cluster::Digits::Exact);
  try {
    require(cluster::parse_cluster(saved, "saved").links.size() == cluster.links.size(), "a plan file keeps the links");
  } catch (const InputError& refusal) {
    throw std::logic_error(refusal.what());
  }
}

void read_plan(std::string_view input) {
  const plan::PlanFile file = plan::read_plan_file(as_file(input, "plan.json"));
  if (file.layout.pp * file.layout.vpp > 64) return;  // sound, but slow under the sanitizers
  require(is_a_time(estimate::Estimator(file.problem).estimate(file.layout).step_time), "a step takes a time");
}

}  // namespace

void consume(std::string_view input) {
  const std::string text = decode_text(input);
  if (trim(text).starts_with('{')) return read_plan(input);
  cluster::read_provenance(text);
  may_refuse([&] { framework::parse_framework(text, "framework.toml"); });
  read_cluster(text);
}

}  // namespace caravan::fuzz
