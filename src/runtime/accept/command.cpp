#include "runtime/accept/command.h"

#include <algorithm>

#include "accept/judge.h"
#include "runtime/accept/checks.h"
#include "runtime/probe/probe.h"
#include "runtime/probe/storage.h"
#include "runtime/probe/survey.h"
#include "runtime/run/device.h"
#include "runtime/run/launch.h"

namespace caravan::accept {
namespace {

void check_live(const LiveSettings& live, int ranks) {
  if (const Bytes size = live.memory_test.value_or(kMiB); size < kMiB)
    throw InputError("--memory-test is {}, but must be at least 1MiB", to_string(size));
  for (const InjectedFault& fault : live.inject) {
    if (fault.rank >= ranks)
      throw InputError("--inject is {}, but the last rank is {}", quote(fault.text()), ranks - 1);
  }
  if (live.wants_gpu()) run::require_gpu();
  if (live.storage) probe::check_storage(*live.storage, ranks);
}

bool is_worse(const Check& one, const Check& other) {
  if (one.status != other.status) return one.status > other.status;
  const bool less_is_better = one.unit == Unit::Time || one.unit == Unit::Count;
  return less_is_better ? one.measured > other.measured : one.measured < other.measured;
}

void keep_worst(Acceptance& worst, Acceptance found, int round) {
  for (Check& check : found.checks) {
    if (check.status >= Status::Warn) check.detail += fmt::format(" (in round {})", round);
    const auto known = std::ranges::find_if(worst.checks, [&](const Check& other) {
      return other.name == check.name && other.qualifier == check.qualifier;
    });
    if (known == worst.checks.end()) {
      worst.checks.push_back(check);
    } else if (is_worse(check, *known)) {
      *known = check;
    }
  }
  worst.hosts = found.hosts;
  if (worst.pairs.empty()) worst.pairs = found.pairs;
  for (std::size_t i = 0; i < found.pairs.size(); ++i) {
    if (found.pairs[i].bandwidth < worst.pairs[i].bandwidth) worst.pairs[i] = found.pairs[i];
  }
  for (const auto part : {&Degradation::gemm, &Degradation::memory, &Degradation::interconnect, &Degradation::network})
    worst.degradation.*part = std::min(worst.degradation.*part, found.degradation.*part);
}

/// One rank's part. All ranks take the same turns, and rank 0 judges.
class Inspection {
 public:
  Inspection(comm::Transport& transport, int threads, const Request& request, const Criteria& criteria)
      : request_(request),
        live_(*request.live),
        criteria_(criteria),
        storage_(live_.storage.value_or(".")),
        threads_(threads),
        world_(comm::Group::world(transport)),
        gpus_(world_),
        backend_(run::make_backend(transport, live_.wants_gpu(), live_.timeout)),
        precision_(live_.wants_gpu() ? cluster::Precision::Bf16 : cluster::Precision::Fp32),
        cluster_(choose_cluster()) {}

  ExitCode run() {
    Acceptance acceptance = live_.burn_in ? burn_in(*live_.burn_in) : run_round(1);
    if (live_.drill) {
      announce("Killing a rank of a training job");
      acceptance.checks.push_back(run_drill(*backend_, threads_, cluster_, live_.timeout));
    }
    ExitCode code = ExitCode::Done;
    if (leads()) {
      Criteria criteria = criteria_;
      if (!criteria.cluster) criteria.cluster = cluster_;
      acceptance = finish(std::move(acceptance), request_, criteria);
      // First, so that a full disk does not lose the answer.
      present(acceptance, request_.output);
      save(acceptance, request_);
      code = exit_code(acceptance);
    }
    return world_.all_gather_value(code).front();
  }

 private:
  bool leads() const { return world_.index() == 0; }
  void announce(std::string_view line) const {
    if (leads()) run::say(line);
  }

  /// The one that training is predicted for.
  cluster::Cluster choose_cluster() const {
    const bool on_gpu = live_.wants_gpu();
    if (const auto& given = criteria_.cluster) {
      const bool has_gpus = given->accelerator.kind == cluster::DeviceKind::Gpu;
      if (has_gpus == on_gpu && given->accelerator.peak.contains(precision_) &&
          (given->gpus == 0 || given->gpus >= world_.size())) {
        return *given;
      }
      announce(has_gpus && !on_gpu ? "Warning: --cluster describes GPUs, but these ranks use CPUs; add --device cuda"
                                   : "Warning: --cluster cannot run this job, so training is held against a probe");
    }
    if (on_gpu) return run::measure_gpus(*backend_, precision_);
    announce("Probing this machine");
    return probe::probe(world_.transport(), threads_, /*refresh=*/true).cluster;
  }

  Acceptance burn_in(Seconds length) {
    const Stopwatch stopwatch;
    Acceptance worst;
    for (int round = 1; round <= 2 || world_.all_gather_value(stopwatch.elapsed()).front() < length; ++round) {
      announce(fmt::format("Round {}, after {} of {}", round, to_string(stopwatch.elapsed()), to_string(length)));
      keep_worst(worst, run_round(round), round);
    }
    return worst;
  }

  Acceptance run_round(int round) {
    announce("Testing memory and GEMMs");
    Checks checks = check_hardware(*backend_, threads_, live_, round);
    gpus_.note_throttling();

    announce("Measuring ranks, links and storage");
    cluster::Survey survey = probe::survey(*backend_, {.shapes = false, .precision = precision_});
    if (const auto trouble = survey_storage(survey)) checks.push_back(*trouble);

    announce("Training");
    std::ranges::move(check_training(*backend_, threads_, cluster_, storage_), std::back_inserter(checks));
    const auto [devices, driver] = gpus_.gather();
    if (driver) checks.push_back(*driver);
    if (!leads()) return {};
    Acceptance acceptance = judge(survey, {.devices = devices}, criteria_.cluster, criteria_.spec);
    acceptance.checks.insert(acceptance.checks.begin(), checks.begin(), checks.end());
    return acceptance;
  }

  /// Storage that cannot be used or breaks is a result, and no reason to lose the others.
  std::optional<Check> survey_storage(cluster::Survey& survey) const {
    Check trouble{.layer = Layer::Storage, .name = "storage_write"};
    try {
      probe::check_storage(storage_, world_.size());
    } catch (const InputError& error) {
      trouble.detail = error.what();
    }
    trouble.detail = std::ranges::max(world_.all_gather_text(trouble.detail));
    if (!trouble.detail.empty()) return trouble;
    try {
      survey.storage = probe::measure_storage(world_, storage_, Seconds(0.5));
      return std::nullopt;
    } catch (const RunError& error) {
      trouble.status = Status::Fail;
      trouble.detail = error.what();
      return trouble;
    }
  }

  const Request& request_;
  const LiveSettings& live_;
  const Criteria& criteria_;
  std::string storage_;
  int threads_;
  comm::Group world_;
  GpuWatch gpus_;
  std::unique_ptr<train::Backend> backend_;
  cluster::Precision precision_;
  cluster::Cluster cluster_;
};

}  // namespace

ExitCode run_live(const Request& request) {
  return run::launch({*request.live, request.command_line}, 2, [&](int ranks) -> run::RankBody {
    const Criteria criteria = load_criteria(request);
    check_live(*request.live, ranks);
    return [&request, criteria](comm::Transport& transport, int threads) {
      return Inspection(transport, threads, request, criteria).run();
    };
  });
}

}  // namespace caravan::accept
