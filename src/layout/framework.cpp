#include "layout/framework.h"

#include <algorithm>

#include "base/fields.h"
#include "base/presets.h"

namespace caravan::layout {

using cluster::Precision;

Framework load_framework(const std::string& name) {
  const auto text = find_preset("frameworks", name);
  if (!text) throw InputError("--framework is {}, which is unknown{}", quote(name), preset_hint("frameworks", name));
  const Field file = Field::parse_toml(*text, "preset " + name);

  Framework framework{.name = to_lower(name)};
  for (const Field& item : file["precisions"].items()) framework.precisions.push_back(item.choice<Precision>());
  for (const Field& item : file["zero"].items())
    framework.zero_stages.push_back(static_cast<int>(item.integer({0, 3})));
  for (const Field& item : file["recompute"].items()) framework.recompute.push_back(item.choice<Recompute>());
  framework.overlaps_gradients = file["overlaps_gradients"].flag();
  framework.fused_experts = file["fused_experts"].flag();
  framework.loss_chunk = static_cast<int>(file["loss_chunk"].integer({0, 1 << 20}));
  framework.allocator_slack = file["allocator_slack"].number(0, 1);
  file.refuse_unknown_keys();
  return framework;
}

Precision choose_precision(const Framework& framework, const cluster::Accelerator& accelerator,
                           std::optional<Precision> wanted) {
  std::vector<Precision> rated;
  for (const auto& [precision, rate] : accelerator.peak) rated.push_back(precision);
  if (wanted && std::ranges::count(framework.precisions, *wanted) == 0) {
    throw InputError("--precision is {}, but {} trains in {} only", name_of(*wanted), framework.name,
                     join_names(framework.precisions));
  }
  const std::vector<Precision> candidates = wanted ? std::vector{*wanted} : framework.precisions;
  for (const Precision precision : candidates) {
    if (accelerator.peak.contains(precision)) return precision;
  }
  throw InputError("the cluster gives no {} rate for {}; it has {}", join_names(candidates, " or "), accelerator.name,
                   join_names(rated));
}

}  // namespace caravan::layout
