#include "runtime/probe/probe.h"

#include <algorithm>

#include "base/machine.h"
#include "probe/report.h"
#include "runtime/bench/commands.h"
#include "runtime/probe/survey.h"
#include "runtime/run/device.h"
#include "runtime/run/launch.h"

namespace caravan::probe {
namespace {

Result measure(const Request& request, comm::Transport& transport, int threads) {
  const bool leads = transport.rank() == Rank(0);
  const bool on_gpu = request.wants_gpu();
  const bool full = !request.quick;
  const cluster::Precision precision = choose_precision(request);
  if (leads)
    run::say(fmt::format("Probing with {} of {}", counted(transport.size(), "rank"), counted(threads, "thread")));
  const std::unique_ptr<train::Backend> backend = run::make_backend(transport, on_gpu, request.timeout);
  auto [cluster, from_cache] =
      on_gpu ? Probed{run::measure_gpus(*backend, precision)} : probe(transport, threads, full || request.refresh);
  if (leads && from_cache) run::say("Using the cached result of an earlier probe; --refresh measures again");
  if (leads && full) run::say("Surveying the ranks and what joins them");
  const cluster::Survey found = survey(*backend, {.members = full,
                                                  .shapes = full,
                                                  .pairs = full,
                                                  .oversubscription = full,
                                                  .collectives = full,
                                                  .storage = request.storage,
                                                  .precision = precision});
  fit_network(found, cluster);
  if (on_gpu) cluster.host_memory = std::ranges::min(comm::Group::world(transport).all_gather_value(machine_memory()));
  // Before the storage goes in, since a later run may read its data from elsewhere.
  if (full && !on_gpu) remember(transport, threads, cluster);
  if (found.storage) cluster.storage_bandwidth = found.storage->read;
  return {cluster, found, precision, from_cache};
}

}  // namespace

ExitCode run_probe(const Request& request) {
  return run::launch(request, 2, [&](int ranks) -> run::RankBody {
    choose_precision(request);
    if (request.storage) check_storage(*request.storage, ranks);
    if (request.wants_gpu()) run::require_gpu();
    return [&request](comm::Transport& transport, int threads) {
      const Result result = measure(request, transport, threads);
      const bool corrupt =
          std::ranges::any_of(result.survey.collectives, [](auto& curve) { return curve.wrong_values > 0; });
      if (transport.rank() == Rank(0)) {
        if (request.cluster_file) write_text(*request.cluster_file, to_cluster_file(result));
        present(result, request.output);
        if (corrupt) complain("a collective delivered wrong values");
      }
      return corrupt ? ExitCode::Failed : ExitCode::Done;
    };
  });
}

}  // namespace caravan::probe
