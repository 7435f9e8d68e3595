// What a cluster has been through: sacct's output, and traces of faults and of spot instances.
#include <cmath>

#include "cost/goodput/goodput.h"
#include "cost/goodput/traces.h"
#include "cost/own/sacct.h"
#include "fuzz/support.h"

namespace caravan::fuzz {
namespace {

constexpr int kSize = 1'000'000;

void check_accounts(const std::string& path) {
  const own::AccountedUse usage = own::read_sacct(path, kSize);
  require(usage.utilisation > 0 && usage.utilisation <= 1, "utilisation is a share");
  require(usage.failed_share() >= 0 && usage.failed_share() <= 1, "failed jobs are a share");
  require(usage.span > Seconds(0) && usage.completed_jobs <= usage.jobs, "accounts cover some time");
}

void check_run(const goodput::Hazards& hazards) {
  constexpr Seconds kWork{86400};
  const goodput::Progress progress = goodput::expect_progress(kWork, hazards);
  require(progress.duration >= 0.999 * kWork, "interruptions never shorten a run");
}

void check_spot_trace(const std::string& path) {
  const goodput::SpotTrace trace = goodput::read_spot_trace(path);
  require(trace.availability() > 0 && trace.availability() <= 1, "availability is a share");
  goodput::Hazards hazards;
  hazards.checkpoint_time = Seconds(10);
  hazards.preemption_rate = trace.preemption_rate();
  hazards.capacity_wait = trace.capacity_wait();
  check_run(hazards);
}

void check_fault_trace(const std::string& path) {
  const goodput::FaultTrace trace = goodput::read_fault_trace(path, kSize);
  require(std::isfinite(trace.failure_rate), "a rate is finite");
  require(trace.repair_time.value_or(Seconds(0)) >= Seconds(0), "a repair follows its fault");
  goodput::Hazards hazards;
  hazards.checkpoint_time = Seconds(10);
  hazards.failure_rate = goodput::failure_rate(trace.failure_rate, 1000);
  check_run(hazards);
}

}  // namespace

void consume(std::string_view input) {
  const std::string path = as_file(input, "history");
  for (const auto check : {check_accounts, check_spot_trace, check_fault_trace}) may_refuse([&] { check(path); });
}

}  // namespace caravan::fuzz
