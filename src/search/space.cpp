#include "search/space.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/math.h"
#include "search/limits.h"

namespace caravan::search {
namespace {

using framework::Axis;
using layout::Layout;
using layout::Order;
using layout::ScheduleKind;

// Where the search stops by itself. A flag may ask for more.
constexpr int kMostTensorRanks = 64;
constexpr int kMostExpertTensorRanks = 8;
constexpr int kMostChunks = 16;
constexpr int kFewestContextTokens = 1024;
constexpr int kMostMicroBatchTokens = 1 << 17;

template <typename T>
std::vector<T> options(const std::optional<T>& fixed, std::vector<T> all) {
  return fixed ? std::vector<T>{*fixed} : std::move(all);
}

std::vector<int> divisors_up_to(int value, std::int64_t most) {
  std::vector<int> values = divisors(std::max(value, 1));
  std::erase_if(values, [&](int each) { return each > std::max<std::int64_t>(most, 1); });
  return values;
}

/// Replaces each layout by one for every value of a field.
template <typename Values>
void branch(std::vector<Layout>& layouts, int Layout::*field, Values values) {
  std::vector<Layout> branched;
  for (const Layout& layout : layouts) {
    for (const int value : values(layout)) branched.emplace_back(layout).*field = value;
  }
  layouts = std::move(branched);
}

}  // namespace

Space::Space(const estimate::Problem& problem, const layout::LayoutChoices& fixed)
    : problem_(problem),
      rules_(problem.software.framework.rules),
      fixed_(fixed),
      rulebook_(problem.job, problem.model, problem.software.framework),
      depths_(degrees(Axis::Pp, fixed[&Layout::pp], problem.job.gpus, problem.model.layer_count() + 3)) {}

std::vector<int> Space::degrees(Axis axis, std::optional<int> fixed, int ranks, std::int64_t most) const {
  return options(fixed, divisors_up_to(ranks, std::ranges::count(rules_.axes, axis) > 0 ? most : 1));
}

Space::Layouts Space::meshes() const {
  const layout::Job& job = problem_.job;
  const int ranks = job.gpus / fixed_->pp;
  const int experts = problem_.model.experts();
  Layouts layouts(1);
  branch(layouts, &Layout::tp,
         [&](const Layout&) { return degrees(Axis::Tp, fixed_[&Layout::tp], ranks, kMostTensorRanks); });
  std::erase_if(layouts, [&](const Layout& l) { return !rulebook_.suits_heads(l.tp); });
  branch(layouts, &Layout::cp, [&](const Layout& l) {
    return degrees(Axis::Cp, fixed_[&Layout::cp], ranks / l.tp, job.seq / kFewestContextTokens);
  });
  branch(layouts, &Layout::ep,
         [&](const Layout&) { return degrees(Axis::Ep, fixed_[&Layout::ep], std::gcd(ranks, experts), experts); });
  branch(layouts, &Layout::etp, [&](const Layout& l) {
    return degrees(Axis::Etp, fixed_[&Layout::etp], ranks / l.ep, experts > 0 ? kMostExpertTensorRanks : 1);
  });
  std::erase_if(layouts, [&](const Layout& l) { return rulebook_.broken_by_degrees(l).has_value(); });
  const std::vector<int> sizes = divisors(job.global_batch);
  branch(layouts, &Layout::micro_batch, [&](const Layout& l) {
    // The deepest pipeline leaves the fewest data-parallel ranks.
    const std::int64_t fewest = std::max(job.gpus / depths_.back() / l.tp / l.cp, 1);
    const std::int64_t most =
        std::min<std::int64_t>(job.global_batch / fewest, std::int64_t{kMostMicroBatchTokens} * l.cp / job.seq);
    return options(fixed_[&Layout::micro_batch],
                   {sizes.begin(), std::ranges::upper_bound(sizes, std::max<std::int64_t>(most, 1))});
  });
  for (Layout& l : layouts)
    l.sequence_parallel = l.tp > 1 && fixed_[&Layout::sequence_parallel].value_or(job.seq / l.cp % l.tp == 0);
  return layouts;
}

std::vector<layout::Recompute> Space::recomputations() const {
  return options(fixed_[&Layout::recompute],
                 fixed_.has(&Layout::recomputed_per_chunk) ? std::vector{layout::Recompute::Full} : rules_.recompute);
}

Freedom Space::freedom(layout::Recompute recompute) const {
  // To ask for full recomputation is to ask for it in every layer.
  const bool partial = rules_.partial_recompute != framework::PartialRecompute::None && !fixed_.has(&Layout::recompute);
  return {rules_.uneven_chunks && !fixed_.has(&Layout::layers_per_chunk) && !fixed_.has(&Layout::recomputed_per_chunk),
          recompute == layout::Recompute::Full && partial && !fixed_.has(&Layout::recomputed_per_chunk)};
}

Space::Layouts Space::depths(const Layout& mesh) const {
  const layout::Job& job = problem_.job;
  Layouts layouts;
  Layout layout = mesh;
  for (const int pp : depths_) {
    layout.pp = pp;
    // Most depths fail on plain divisibility, which is quicker to see than to put into words.
    const int stage = job.gpus / pp;
    if (stage == 0 || stage % (mesh.tp * mesh.cp) != 0 || stage % (mesh.ep * mesh.etp) != 0) continue;
    if (job.global_batch % (std::int64_t{layout.dp(job)} * mesh.micro_batch) != 0) continue;
    if (rulebook_.broken_by_degrees(layout) || rulebook_.broken_by_batch(layout)) continue;
    // The other order is worth a look only if it brings the pipeline inside a node, or a rack.
    const auto& links = problem_.cluster.links;
    const bool differs = rules_.reorders && pp > 1 && layout.dp(job) > 1 && mesh.cp == 1 && links.size() > 1 &&
                         2 * mesh.tp <= links.front().span;
    for (const Order order : options(fixed_[&Layout::order], differs ? std::vector{Order::PipelineLast, Order::DataLast}
                                                                     : std::vector{Order::PipelineLast})) {
      layout.order = order;
      if (!rulebook_.broken_by_order(layout)) layouts.push_back(layout);
    }
  }
  return layouts;
}

std::vector<int> Space::shard_degrees(const Layout& layout) const {
  // To ask for a ZeRO stage is to ask for it over all ranks.
  const auto& links = problem_.cluster.links;
  if (fixed_.has(&Layout::shard_degree) || fixed_.has(&Layout::zero) || !rules_.hybrid_shards || layout.zero < 2 ||
      layout.pp > 1 || links.size() < 2)
    return {fixed_->shard_degree};
  // Fewer shards pay only if they keep the traffic of every layer on the fastest links.
  const int dp = layout.dp(problem_.job);
  const int within = divisors_up_to(dp, links.front().span / layout.tp / layout.cp).back();
  return within > 1 && within < dp ? std::vector{0, within} : std::vector{0};
}

Space::Layouts Space::savers(const Layout& layout) const {
  const layout::Job& job = problem_.job;
  // With one copy of each weight there is nothing for ZeRO to share, unless it is with the host.
  const bool copies = layout.dp(job) * layout.cp > 1 || (problem_.model.experts() > 0 && layout.expert_dp(job) > 1);
  Layouts layouts;
  Layout next = layout;
  for (const layout::Offload offload : options(fixed_[&Layout::offload], rules_.offload)) {
    // A CPU is its own host.
    const bool on_host = problem_.cluster.accelerator.kind == cluster::DeviceKind::Cpu;
    if (on_host && offload != layout::Offload::None && !fixed_.has(&Layout::offload)) continue;
    const bool shares = copies || offload == layout::Offload::Optimizer || offload == layout::Offload::All;
    for (const int zero : options(fixed_[&Layout::zero], rules_.zero_stages)) {
      // A pipeline keeps its stage gathered, so the higher stages take as long as ZeRO-1, in more memory.
      if (!fixed_.has(&Layout::zero) && layout.pp > 1 && zero > 1 && std::ranges::count(rules_.zero_stages, 1) > 0)
        continue;
      next.zero = zero;
      next.offload = offload;
      const std::size_t before = layouts.size();
      for (const int shards : shard_degrees(next)) {
        next.shard_degree = shards;
        if (!rulebook_.broken_by_memory_savers(next)) layouts.push_back(next);
      }
      // Then the first stage that the limits allow stands for all.
      if (!shares && layouts.size() > before && !pipelines(layouts.back()).empty()) break;
    }
  }
  return layouts;
}

Space::Layouts Space::pipelines(const Layout& layout) const {
  Layouts layouts;
  Layout next = layout;
  next.layers_per_chunk = fixed_->layers_per_chunk;
  next.recomputed_per_chunk = fixed_->recomputed_per_chunk;
  const int most = std::min(kMostChunks, (problem_.model.layer_count() + 3) / layout.pp);
  for (const ScheduleKind schedule :
       options(fixed_[&Layout::schedule], layout.pp == 1 ? std::vector{ScheduleKind::OneFOneB} : rules_.schedules)) {
    next.schedule = schedule;
    const bool loops = schedule == ScheduleKind::Interleaved;
    const int fewest = loops || is_v_shaped(schedule) ? 2 : 1;
    if (schedule == ScheduleKind::DualPipeV && layout.micro_batches(problem_.job) < 2 * layout.pp) continue;
    // Its pairs lengthen the bubble, and pay for that only by hiding an all-to-all.
    const bool hides = layout.ep > 1 && problem_.software.framework.overlap.paired > 0;
    if (schedule == ScheduleKind::DualPipeV && !hides && !fixed_.has(&Layout::schedule)) continue;
    if (loops && rules_.interleaves_full_pipelines_only && layout.micro_batches(problem_.job) < layout.pp) continue;
    for (next.vpp = fixed_[&Layout::vpp].value_or(fewest);
         next.vpp <= fixed_[&Layout::vpp].value_or(loops ? most : std::min(fewest, most)); ++next.vpp) {
      if (!rulebook_.broken_by_pipeline(next) && !rulebook_.broken_by_chunks(next) && is_within_limits(problem_, next))
        layouts.push_back(next);
    }
  }
  return layouts;
}

layout::LayoutChoices for_survey(const estimate::Problem& problem, const layout::LayoutChoices& fixed) {
  constexpr int kShortSequence = 8192;
  layout::LayoutChoices usual = fixed;
  usual.fill(&Layout::etp, 1);
  if (problem.job.seq <= kShortSequence) usual.fill(&Layout::cp, 1);
  return Space(problem, usual).empty() ? fixed : usual;
}

bool Space::empty() const {
  bool none = true;
  for_each([&](const Layout&) { return none = false; });
  return none;
}

void Space::require_launch() const {
  const estimate::LaunchRule rule = problem_.limits.launch;
  if (rule == nullptr) return;
  estimate::Problem unlimited = problem_;
  unlimited.limits = {};
  Space(unlimited, fixed_).for_each([&](const Layout& layout) {
    const std::optional<estimate::Refusal> refusal = rule(problem_, layout);
    if (!refusal) return true;
    throw InputError("no layout is possible: a launch of {} cannot express {}; try {}",
                     problem_.software.framework.name, refusal->what, refusal->remedy);
  });
}

void Space::require_layouts() const {
  if (!empty()) return;
  require_launch();
  // The rule to name is the one that stops the layout which gets furthest. The batch comes last, since the search
  // could have mended it with other degrees.
  using framework::Rulebook;
  constexpr std::array kRules{&Rulebook::broken_by_degrees,       &Rulebook::broken_by_order,
                              &Rulebook::broken_by_memory_savers, &Rulebook::broken_by_chunks,
                              &Rulebook::broken_by_pipeline,      &Rulebook::broken_by_batch};
  Layout layout = completed(fixed_, rules_.zero_stages.front());
  if (!fixed_.has(&Layout::vpp) && layout.schedule == ScheduleKind::Interleaved) layout.vpp = 2;
  const auto listed =
      std::ssize(layout.layers_per_chunk.empty() ? layout.recomputed_per_chunk : layout.layers_per_chunk);
  std::pair<int, std::string> furthest{-1, "the flags exclude each other"};
  for (const int pp : depths_) {
    layout.pp = pp;
    if (!fixed_.has(&Layout::pp) && depths_.size() > 1 &&
        (listed > 0 ? pp * layout.vpp != listed : pp == 1 && layout.vpp > 1))
      continue;
    for (int passed = 0; passed < std::ssize(kRules); ++passed) {
      const auto broken = (rulebook_.*kRules[passed])(layout);
      if (broken && passed > furthest.first) furthest = {passed, *broken};
      if (broken) break;
    }
  }
  if (furthest.first < 0)
    furthest.second = rulebook_.broken_by(completed(fixed_, rules_.zero_stages.front())).value_or(furthest.second);
  throw InputError("no layout is possible: {}", furthest.second);
}

}  // namespace caravan::search
