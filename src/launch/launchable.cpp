#include "launch/launchable.h"

#include <algorithm>
#include <filesystem>

#include "estimate/estimator.h"

namespace caravan::launch {

std::optional<std::string> launch_refusal(const model::Config& config, const estimate::Problem& problem,
                                          const estimate::Plan& plan) {
  const framework::Framework& framework = problem.software.framework;
  const std::vector<std::string>& families = framework.rules.families;
  if (!families.empty() && std::ranges::count(families, problem.model.family) == 0)
    return fmt::format("{} cannot run this model: it implements only {}", framework.name, join(families));
  const Target* const target = target_of(framework);
  if (target == nullptr) return fmt::format("export has no launch of {}", framework.name);
  try {
    const Submission submission;
    make_step(*target, {target->name, config, problem, plan, submission});
    return std::nullopt;
  } catch (const InputError& refusal) {
    return refusal.what();
  }
}

void limit_to_launches(const model::Config& config, estimate::Problem& problem) {
  const Target* const target = target_of(problem.software.framework);
  if (target == nullptr) return;
  problem.limits.launch = target->rule;
  // What the plainest layouts cannot do on two GPUs is the fault of the model or the software.
  estimate::Problem plain = problem;
  plain.job = {2, problem.job.seq, 2};
  std::optional<std::string> refusal;
  for (const int zero : problem.software.framework.rules.zero_stages) {
    const layout::Layout layout{.zero = zero};
    if (target->rule != nullptr && target->rule(plain, layout)) continue;
    refusal = launch_refusal(config, plain, estimate::Estimator(plain).estimate(layout));
    if (!refusal) return;
  }
  if (!refusal) return;
  // Here the user has a plan to make, and none to export.
  for (std::size_t at = 0; (at = refusal->find("--to ", at)) != std::string::npos;)
    refusal->replace(at, 4, "--framework");
  throw InputError("{}", *refusal);
}

bool starts_from_weights(const model::Config& config, framework::Method method) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  return method != framework::Method::Full ||
         std::ranges::any_of(fs::directory_iterator(config.folder, ignored),
                             [](const fs::path& file) { return file.extension() == ".safetensors"; });
}

std::vector<std::string> frameworks_to_choose_among(cluster::DeviceKind kind, bool needs_weights) {
  if (kind == cluster::DeviceKind::Cpu) return {std::string(kOwnTrainer)};
  std::vector<std::string> names;
  for (const Target& target : targets()) {
    if (target.is_chosen_on_gpus && (target.loads_weights || !needs_weights)) names.emplace_back(target.name);
  }
  return names;
}

}  // namespace caravan::launch
