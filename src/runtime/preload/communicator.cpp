#include "runtime/preload/communicator.h"

#include <mpi.h>

#include <cstdio>
#include <cstdlib>
#include <limits>
#include <memory>
#include <mutex>
#include <set>

#include "alltoall/discovery.h"
#include "base/names.h"
#include "cluster/cluster_file.h"
#include "runtime/comm/all_to_all.h"

namespace caravan::preload {
namespace {

struct Living {
  std::mutex mutex;
  std::set<Tally*> tallies;
};

int print_all(MPI_Comm /*communicator*/, int /*key*/, void* state, void* /*extra*/) {
  auto& all = *static_cast<Living*>(state);
  const std::lock_guard lock(all.mutex);
  for (Tally* const tally : all.tallies) tally->print_and_clear();
  return MPI_SUCCESS;
}

/// MPI_Finalize need delete no attributes but those of MPI_COMM_SELF. It may be called after static objects have
/// been destroyed, so this one never is.
Living& living() {
  static Living* const kLiving = [] {
    auto* const all = new Living;
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, print_all, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, all);
    return all;
  }();
  return *kLiving;
}

std::optional<std::string> variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr || *value == 0 ? std::nullopt : std::optional<std::string>(value);
}

constexpr Seconds kNever{std::numeric_limits<double>::infinity()};

/// None unless it is asked for: a correct program may keep a rank from a collective for hours.
Seconds read_timeout() {
  const auto text = variable("CARAVAN_TIMEOUT");
  if (!text) return kNever;
  const Seconds timeout = parse_seconds(*text, "CARAVAN_TIMEOUT");
  if (timeout < Seconds(1)) throw InputError("CARAVAN_TIMEOUT is {}, but must be at least 1s", quote(*text));
  return timeout;
}

/// A bad value is refused later, when the other ranks can be told.
Seconds timeout_or_none() {
  try {
    return read_timeout();
  } catch (const Error&) {
    return kNever;
  }
}

std::string describe(const alltoall::Topology& topology) {
  const auto distinct = [&](int alltoall::RankLocation::*label, std::string_view noun) {
    std::set<int> labels;
    for (const alltoall::RankLocation& location : topology) labels.insert(location.*label);
    return counted(std::ssize(labels), noun);
  };
  std::string text =
      fmt::format("{} on {}", counted(std::ssize(topology), "rank"), distinct(&alltoall::RankLocation::node, "node"));
  if (alltoall::count_nodes(topology) == 1) return text;
  return fmt::format("{}, {} and {}", text, distinct(&alltoall::RankLocation::group, "switch group"),
                     distinct(&alltoall::RankLocation::rail, "rail"));
}

int forget(MPI_Comm /*communicator*/, int /*key*/, void* state, void* /*extra*/) {
  auto* const communicator = static_cast<Communicator*>(state);
  // MPI may yet write to the buffers of messages that were given up, so those must stay.
  if (!communicator->broken()) delete communicator;
  return MPI_SUCCESS;
}

}  // namespace

Tally::Tally() {
  const std::lock_guard lock(living().mutex);
  living().tallies.insert(this);
}

Tally::~Tally() {
  const std::lock_guard lock(living().mutex);
  living().tallies.erase(this);
  print_and_clear();
}

void Tally::print_and_clear() {
  for (const auto& [algorithm, calls] : calls_) {
    const auto line = fmt::format("caravan: {} by {}\n", counted(calls, "call"), name_of(algorithm));
    static_cast<void>(std::fputs(line.c_str(), stderr));
  }
  calls_.clear();
}

Communicator& Communicator::of(MPI_Comm communicator) {
  static const int kKey = [] {
    int key = MPI_KEYVAL_INVALID;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &key, nullptr);
    return key;
  }();
  void* state = nullptr;
  int found = 0;
  MPI_Comm_get_attr(communicator, kKey, static_cast<void*>(&state), &found);
  if (found == 0) {
    state = std::make_unique<Communicator>(communicator).release();
    MPI_Comm_set_attr(communicator, kKey, state);
  }
  return *static_cast<Communicator*>(state);
}

Communicator::Communicator(MPI_Comm communicator) : transport_(communicator, timeout_or_none()) {
  const comm::Group group = comm::Group::world(transport_);
  // A launcher may pass variables to some nodes only. Ranks must not differ in these, so rank 0 speaks for all.
  const auto first_ranks = [&](const char* name) { return group.all_gather_text(variable(name).value_or("")).front(); };
  const std::string algorithm = first_ranks("CARAVAN_ALLTOALL");
  const std::string path = first_ranks("CARAVAN_CLUSTER");
  comm::AllToAll::Options options{.tuning = alltoall::kTuningTime};
  std::optional<cluster::Cluster> cluster;
  const auto all_gather = [&](const std::string& text) { return group.all_gather_text(text); };
  alltoall::fail_together(all_gather, [&] {
    read_timeout();
    if (!algorithm.empty() && to_lower(trim(algorithm)) != "auto") {
      options.algorithm = parse_name<alltoall::Algorithm>(algorithm, "CARAVAN_ALLTOALL, unless it is auto,");
    }
    if (!path.empty()) cluster = cluster::load_cluster(path);
  });
  const alltoall::Topology topology = comm::discover_topology(group, cluster ? &*cluster : nullptr);
  if (options.algorithm || alltoall::count_nodes(topology) > 1) all_to_all_.emplace(group, topology, options);
  if (group.index() != 0 || variable("CARAVAN_VERBOSE").value_or("0") == "0") return;
  tally_.emplace();
  const auto line =
      fmt::format("caravan: all-to-all among {}{}\n", describe(topology), worth_it() ? "" : " is left to MPI");
  static_cast<void>(std::fputs(line.c_str(), stderr));
}

int Communicator::pass_on(const std::function<int()>& original) {
  int code = MPI_SUCCESS;
  transport_.call("join an all-to-all", [&] { code = original(); });
  return code;
}

int Communicator::exchange(const comm::Parts& parts, const std::function<int()>& original) {
  int code = MPI_SUCCESS;
  // Tuning may make the call several times, and a later success must not hide a failure.
  const auto vendor = [&](const comm::Parts& /*parts*/) {
    if (const int result = pass_on(original); result != MPI_SUCCESS) code = result;
  };
  const alltoall::Algorithm used = all_to_all_->exchange(parts, vendor);
  if (tally_) tally_->count(used);
  return code;
}

}  // namespace caravan::preload
