#include "cli/bench.h"

#include <cmath>

#include "bench/bench_report.h"
#include "cli/commands.h"
#include "cli/options.h"
#include "cluster/cluster_file.h"
#include "estimate/hop_pricer.h"

namespace caravan::cli {
namespace {

OptionGroup machine_options() {
  return {"Machine",
          {{"--ranks", "N", "Ranks to start here (2); leave out under mpirun or srun"},
           {"--cluster", "NAME", "Take switches and NICs from this file or preset, and show the planner's prices"},
           {"--timeout", "TIME", "The longest wait for another rank (10min)"}}};
}

ExitCode predict(const Arguments& arguments) {
  constexpr int kMaxRanks = 16384;
  if (!arguments.has("--cluster") || !arguments.has("--ranks"))
    throw InputError("--predict needs --cluster and --ranks");
  if (arguments.has("--uneven")) throw InputError("--predict prices equal blocks only; leave out --uneven");
  const cluster::Cluster cluster = cluster::load_cluster(arguments["--cluster"]);
  const int ranks = *arguments.count("--ranks", 1, cluster.gpus > 0 ? std::min(cluster.gpus, kMaxRanks) : kMaxRanks);
  const estimate::HopPricer pricer(cluster, ranks, {ranks, 1});
  bench::AllToAllBench bench{pricer.seats(), false};
  for (const std::size_t size : read_sizes(arguments)) {
    const Bytes block(static_cast<double>(size));
    const alltoall::Algorithm algorithm = read_algorithm(arguments).value_or(pricer.cheapest(block));
    bench.sizes.push_back(
        {block, algorithm, pricer.all_to_all(algorithm, block), pricer.all_to_all(alltoall::Algorithm::Vendor, block)});
  }
  print(arguments.has("--json") ? all_to_all_json(bench).indented() + '\n' : all_to_all_text(bench));
  return ExitCode::Done;
}

}  // namespace

std::vector<std::size_t> read_sizes(const Arguments& arguments) {
  std::vector<std::size_t> sizes;
  const std::string list = arguments.text("--sizes").value_or("64,256,1KiB,4KiB,16KiB,32KiB,64KiB,128KiB");
  for (const auto& word : split(list, ',')) {
    const Bytes size = parse_bytes(word, "--sizes");
    if (size < Bytes(1) || size > 64 * kGiB || size.value() != std::floor(size.value())) {
      throw InputError("--sizes has {}, but each must be a whole number of bytes from 1 to 64GiB", quote(word));
    }
    sizes.push_back(static_cast<std::size_t>(size.value()));
  }
  if (sizes.empty()) throw InputError("--sizes is empty");
  return sizes;
}

std::optional<alltoall::Algorithm> read_algorithm(const Arguments& arguments) {
  const std::string name = to_lower(arguments.text("--algorithm").value_or("auto"));
  if (name == "auto") return std::nullopt;
  return parse_name<alltoall::Algorithm>(name, "--algorithm, unless it is auto,");
}

Command bench_alltoall_command() {
  return {"bench alltoall",
          "Time our all-to-all beside the vendor's, by size",
          "mpirun caravan bench alltoall --sizes 64,4KiB,1MiB",
          {{"Exchange",
            {{"--sizes", "LIST", "Bytes for each peer, with commas between (64 to 128KiB)"},
             {"--uneven", "", "Random blocks from 0 to twice the size, as MPI_Alltoallv has them"},
             {"--algorithm", "NAME", "auto, " + values_of<alltoall::Algorithm>() + " (auto)"},
             {"--repeats", "N", "Timed batches of each; the median counts (15)"},
             {"--predict", "", "Run nothing, and give the planner's prices for --ranks of --cluster"}}},
           machine_options(),
           {"Output", {json_option()}}},
          [](const Arguments& arguments) {
            if (!arguments.has("--predict")) hand_over(arguments);
            return predict(arguments);
          }};
}

Command bench_dispatch_command() {
  return {"bench dispatch",
          "Time the dispatch and combine of a Mixture-of-Experts layer",
          "mpirun caravan bench dispatch --experts 256 --top-k 8 --hidden 1024 --tokens 512",
          {{"Layer",
            {{"--experts", "N", "Experts over all ranks (256)"},
             {"--top-k", "N", "Experts for each token, drawn uniformly (8)"},
             {"--hidden", "N", "fp32 values in a token (1024)"},
             {"--tokens", "N", "Tokens on each rank (512)"},
             {"--dispatch", "KIND", "flat or dedup (both, and flat over the vendor's all-to-all)"},
             {"--repeats", "N", "Rounds; the median counts (5)"}}},
           machine_options(),
           {"Output", {json_option()}}},
          [](const Arguments& arguments) -> ExitCode { hand_over(arguments); }};
}

}  // namespace caravan::cli
