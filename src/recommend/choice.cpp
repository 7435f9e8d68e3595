#include "recommend/choice.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "base/math.h"
#include "cluster/cluster_file.h"
#include "launch/launchable.h"
#include "learn/experience.h"
#include "search/limits.h"
#include "search/pick.h"
#include "search/remedies.h"
#include "search/space.h"

namespace caravan::recommend {
namespace {

using estimate::Problem;
using layout::Layout;
using plan::choose_gpus;

/// The sizes of a range in GPUs: its low end, doubled while it is below the high end, and that. Empty without a range.
std::vector<int> sizes_in_range(const PlanRequest& request, const cluster::Cluster& cluster) {
  if (!(request.gpus && request.gpus->high) && !(request.nodes && request.nodes->high)) return {};
  if (request.gpus && request.nodes) throw InputError("give a range with either --gpus or --nodes, not both");
  const auto in_gpus = [&](int count) {
    return request.gpus ? choose_gpus(count, std::nullopt, cluster) : choose_gpus(std::nullopt, count, cluster);
  };
  const Sizes range = request.gpus ? *request.gpus : *request.nodes;
  const int low = in_gpus(range.low);
  const int high = in_gpus(*range.high);
  std::vector<int> sizes;
  for (int gpus = low; gpus < high; gpus *= 2) sizes.push_back(gpus);
  sizes.push_back(high);
  return sizes;
}

/// What the default batch of a range is a multiple of: every size, unless an odd high end would inflate it.
int batch_multiple(const std::vector<int>& sizes) {
  if (sizes.size() == 1) return sizes.front();
  const int doubled = sizes[sizes.size() - 2];
  const std::int64_t all = std::lcm<std::int64_t>(doubled, sizes.back());
  return all <= std::int64_t{4} * sizes.back() ? static_cast<int>(all) : doubled;
}

/// The least batch, from the default one up, with which each size has a layout: a small model cannot spread one
/// sequence over many GPUs. The default if there is none.
int batch_with_layouts(Problem problem, const layout::LayoutChoices& fixed, const std::vector<int>& sizes) {
  const int asked = problem.job.global_batch;
  std::set<std::int64_t> batches{asked};
  for (const std::int64_t ranks : divisors(problem.job.gpus))
    batches.insert(round_up<std::int64_t>(asked, ranks * fixed->micro_batch));
  const auto count_sizes_with_layouts = [&](std::int64_t batch) {
    return std::ranges::count_if(sizes, [&](int gpus) {
      problem.job = {gpus, problem.job.seq, static_cast<int>(batch)};
      return !search::Space(problem, fixed).empty();
    });
  };
  std::pair<std::ptrdiff_t, int> best{0, asked};
  for (const std::int64_t batch : batches) {
    if (batch > layout::kMaxGlobalBatch || best.first == std::ssize(sizes)) break;
    if (const auto count = count_sizes_with_layouts(batch); count > best.first) best = {count, static_cast<int>(batch)};
  }
  return best.second;
}

class Chooser {
 public:
  Chooser(const PlanRequest& request, const model::Config& config)
      : request_(request),
        config_(config),
        model_(model::read_model(config)),
        cluster_(cluster::load_cluster(request.problem->cluster.value())),
        sizes_(sizes_in_range(request, cluster_)),
        is_fewest_(!request.gpus && !request.nodes && !plan::is_one_machine(cluster_)),
        gpus_(first_size()),
        experience_(learn::read_experience(request.measured, job_as_typed())) {}

  Choice choose() const {
    if (const std::optional<std::string>& named = request_.problem->software.framework) return under_named(*named);
    const bool needs_weights = launch::starts_from_weights(config_, request_.problem->software.settings->method);
    const std::vector<std::string> names = launch::frameworks_to_choose_among(cluster_.accelerator.kind, needs_weights);
    return cluster_.accelerator.kind == cluster::DeviceKind::Cpu ? under_named(names.front()) : among(names);
  }

 private:
  enum class Launched { Yes, No };

  int first_size() const {
    const auto count = [](const std::optional<Sizes>& size) { return size ? std::optional(size->low) : std::nullopt; };
    return is_fewest_       ? 1
           : sizes_.empty() ? choose_gpus(count(request_.gpus), count(request_.nodes), cluster_)
                            : batch_multiple(sizes_);
  }

  plan::ProblemRequest job_as_typed() const {
    plan::ProblemRequest job = *request_.problem;
    if (!is_fewest_ && sizes_.empty()) job.gpus = gpus_;
    return job;
  }

  bool has_typed_degrees() const {
    return std::ranges::any_of(std::array{&Layout::tp, &Layout::cp, &Layout::pp, &Layout::ep, &Layout::etp},
                               [&](auto degree) { return request_.layout.has(degree); });
  }

  bool has_typed_dispatcher() const {
    const Partial<framework::Software>& software = request_.problem->software.settings;
    return software.origin_of(software->dispatch) > Origin::EarlierRun;
  }

  /// Without the ranking.
  Choice pose(const std::string& framework, Launched launched) const {
    plan::ProblemRequest posed = *request_.problem;
    posed.software.framework = framework;
    Choice choice{make_problem(posed, model_, cluster_, gpus_), request_.layout, {}, is_fewest_};
    Problem& problem = choice.problem;
    if (experience_) experience_->teach(problem);
    problem.limits.headroom = request_.headroom.value_or(search::default_headroom(problem));
    if (launched == Launched::Yes) launch::limit_to_launches(config_, problem);
    if (is_fewest_) {
      choice.fixed.fill(&Layout::offload, layout::Offload::None);
      problem.job = search::smallest_job(problem, choice.fixed,
                                         posed.global_batch ? search::Batch::Fixed : search::Batch::Default);
      return choice;
    }
    if (!posed.global_batch)
      problem.job.global_batch =
          batch_with_layouts(problem, choice.fixed, sizes_.empty() ? std::vector{gpus_} : sizes_);
    if (sizes_.empty()) return choice;
    choice.scaling = search::scale(problem, choice.fixed, sizes_);
    problem.job.gpus = search::size_to_rank(choice.scaling);
    return choice;
  }

  void rank(Choice& choice, search::Mode mode) const {
    choice.plans = search::rank_for_launch(choice.problem, choice.fixed, request_.top,
                                           request_.exhaustive ? search::Mode::Exhaustive : mode)
                       .plans;
  }

  Choice under(const std::string& framework, Launched launched) const {
    Choice choice = pose(framework, launched);
    rank(choice, search::Mode::Pruned);
    return choice;
  }

  /// Published runs have layouts and dispatchers that no export has, and those can be asked about by typing them.
  Choice under_named(const std::string& framework) const {
    if (!has_typed_degrees() && !has_typed_dispatcher()) return under(framework, Launched::Yes);
    if (!has_typed_degrees()) {
      // This leaves the dispatcher out of account, and refuses whatever else no launch can express.
      plan::ProblemRequest posed = *request_.problem;
      posed.software.framework = framework;
      Problem problem = make_problem(posed, model_, cluster_, gpus_);
      launch::limit_to_launches(config_, problem);
    }
    std::optional<Choice> launched;
    try {
      launched = pose(framework, Launched::Yes);
      rank(*launched, search::Mode::FittingOnly);
      if (!launched->plans.empty() && launched->plans.front().fits()) return std::move(*launched);
    } catch (const InputError&) {
      launched.reset();
    }
    Choice any = under(framework, Launched::No);
    if (!launched || any.plans.front().fits() || search::Space(launched->problem, launched->fixed).empty()) return any;
    rank(*launched, search::Mode::Pruned);
    return std::move(*launched);
  }

  /// Whether `other` is a better answer than `best`, which is of a framework that more runs have measured.
  bool beats(const Choice& other, const Choice& best) const {
    const estimate::Plan& ours = best.plans.front();
    const estimate::Plan& theirs = other.plans.front();
    if (!ours.fits() || !theirs.fits()) return theirs.shortfall() < ours.shortfall();
    if (ours.job.gpus != theirs.job.gpus) return (theirs.job.gpus < ours.job.gpus) == is_fewest_;
    if (ours.job.global_batch != theirs.job.global_batch) return theirs.job.global_batch < ours.job.global_batch;
    // Two profiles do not err alike, so the promise that counts is the slow end of each one's range.
    return theirs.slowest_likely < ours.slowest_likely && theirs.step_time < ours.step_time;
  }

  Choice among(const std::vector<std::string>& frameworks) const {
    std::vector<plan::Contender> contenders;
    std::vector<Choice> choices;
    // A fault in the user's runs is no reason for a framework to refuse.
    if (experience_) experience_->check(model_, frameworks.front());
    for (const std::string& framework : frameworks) {
      try {
        Choice choice = pose(framework, Launched::Yes);
        search::Space(choice.problem, choice.fixed).require_layouts();
        rank(choice, search::Mode::FittingOnly);
        choices.push_back(std::move(choice));
        contenders.push_back({framework});
      } catch (const InputError& refusal) {
        contenders.push_back({framework, std::nullopt, refusal.what()});
      }
    }
    if (choices.empty()) return without_a_launch(contenders);
    // Near misses take long to rank, and matter only if nothing fits anywhere.
    const bool any_fits = std::ranges::any_of(choices, [](const Choice& choice) { return !choice.plans.empty(); });
    Choice* best = nullptr;
    for (Choice& choice : choices) {
      if (!any_fits) rank(choice, search::Mode::Pruned);
      plan::Contender& contender =
          *std::ranges::find(contenders, choice.problem.software.framework.name, &plan::Contender::framework);
      if (choice.plans.empty()) {
        contender.refusal = "nothing fits";
        continue;
      }
      contender.plan = choice.plans.front();
      if (best == nullptr || beats(choice, *best)) best = &choice;
    }
    std::stable_partition(contenders.begin(), contenders.end(), [&](const plan::Contender& contender) {
      return contender.framework == best->problem.software.framework.name;
    });
    best->contenders = std::move(contenders);
    return std::move(*best);
  }

  Choice without_a_launch(const std::vector<plan::Contender>& refused) const {
    // This refuses what is wrong under any framework.
    Choice choice = pose("generic", Launched::No);
    search::Space(choice.problem, choice.fixed).require_layouts();
    if (!has_typed_degrees() && !has_typed_dispatcher()) {
      std::string reasons;
      for (const plan::Contender& contender : refused)
        reasons += fmt::format("\n  {}: {}", contender.framework, contender.refusal);
      throw InputError("no framework can launch this job; --framework generic predicts it all the same{}", reasons);
    }
    rank(choice, search::Mode::Pruned);
    choice.contenders = refused;
    choice.contenders.insert(choice.contenders.begin(), {"generic", choice.plans.front()});
    return choice;
  }

  const PlanRequest& request_;
  const model::Config& config_;
  model::Model model_;
  cluster::Cluster cluster_;
  /// Of a range; otherwise empty.
  std::vector<int> sizes_;
  bool is_fewest_;
  /// The size that the default batch is made for.
  int gpus_;
  std::shared_ptr<const learn::Experience> experience_;
};

}  // namespace

Choice choose(const PlanRequest& request, const model::Config& config) { return Chooser(request, config).choose(); }

Choice choose(const plan::ProblemRequest& job) {
  PlanRequest request{.top = 1};
  request.problem.set(&plan::ProblemRequest::cluster, job.cluster)
      .set(&plan::ProblemRequest::seq, job.seq)
      .set(&plan::ProblemRequest::global_batch, job.global_batch)
      .set(&plan::ProblemRequest::software, job.software);
  if (job.gpus) request.gpus = {*job.gpus};
  if (job.nodes) request.nodes = {*job.nodes};
  return choose(request, model::find_config(job.model.value()));
}

}  // namespace caravan::recommend
