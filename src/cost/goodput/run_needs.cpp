#include "cost/goodput/run_needs.h"

#include "estimate/estimator.h"

namespace caravan::goodput {

Bytes checkpoint_size(const estimate::Problem& problem) {
  const estimate::Estimator estimator(problem);
  const estimate::Cost whole = estimator.sum(estimator.estimate_parts({}, estimate::RecomputeScope::Nothing));
  const framework::StateBytes state = framework::state_bytes(problem.software);
  return (whole.dense.trained + whole.expert.trained) * (state.weight + state.master + state.moments);
}

Seconds checkpoint_time(Bytes size, const cluster::Cluster& cluster, int nodes) {
  // Assumed, for the ranks to meet and for the files to reach the disk.
  constexpr Seconds kFixed{1};
  return kFixed + size / cluster.storage_bandwidth.value_or(kAssumedStoragePerNode * nodes);
}

std::optional<double> rated_watts(const cluster::Accelerator& device) {
  // From stas00/ml-engineering, epoch-research/training-cost-trends, ai-dynamo/aiconfigurator and nvidia-smi's output.
  // A GH200's is for the module, with its CPU. Those of the A100 PCIe 40GB and the RTX 5090 are unconfirmed.
  static constexpr std::pair<std::string_view, double> kRatings[] = {{"A100 PCIe 40GB", 250},
                                                                     {"A100 PCIe 80GB", 300},
                                                                     {"A100 SXM 40GB", 400},
                                                                     {"A100 SXM 80GB", 400},
                                                                     {"A10G", 300},
                                                                     {"B200", 1000},
                                                                     {"B300", 1100},
                                                                     {"Gaudi 2", 600},
                                                                     {"Gaudi 3", 900},
                                                                     {"GB200", 1200},
                                                                     {"GH200 141GB", 900},
                                                                     {"GH200 96GB", 900},
                                                                     {"H100 96GB at 500 W", 500},
                                                                     {"H100 NVL", 400},
                                                                     {"H100 PCIe", 350},
                                                                     {"H100 SXM", 700},
                                                                     {"H20", 500},
                                                                     {"H200 SXM", 700},
                                                                     {"H800 SXM", 700},
                                                                     {"L4", 72},
                                                                     {"L40S", 350},
                                                                     {"MI250X GCD", 250},
                                                                     {"MI300X", 750},
                                                                     {"MI325X", 1000},
                                                                     {"MI355X", 1400},
                                                                     {"RTX 4090", 450},
                                                                     {"RTX 5090", 575},
                                                                     {"T4", 70},
                                                                     {"V100 SXM2 16GB", 300},
                                                                     {"V100 SXM2 32GB", 300}};
  for (const auto& [name, watts] : kRatings) {
    if (name == device.name) return watts;
  }
  return std::nullopt;
}

}  // namespace caravan::goodput
