#include "framework/software.h"

#include <algorithm>

#include "base/names.h"

namespace caravan::framework {

using cluster::Precision;

Precision choose_precision(const Framework& framework, const cluster::Accelerator& accelerator,
                           std::optional<Precision> wanted) {
  const Rules& rules = framework.rules;
  const bool cpus_own = accelerator.kind == cluster::DeviceKind::Cpu && !rules.cpu_precisions.empty();
  const std::vector<Precision>& offered = cpus_own ? rules.cpu_precisions : rules.precisions;
  if (wanted && std::ranges::count(offered, *wanted) == 0) {
    throw InputError("--precision is {}, but {} trains in {} only", name_of(*wanted), framework.name,
                     join_names(offered));
  }
  const std::vector<Precision> candidates = wanted ? std::vector{*wanted} : offered;
  for (const Precision precision : candidates) {
    if (accelerator.peak.contains(precision) && accelerator.peak.contains(cluster::outside_gemms(precision))) {
      return precision;
    }
  }
  std::vector<Precision> rated;
  for (const auto& [precision, rate] : accelerator.peak) rated.push_back(precision);
  throw InputError("the cluster gives no {} rate for {}; it has {}", join_names(candidates, " or "), accelerator.name,
                   join_names(rated));
}

FlopRate peak_rate(const Software& software, const cluster::Accelerator& accelerator) {
  const FlopRate listed = accelerator.peak.at(software.precision);
  const bool strict = software.precision == Precision::Fp32 && !software.framework.design.tf32;
  return strict ? std::min(listed, accelerator.fp32_without_tf32.value_or(listed)) : listed;
}

StateBytes state_bytes(const Software& software) {
  StateBytes state = software.precision == Precision::Fp16 ? software.framework.fp16_state : software.framework.state;
  if (software.precision == Precision::Fp32) state = {Bytes(4), Bytes(4), Bytes(0), Bytes(8)};
  if (software.gradient_precision) state.gradient = cluster::value_size(*software.gradient_precision);
  if (software.state_precision) {
    constexpr double kTwoMoments[] = {8, 4, 2};
    state.moments = Bytes(kTwoMoments[static_cast<int>(*software.state_precision)]);
  }
  if (software.optimizer != Optimizer::AdamW) state.moments = state.moments / 2;  // momentum alone
  return state;
}

}  // namespace caravan::framework
