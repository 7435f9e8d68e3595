#include "runtime/probe/probe.h"

#include "base/files.h"
#include "cli/typed_command.h"
#include "cluster/cluster_file.h"
#include "cluster/origins.h"
#include "probe/probe_report.h"
#include "runtime/probe/survey.h"
#include "runtime/run/commands.h"
#include "runtime/run/device.h"
#include "runtime/run/launch.h"

namespace caravan::probe {
namespace {

using cluster::Precision;

probe::SurveyOptions read_survey(const cli::Arguments& arguments) {
  const bool full = !arguments.has("--quick");
  const bool on_gpu = cli::read_request<run::RanksRequest>(arguments).wants_gpu();
  const Precision precision =
      arguments.choice<Precision>("--precision").value_or(on_gpu ? Precision::Bf16 : Precision::Fp32);
  if (precision != Precision::Fp32 && (precision != Precision::Bf16 || !on_gpu)) {
    throw InputError("--precision is {}, but a CPU is probed in fp32, and a GPU in bf16 or fp32", name_of(precision));
  }
  return {.members = full,
          .shapes = full,
          .pairs = full,
          .oversubscription = full,
          .collectives = full,
          .storage = arguments.text("--storage"),
          .precision = precision};
}

/// The cluster file. What is not marked here is marked as assumed.
std::string file_text(const cluster::Cluster& cluster, const probe::SurveyOptions& options) {
  const bool on_cpu = cluster.accelerator.kind == cluster::DeviceKind::Cpu;
  cluster::Origins origins;
  const auto mark = [&](std::string_view table, std::initializer_list<std::string_view> keys,
                        const cluster::Origin& origin = {cluster::Basis::Measured, "probe"}) {
    for (const std::string_view key : keys) origins[fmt::format("{}{}", table, key)] = origin;
  };
  const cluster::Origin listed{cluster::Basis::Nominal, "the system"};
  mark("", {"gpus", "gpus_per_node", "storage_bandwidth"});
  mark("accelerator.", {"name", "kind", "memory"}, listed);
  mark("accelerator.", {"memory_bandwidth", "memory_efficiency", "launch", "backed", "gemm.efficiency", "gemm.edge",
                        "gemm.depth", "attention.efficiency"});
  mark("accelerator.peak.", {name_of(options.precision)});
  if (on_cpu) mark("accelerator.", {"runtime_overhead", "attention.half_length"});
  if (!on_cpu) mark("", {"host_memory"}, listed);
  for (const cluster::Link& link : cluster.links) {
    const std::string table = fmt::format("links.{}.", link.name);
    mark(table, {"kind", "span", "bandwidth", "efficiency", "latency"});
    if (on_cpu) mark(table, {"gap", "busy"});
  }
  return "# Measured by caravan probe.\n" + with_origins(to_toml(cluster), origins);
}

ExitCode probe_rank(const cli::Arguments& arguments, const probe::SurveyOptions& options, comm::Transport& transport,
                    int threads) {
  const bool leads = transport.rank() == Rank(0);
  const bool on_gpu = cli::read_request<run::RanksRequest>(arguments).wants_gpu();
  const bool full = !arguments.has("--quick");
  if (leads)
    run::say(fmt::format("Probing with {} of {}", counted(transport.size(), "rank"), counted(threads, "thread")));
  const std::unique_ptr<train::Backend> backend =
      run::make_backend(transport, on_gpu, cli::read_request<run::RanksRequest>(arguments).timeout);
  auto [cluster, from_cache] = on_gpu ? probe::Probed{run::measure_gpus(*backend, options.precision)}
                                      : probe::probe(transport, threads, full || arguments.has("--refresh"));
  if (leads && from_cache) run::say("Using the cached result of an earlier probe; --refresh measures again");
  if (leads && full) run::say("Surveying the ranks and what joins them");
  const cluster::Survey survey = probe::survey(*backend, options);
  fit_network(survey, cluster);
  if (on_gpu) cluster.host_memory = std::ranges::min(comm::Group::world(transport).collect(machine_memory()));
  // Before the storage goes in, since a later run may read its data from elsewhere.
  if (full && !on_gpu) probe::remember(transport, threads, cluster);
  if (survey.storage) cluster.storage_bandwidth = survey.storage->read;

  const bool corrupt = std::ranges::any_of(survey.collectives, [](auto& curve) { return curve.wrong_values > 0; });
  if (leads) {
    if (arguments.has("--output")) write_text(arguments["--output"], file_text(cluster, options));
    print(arguments.has("--json")
              ? probe_json(cluster, survey, options.precision).set("cached", from_cache).indented() + '\n'
              : probe_text(cluster, survey, options.precision));
    if (corrupt) complain("a collective delivered wrong values");
  }
  return corrupt ? ExitCode::Failed : ExitCode::Done;
}

}  // namespace

ExitCode run_probe(const cli::Arguments& arguments) {
  return run::launch(cli::read_request<run::RanksRequest>(arguments), 2, [&](int ranks) -> run::RankBody {
    const probe::SurveyOptions options = read_survey(arguments);
    if (arguments.has("--output")) check_writable(arguments["--output"]);
    if (options.storage) probe::check_storage(*options.storage, ranks);
    if (cli::read_request<run::RanksRequest>(arguments).wants_gpu()) run::require_gpu();
    return [&arguments, options](comm::Transport& transport, int threads) {
      return probe_rank(arguments, options, transport, threads);
    };
  });
}

}  // namespace caravan::probe
