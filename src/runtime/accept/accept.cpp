#include "runtime/accept/accept.h"

#include <algorithm>

#include "accept/judge.h"
#include "cli/accept.h"
#include "cli/run_options.h"
#include "cli/typed_command.h"
#include "runtime/accept/accept_gpus.h"
#include "runtime/probe/probe.h"
#include "runtime/probe/storage.h"
#include "runtime/probe/survey.h"
#include "runtime/run/commands.h"
#include "runtime/run/device.h"
#include "runtime/run/launch.h"

namespace caravan::accept {
namespace {

struct Request {
  cli::AcceptRequest terms;
  bool on_gpu = false;
  Seconds timeout;
  HardwareOptions hardware;
  std::string storage;
  std::optional<Seconds> burn_in;
};

Request read_request(const cli::Arguments& arguments, int ranks) {
  Request request{.terms = cli::read_accept_request(arguments),
                  .on_gpu = cli::read_request<run::RanksRequest>(arguments).wants_gpu(),
                  .timeout = cli::read_request<run::RanksRequest>(arguments).timeout,
                  .hardware = read_hardware_options(arguments, ranks),
                  .storage = arguments.text("--storage").value_or("."),
                  .burn_in = cli::read_positive_time(arguments, "--burn-in")};
  if (request.on_gpu) run::require_gpu();
  if (arguments.has("--storage")) probe::check_storage(request.storage, ranks);
  return request;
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
  Inspection(comm::Transport& transport, int threads, const Request& request)
      : request_(request),
        threads_(threads),
        world_(comm::Group::world(transport)),
        gpus_(world_),
        backend_(run::make_backend(transport, request.on_gpu, request.timeout)),
        precision_(request.on_gpu ? cluster::Precision::Bf16 : cluster::Precision::Fp32),
        cluster_(choose_cluster()) {}

  ExitCode run(const cli::Arguments& arguments) {
    Acceptance acceptance = request_.burn_in ? burn_in(*request_.burn_in) : run_round(1);
    if (arguments.has("--drill")) {
      announce("Killing a rank of a training job");
      acceptance.checks.push_back(run_drill(*backend_, threads_, cluster_, request_.timeout));
    }
    ExitCode code = ExitCode::Done;
    if (leads()) {
      cli::AcceptRequest terms = request_.terms;
      if (!terms.cluster) terms.cluster = cluster_;
      code = cli::finish_acceptance(arguments, terms, std::move(acceptance));
    }
    return world_.collect(code).front();
  }

 private:
  bool leads() const { return world_.index() == 0; }
  void announce(std::string_view line) const {
    if (leads()) run::say(line);
  }

  /// The one that training is predicted for.
  cluster::Cluster choose_cluster() const {
    const bool on_gpu = request_.on_gpu;
    if (const auto& given = request_.terms.cluster) {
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
    for (int round = 1; round <= 2 || world_.collect(stopwatch.elapsed()).front() < length; ++round) {
      announce(fmt::format("Round {}, after {} of {}", round, to_string(stopwatch.elapsed()), to_string(length)));
      keep_worst(worst, run_round(round), round);
    }
    return worst;
  }

  Acceptance run_round(int round) {
    announce("Testing memory and products");
    const HardwareOptions hardware = round == 1 ? request_.hardware : HardwareOptions{request_.hardware.memory};
    Checks checks = check_hardware(*backend_, threads_, hardware, round);
    gpus_.note_throttling();

    announce("Measuring ranks, links and storage");
    cluster::Survey survey = probe::survey(*backend_, {.shapes = false, .precision = precision_});
    if (const auto trouble = survey_storage(survey)) checks.push_back(*trouble);

    announce("Training");
    std::ranges::move(check_training(*backend_, threads_, cluster_, request_.storage), std::back_inserter(checks));
    const auto [devices, driver] = gpus_.gather();
    if (driver) checks.push_back(*driver);
    if (!leads()) return {};
    Acceptance acceptance = judge(survey, {.devices = devices}, request_.terms.cluster, request_.terms.spec);
    acceptance.checks.insert(acceptance.checks.begin(), checks.begin(), checks.end());
    return acceptance;
  }

  /// Storage that cannot be used or breaks is a result, and no reason to lose the others.
  std::optional<Check> survey_storage(cluster::Survey& survey) const {
    Check trouble{.layer = Layer::Storage, .name = "storage_write"};
    try {
      probe::check_storage(request_.storage, world_.size());
    } catch (const InputError& error) {
      trouble.detail = error.what();
    }
    trouble.detail = std::ranges::max(world_.collect_text(trouble.detail));
    if (!trouble.detail.empty()) return trouble;
    try {
      survey.storage = probe::measure_storage(world_, request_.storage, Seconds(0.5));
      return std::nullopt;
    } catch (const RunError& error) {
      trouble.status = Status::Fail;
      trouble.detail = error.what();
      return trouble;
    }
  }

  const Request& request_;
  int threads_;
  comm::Group world_;
  GpuWatch gpus_;
  std::unique_ptr<train::Backend> backend_;
  cluster::Precision precision_;
  cluster::Cluster cluster_;
};

}  // namespace

ExitCode run_accept(const cli::Arguments& arguments) {
  return run::launch(cli::read_request<run::RanksRequest>(arguments), 2, [&](int ranks) -> run::RankBody {
    const auto request = std::make_shared<const Request>(read_request(arguments, ranks));
    return [request, &arguments](comm::Transport& transport, int threads) {
      return Inspection(transport, threads, *request).run(arguments);
    };
  });
}

}  // namespace caravan::accept
