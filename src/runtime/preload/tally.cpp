#include "runtime/preload/tally.h"

#include <mpi.h>

#include <cstdio>
#include <mutex>
#include <set>

#include "base/names.h"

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

}  // namespace caravan::preload
