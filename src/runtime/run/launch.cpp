#include "runtime/run/launch.h"

#include <cstdio>
#include <cstdlib>

#include "base/machine.h"
#include "base/progress.h"
#include "base/units.h"
#include "runtime/comm/thread_transport.h"
#include "runtime/kernels/cpu.h"
#include "runtime/probe/probe.h"
#include "runtime/run/heartbeat.h"
#include "runtime/run/mpirun.h"
#include "runtime/run/signals.h"

#ifdef CARAVAN_WITH_MPI
#include "runtime/comm/mpi_job.h"
#endif

namespace caravan::run {
namespace {

long number_in(const char* variable) {
  const char* const value = std::getenv(variable);
  return value == nullptr ? 0 : std::strtol(value, nullptr, 10);
}

bool started_by_launcher() {
  // A shell inside `srun --pty` has Slurm's and PMI's variables too, but is a step of one task.
  if (number_in("OMPI_COMM_WORLD_SIZE") > 0 || number_in("PMI_SIZE") > 1) return true;
  return number_in("SLURM_STEP_NUM_TASKS") > 1 ||
         (std::getenv("PMIX_RANK") != nullptr && number_in("SLURM_STEP_NUM_TASKS") == 0);
}

ExitCode run_rank(comm::Transport& transport, const RankSettings& request, const RankBody& body) {
  const probe::Hosts hosts(comm::Group::world(transport));
  const int threads = request.threads.value_or(share_of_cores(hosts.ranks_here()));
  kernels::prepare_cpu(threads);
  std::optional<ProgressNote> progress;
  if (transport.rank() == Rank(0)) progress.emplace("working");
  return body(transport, threads);
}

RankBody prepare_here(const Prepare& prepare, int ranks, bool leads = true) {
  std::optional<ProgressNote> progress;
  if (leads) progress.emplace("reading the input");
  return prepare(ranks);
}

ExitCode exit_with(ExitCode code) {
  if (code == ExitCode::Stopped) die_if_interrupted();
  return code;
}

ExitCode run_in_this_process(int ranks, const RankSettings& request, const RankBody& body) {
  ExitCode code = ExitCode::Done;
  comm::run_on_threads(ranks, request.timeout, [&](comm::Transport& transport) {
    const ExitCode own = run_rank(transport, request, body);
    if (transport.rank() == Rank(0)) code = own;
  });
  return code;
}

#ifdef CARAVAN_WITH_MPI

/// Prepares on every rank. If any refuses its input, rank 0 says why and all return nothing.
RankBody prepare_together(comm::Transport& transport, const RankSettings& request, const Prepare& prepare) {
  RankBody body;
  std::string refusal;
  try {
    if (request.ranks && *request.ranks != transport.size()) {
      throw InputError("--ranks is {}, but the launcher started {}; leave the flag out", *request.ranks,
                       transport.size());
    }
    if (transport.size() == 1 && number_in("OMPI_COMM_WORLD_SIZE") == 0 && number_in("SLURM_STEP_NUM_TASKS") > 1) {
      throw InputError("srun started these tasks without joining them into one MPI job; add --mpi=pmix");
    }
    body = prepare_here(prepare, transport.size(), transport.rank() == Rank(0));
  } catch (const InputError& error) {
    refusal = error.what();
  }
  const std::vector<std::string> refusals = comm::Group::world(transport).all_gather_text(refusal);
  for (std::size_t rank = 0; rank < refusals.size(); ++rank) {
    if (refusals[rank].empty()) continue;
    if (transport.rank() == Rank(0)) complain(rank == 0 ? refusal : fmt::format("rank {}: {}", rank, refusals[rank]));
    return nullptr;
  }
  return body;
}

ExitCode join(const RankSettings& request, const Prepare& prepare, int restarts) {
  comm::MpiJob job(request.timeout);
  comm::Transport& transport = job.transport();
  const bool supervised = introduce_rank(transport.rank().value());
  try {
    Heartbeat heartbeat(transport, request.timeout);
    const RankBody body = prepare_together(transport, request, [&](int ranks) {
      if (restarts > 0 && !supervised)
        throw InputError("--restarts works with --ranks; under mpirun or srun, repeat the command");
      return prepare(ranks);
    });
    const ExitCode code = body ? run_rank(transport, request, body) : ExitCode::BadInput;
    comm::Group::world(transport).barrier();  // unlike finalising MPI, it names the rank that is missing
    heartbeat.finish();
    return supervised && code == ExitCode::Failed ? kFailedForGood : code;
  } catch (const std::exception& error) {
    complain(fmt::format("rank {}: {}", transport.rank().value(), error.what()));
    const auto* const own = dynamic_cast<const Error*>(&error);
    job.abort(static_cast<int>(own != nullptr ? own->code() : ExitCode::Failed));
  }
}

#endif

}  // namespace

std::optional<int> ranks_of_outside_launcher() {
  if (!started_by_launcher() || is_supervised()) return std::nullopt;
  for (const char* const variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    if (number_in(variable) > 0) return static_cast<int>(number_in(variable));
  }
  return 1;
}

void say(std::string_view line) { write_beside_progress(stderr, fmt::format("{}\n", line)); }

ExitCode launch(const RanksRequest& request, int default_ranks, const Prepare& prepare, int restarts) {
  const int ranks = request.ranks.value_or(default_ranks);
#ifdef CARAVAN_WITH_MPI
  if (started_by_launcher()) return join(request, prepare, restarts);
  report_interruptions();
  if (ranks > 1 || restarts > 0) {
    prepare_here(prepare, ranks);
    return exit_with(run_under_mpirun(CARAVAN_MPIEXEC, ranks, request.command_line, restarts));
  }
#else
  if (started_by_launcher()) throw InputError("this build has no MPI; use --ranks instead of mpirun or srun");
  if (restarts > 0) throw InputError("--restarts needs a build with MPI");
  report_interruptions();
#endif
  return exit_with(run_in_this_process(ranks, request, prepare_here(prepare, ranks)));
}

}  // namespace caravan::run
