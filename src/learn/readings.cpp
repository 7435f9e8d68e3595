#include "learn/readings.h"

#include <algorithm>
#include <cmath>

#include "estimate/uncertainty.h"

namespace caravan::learn {

using estimate::Plan;
using estimate::StageMemory;

double figure_of(const Plan& plan, Figure figure) {
  const Bytes total = plan.peak(&StageMemory::total);
  switch (figure) {
    case Figure::Time: return std::log(plan.step_time.value());
    case Figure::Allocated: return std::log(plan.peak(&StageMemory::allocated).value());
    case Figure::Reserved: return std::log(plan.peak(&StageMemory::reserved).value());
    case Figure::Resident: return std::log(total.value());
    case Figure::Fullness: return std::log(total / (total + plan.headroom));
  }
  return 0;
}

void add_readings(std::size_t index, const Sample& sample, std::vector<Reading>& readings) {
  constexpr double kMemoryNoise = 0.005;
  // A run that ran out of memory lacked an unknown amount, and one that did not had some to spare.
  constexpr double kLacked = 0.04;
  constexpr double kSpared = 0.01;
  constexpr double kGuessNoise = 0.05;
  const auto add = [&](Figure figure, double value, double noise, int side = 0) {
    readings.push_back({index, figure, value, std::max(noise, sample.is_guessed ? kGuessNoise : 0), side});
  };
  const Outcome& outcome = sample.outcome;
  // The peaks of a run that ran out of memory are not those that it needed.
  if (outcome.oom == true) {
    add(Figure::Fullness, kLacked, kMemoryNoise, 1);
  } else {
    add(Figure::Fullness, -kSpared, kMemoryNoise, -1);
    if (outcome.peak_allocated) add(Figure::Allocated, std::log(outcome.peak_allocated->value()), kMemoryNoise);
    if (const std::optional<Bytes> peak = outcome.peak_reserved) {
      // On a CPU it is the whole process's, of which the libraries take a part that no layout changes.
      constexpr Bytes kLibraries = 200 * kMiB;
      const bool is_cpu = sample.problem.cluster.accelerator.kind == cluster::DeviceKind::Cpu;
      add(is_cpu ? Figure::Resident : Figure::Reserved, std::log(peak->value()),
          kMemoryNoise + (is_cpu ? kLibraries / *peak : 0));
    }
  }
  if (outcome.step_time) add(Figure::Time, std::log(outcome.step_time->value()), estimate::kNoise);
}

void check_plausible(const Sample& sample, const Plan& plan) {
  constexpr double kMostOff = 200;
  const Outcome& outcome = sample.outcome;
  const auto refuse = [&](const std::string& cause) {
    throw InputError("{}: {}; check its units, its model and its batch", sample.where, cause);
  };
  if (const std::optional<Seconds> time = outcome.step_time) {
    const bool is_gpu = sample.problem.cluster.accelerator.kind == cluster::DeviceKind::Gpu;
    if (is_gpu && plan.mfu * (plan.step_time / *time) > 1)
      refuse("a step of " + to_string(*time) + " is above the peak");
    if (std::max(*time / plan.step_time, plan.step_time / *time) > kMostOff)
      refuse(fmt::format("it took {} a step, where {} is predicted", to_string(*time), to_string(plan.step_time)));
  }
  if (outcome.oom == true) return;
  if (outcome.peak_reserved && outcome.peak_allocated > outcome.peak_reserved)
    refuse("it allocated more than it reserved");
  constexpr double kMostMemoryOff = 8;
  const Bytes predicted = plan.peak(&StageMemory::allocated);
  if (const std::optional<Bytes> peak = outcome.peak_reserved ? outcome.peak_reserved : outcome.peak_allocated;
      peak && *peak < predicted / kMostMemoryOff)
    refuse(fmt::format("it held {}, where {} are predicted", to_string(*peak), to_string(predicted)));
  const Bytes memory = sample.problem.cluster.accelerator.memory;
  if (const Bytes peak = std::max(outcome.peak_allocated, outcome.peak_reserved).value_or(Bytes()); peak > 1.1 * memory)
    refuse(fmt::format("it held {}, but one device has {}", to_string(peak), to_string(memory)));
}

}  // namespace caravan::learn
