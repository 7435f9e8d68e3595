#include "layout/rules.h"

#include <algorithm>

#include "base/math.h"
#include "base/names.h"

namespace caravan::layout {

std::optional<std::string> broken_rule(const Layout& layout, const Job& job, const model::Model& model,
                                       const Framework& framework) {
  if (job.gpus % layout.pp != 0) {
    return fmt::format("--pp {} does not divide the {}", layout.pp, counted(job.gpus, "rank"));
  }
  if (layout.pp > model.layer_count()) {
    return fmt::format("--pp {} needs a layer for each stage, but the model has {}", layout.pp, model.layer_count());
  }
  const int experts = model.experts();
  if (layout.ep > 1 && experts == 0) return fmt::format("--ep {} needs experts, but the model has none", layout.ep);
  if (experts % layout.ep != 0) {
    return fmt::format("--ep {} does not divide the {} experts; these do: {}", layout.ep, experts,
                       join(divisors(experts)));
  }
  const int dp = layout.dp(job);
  if (dp % layout.ep != 0) {
    return fmt::format("--ep {} does not divide the {} of a stage ({} / --pp {})", layout.ep, counted(dp, "rank"),
                       job.gpus, layout.pp);
  }
  if (job.global_batch % (std::int64_t{dp} * layout.micro_batch) != 0) {
    return fmt::format("--global-batch {} is not a multiple of {} x --micro-batch {}", job.global_batch,
                       counted(dp, "data-parallel rank"), layout.micro_batch);
  }
  if (std::ranges::count(framework.zero_stages, layout.zero) == 0) {
    return fmt::format("{} has no --zero {}; it has {}", framework.name, layout.zero, join(framework.zero_stages));
  }
  if (std::ranges::count(framework.recompute, layout.recompute) == 0) {
    return fmt::format("{} has no --recompute {}; it has {}", framework.name, name_of(layout.recompute),
                       join_names(framework.recompute));
  }
  return std::nullopt;
}

void require_legal(const Layout& layout, const Job& job, const model::Model& model, const Framework& framework) {
  if (const auto rule = broken_rule(layout, job, model, framework)) throw InputError("impossible layout: {}", *rule);
}

}  // namespace caravan::layout
