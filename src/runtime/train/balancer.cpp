#include "runtime/train/balancer.h"

#include <ATen/ops/stack.h>

#include "placement/rebalance.h"
#include "runtime/kernels/transfer.h"

namespace caravan::train {
namespace {

using placement::Placement;
using P2POps = std::vector<ProcessGroup::P2POp>;

struct Spot {
  int member = 0;
  int slot = 0;
};

Spot spot_of(const Placement& placement, int slot) {
  return {slot / placement.slots_per_member(), slot % placement.slots_per_member()};
}

/// Calls `visit(owner, copy)` for every copy in the group, in the same order on each member.
template <typename Visit>
void for_each_copy(const Placement& placement, Visit visit) {
  for (int expert = 0; expert < placement.experts(); ++expert) {
    const std::vector<int>& slots = placement.slots_of(ExpertId(expert));
    for (std::size_t i = 1; i < slots.size(); ++i)
      visit(spot_of(placement, slots.front()), spot_of(placement, slots[i]));
  }
}

/// `owned` has one row for each expert that this member owns.
void move_owners(ProcessGroup& group, const Placement& now, const Placement& next, const at::Tensor& owned) {
  const int own = group.group().index();
  const at::Tensor slots = owned.view({now.owned_per_member(), -1});
  P2POps out;
  P2POps in;
  std::vector<std::pair<int, at::Tensor>> staying;
  for (int expert = 0; expert < now.experts(); ++expert) {
    const Spot from = spot_of(now, now.slots_of(ExpertId(expert)).front());
    const Spot to = spot_of(next, next.slots_of(ExpertId(expert)).front());
    if (from.member == own && to.member != own) out.push_back({to.member, slots[from.slot].clone()});
    if (from.member != own && to.member == own) in.push_back({from.member, slots[to.slot]});
    if (from.member == own && to.member == own && from.slot != to.slot)
      staying.emplace_back(to.slot, slots[from.slot].clone());
  }
  group.exchange(out, in);
  for (const auto& [slot, values] : staying) slots[slot].copy_(values);
}

}  // namespace

void add_gradients_of_copies(ProcessGroup& group, const nn::ExpertBank& bank, const nn::Parameter& stack) {
  P2POps out;
  P2POps in;
  std::vector<int> targets;
  for_each_copy(bank.placement(), [&](Spot owner, Spot copy) {
    if (copy.member == bank.member()) out.push_back({owner.member, stack.gradient[copy.slot]});
    if (owner.member != bank.member()) return;
    in.push_back({copy.member, stack.gradient.new_empty(stack.gradient[0].sizes())});
    targets.push_back(owner.slot);
  });
  group.exchange(out, in);
  for (const ProcessGroup::P2POp& op : out) op.tensor.zero_();
  for (std::size_t i = 0; i < in.size(); ++i) stack.gradient[targets[i]].add_(in[i].tensor);
}

void refresh_copies(ProcessGroup& group, const nn::ExpertBank& bank, const nn::Parameter& stack) {
  P2POps out;
  P2POps in;
  for_each_copy(bank.placement(), [&](Spot owner, Spot copy) {
    if (owner.member == bank.member()) out.push_back({copy.member, stack.value[owner.slot]});
    if (copy.member == bank.member()) in.push_back({owner.member, stack.value[copy.slot]});
  });
  group.exchange(out, in);
}

void migrate(ProcessGroup& group, nn::ExpertBank& bank, const Placement& next, Optimizer& optimizer) {
  optimizer.await_all_weights();
  const auto move = [&](const at::Tensor& owned) { move_owners(group, bank.placement(), next, owned); };
  for (const auto& [kind, stack] : bank.stacks()) optimizer.state_with(stack->value).rewrite(move);
  bank.place(next);
  for (const auto& [kind, stack] : bank.stacks()) optimizer.publish(stack->value);
}

Balancer::Balancer(std::deque<nn::ExpertBank>& banks, comm::Group stage, std::shared_ptr<ProcessGroup> expert_group,
                   int expert_groups, const Options& options)
    : banks_(banks),
      stage_(std::move(stage)),
      expert_group_(std::move(expert_group)),
      expert_groups_(expert_groups),
      options_(options),
      histories_(banks.size()) {}

Balancer::Outcome Balancer::after_step(const nn::Tally& tally, int steps_left, Optimizer& optimizer) {
  Outcome outcome{static_cast<int>(banks_.size())};
  if (banks_.empty()) return outcome;
  std::vector<at::Tensor> own;
  for (const nn::ExpertBank& bank : banks_) own.push_back(tally.loads.at(bank.layer()));
  const at::Tensor loads_LE = at::stack(own).cpu();
  ProcessGroup(stage_).all_reduce(loads_LE);

  for (int i = 0; i < outcome.layers; ++i) {
    nn::ExpertBank& bank = banks_[i];
    const at::Tensor loads = loads_LE[i].to(at::kDouble);
    if (options_.bias_rate > 0) {
      const at::Tensor& bias = bank.bias()->value;
      // In whole numbers, so that rounding cannot move an expert that is exactly at the mean.
      bias.add_(kernels::upload(loads.sum().sub(loads, loads.numel()).sign_().to(at::kFloat), bias.device()),
                options_.bias_rate);
    }
    loads.div_(expert_groups_);
    const std::vector<double> values(loads.data_ptr<double>(), loads.data_ptr<double>() + loads.numel());
    outcome.imbalance += placement::imbalance(bank.placement(), values);
    histories_[i].record(values);
    if (!options_.migration_times) continue;
    if (const auto next = histories_[i].propose(bank.placement(), *options_.migration_times, steps_left)) {
      outcome.experts_moved += placement::experts_moved(bank.placement(), *next);
      migrate(*expert_group_, bank, *next, optimizer);
    }
  }
  return outcome;
}

std::map<int, std::vector<double>> Balancer::recent_loads() const {
  std::map<int, std::vector<double>> all;
  for (std::size_t i = 0; i < banks_.size(); ++i) {
    std::vector<double>& loads = all[banks_[i].layer()] = histories_[i].mean();
    for (double& load : loads) load *= expert_groups_;
  }
  return all;
}

Json Balancer::to_json() const {
  Json layers = Json::list();
  // Loads matter only to migration, and are most of the text.
  const bool migrates = options_.migration_times.has_value();
  for (std::size_t i = 0; i < banks_.size(); ++i) {
    const placement::Placement& placement = banks_[i].placement();
    std::vector<std::vector<int>> lists(placement.members());
    for (int member = 0; member < placement.members(); ++member) {
      for (const ExpertId expert : placement.experts_of(member)) lists[member].push_back(expert.value());
    }
    const auto& steps = histories_[i].steps();
    layers.push(Json::object({{"placement", lists},
                              {"recorded", histories_[i].recorded()},
                              {"loads", std::vector(steps.begin(), migrates ? steps.end() : steps.begin())}}));
  }
  return Json::object({{"layers", layers}});
}

void Balancer::restore(const Field& layers) {
  const std::vector<Field> stored = layers["layers"].items();
  for (std::size_t i = 0; i < banks_.size(); ++i) {
    const placement::Placement& now = banks_[i].placement();
    std::vector<std::vector<ExpertId>> lists;
    for (const Field& list : stored.at(i)["placement"].items()) {
      auto& experts = lists.emplace_back();
      for (const Field& expert : list.items())
        experts.emplace_back(static_cast<int>(expert.integer({0, now.experts() - 1})));
    }
    banks_[i].place({lists, now.experts(), now.redundant_per_member()});
    std::deque<std::vector<double>> steps;
    for (const Field& step : stored[i]["loads"].items()) {
      auto& loads = steps.emplace_back();
      for (const Field& load : step.items()) loads.push_back(load.number(0, 1e18));
    }
    if (!steps.empty())
      histories_[i] = {std::move(steps), static_cast<int>(stored[i]["recorded"].integer({0, 1 << 30}))};
  }
}

}  // namespace caravan::train
