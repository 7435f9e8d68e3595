#include <algorithm>
#include <numeric>

#include "base/math.h"
#include "bench/bench_report.h"
#include "cli/bench.h"
#include "cli/typed_command.h"
#include "estimate/hop_pricer.h"
#include "runtime/bench/bench.h"
#include "runtime/comm/all_to_all.h"
#include "runtime/comm/seating.h"
#include "runtime/run/commands.h"
#include "runtime/run/launch.h"

namespace caravan::bench {
namespace {

struct Settings {
  std::vector<std::size_t> sizes;
  bool uneven = false;
  std::optional<alltoall::Algorithm> algorithm;
  int repeats = 1;
  std::optional<cluster::Cluster> cluster;
  bool json = false;
};

/// One rank's buffers. Each byte follows from its block and its place, so the receiver can check it.
class Buffers {
 public:
  Buffers(const comm::Group& world, std::size_t size, bool uneven) : own_(world.index()) {
    const auto length = [&](int from, int to) {
      return static_cast<std::int64_t>(uneven ? mix(mix(size, from), to) % (2 * size + 1) : size);
    };
    std::vector<std::int64_t> sent;
    std::vector<std::int64_t> received;
    for (int peer = 0; peer < world.size(); ++peer) {
      sent.push_back(length(own_, peer));
      received.push_back(length(peer, own_));
    }
    input_.resize(std::reduce(sent.begin(), sent.end()));
    output_.resize(std::reduce(received.begin(), received.end()));
    auto next = input_.begin();
    for (int peer = 0; peer < world.size(); ++peer) {
      for (std::int64_t i = 0; i < sent[peer]; ++i) *next++ = pattern(own_, peer, i);
    }
    parts_ = uneven ? comm::Parts::of_rows(input_.data(), sent, output_.data(), received, 1)
                    : comm::Parts::of_equal_blocks(input_.data(), output_.data(), world.size(), size);
  }

  const comm::Parts& parts() const { return parts_; }

  void check_and_clear() {
    for (int peer = 0; peer < std::ssize(parts_.in); ++peer) {
      for (std::size_t i = 0; i < parts_.in[peer].size(); ++i) {
        if (parts_.in[peer][i] != pattern(peer, own_, i)) throw RunError("byte {} from rank {} arrived wrong", i, peer);
      }
    }
    std::ranges::fill(output_, std::byte{0});
  }

 private:
  static std::byte pattern(int from, int to, std::size_t place) {
    return static_cast<std::byte>((place + (place >> 16U) + 31 * std::size_t(from) + 17 * std::size_t(to)) % 251 + 1);
  }

  int own_;
  std::vector<std::byte> input_;
  std::vector<std::byte> output_;
  comm::Parts parts_;
};

AllToAllSize measure(const comm::Group& world, const alltoall::Seats& seats, const comm::Vendor& vendor,
                     const Settings& settings, std::size_t size) {
  Buffers buffers(world, size, settings.uneven);
  AllToAllSize result{Bytes(static_cast<double>(size))};
  comm::AllToAll all_to_all(world, seats, {settings.algorithm, Seconds(0.5)});
  const auto ours = [&] { result.algorithm = all_to_all.exchange(buffers.parts(), vendor); };
  do ours();
  while (!all_to_all.settled());
  buffers.check_and_clear();

  // Calls follow each other as in nccl-tests, and the two take turns, so that both meet the same noise.
  constexpr Seconds kBatch{0.05};
  const int calls = static_cast<int>(std::clamp(kBatch / time_together(world, ours), 1.0, 1000.0));
  const auto time_batch = [&](const auto& call) {
    return time_together(world,
                         [&] {
                           for (int i = 0; i < calls; ++i) call();
                         }) /
           calls;
  };
  std::vector<Seconds> our_times;
  std::vector<Seconds> vendor_times;
  for (int repeat = 0; repeat < settings.repeats; ++repeat) {
    if (vendor) vendor_times.push_back(time_batch([&] { vendor(buffers.parts()); }));
    if (vendor && repeat + 1 == settings.repeats) buffers.check_and_clear();
    our_times.push_back(time_batch(ours));
  }
  buffers.check_and_clear();
  result.time = median(our_times);
  if (vendor) result.vendor_time = median(vendor_times);
  return result;
}

ExitCode bench(comm::Transport& transport, const Settings& settings) {
  const comm::Group world = comm::Group::world(transport);
  const auto largest = static_cast<double>(std::ranges::max(settings.sizes));
  require_memory(world, Bytes(2.0 * largest * world.size()));
  AllToAllBench bench{comm::find_seats(world, settings.cluster ? &*settings.cluster : nullptr)};
  const comm::Vendor vendor = transport.vendor(world.members());
  for (const std::size_t size : settings.sizes)
    bench.sizes.push_back(measure(world, bench.seats, vendor, settings, size));
  if (world.index() != 0) return ExitCode::Done;
  if (settings.cluster) {
    const estimate::HopPricer pricer(*settings.cluster, world.size(), {world.size(), 1});
    for (AllToAllSize& size : bench.sizes) size.predicted_time = pricer.all_to_all(size.algorithm, size.block);
  }
  print(settings.json ? all_to_all_json(bench).indented() + '\n' : all_to_all_text(bench));
  return ExitCode::Done;
}

}  // namespace

ExitCode run_bench_alltoall(const cli::Arguments& arguments) {
  return run::launch(cli::read_request<run::RanksRequest>(arguments), 2, [&](int ranks) -> run::RankBody {
    const Settings settings{
        cli::read_sizes(arguments),           arguments.has("--uneven"),
        cli::read_algorithm(arguments),       arguments.count("--repeats", 1, 1'000'000).value_or(15),
        read_bench_cluster(arguments, ranks), arguments.has("--json")};
    // MPI_Alltoallv counts its displacements in ints.
    if (settings.uneven && 2 * std::ranges::max(settings.sizes) * ranks > INT32_MAX) {
      throw InputError("with --uneven, each of --sizes times the {} must stay below 1GiB", counted(ranks, "rank"));
    }
    return [settings](comm::Transport& transport, int /*threads*/) { return bench(transport, settings); };
  });
}

}  // namespace caravan::bench
