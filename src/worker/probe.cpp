#include "probe/probe.h"

#include "base/files.h"
#include "cluster/cluster_file.h"
#include "report/run_report.h"
#include "worker/commands.h"
#include "worker/launch.h"

namespace caravan::worker {

ExitCode run_probe(const cli::Arguments& arguments) {
  const auto output = arguments.text("--output");
  const auto body = [&](comm::Transport& transport, int threads) {
    const bool leads = transport.rank() == Rank(0);
    if (leads) say(fmt::format("Probing with {} of {}", counted(transport.size(), "rank"), counted(threads, "thread")));
    const auto [cluster, from_cache] = probe::probe(transport, threads, arguments.has("--refresh"));
    if (!leads) return ExitCode::Done;
    if (from_cache) say("Using the cached result of an earlier probe; --refresh measures again");
    if (output) write_text(*output, "# Measured by caravan probe.\n" + to_toml(cluster));
    cli::print(arguments.has("--json") ? report::probe_json(cluster).set("cached", from_cache).indented() + '\n'
                                       : report::probe_text(cluster));
    return ExitCode::Done;
  };
  return launch(arguments, 2, [&](int /*ranks*/) -> RankBody {
    if (output) check_writable(*output);
    return body;
  });
}

}  // namespace caravan::worker
