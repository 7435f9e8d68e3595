#include "probe/request.h"

#include "cluster/output_kind.h"

namespace caravan::probe {

using cluster::Precision;

void list_settings(Settings& settings, Request& request) {
  settings.group("Options");
  settings.add("-o,--output", request.cluster_file, "PATH", "The cluster file to write").output(cluster::kClusterFile);
  list_ranks(settings, request, "2, so that messages are measured");
  list_threads(settings, request);
  list_device(settings, request);
  settings.add("--precision", request.precision, "NAME", "What GPUs compute in: {}")
      .choices({"bf16", "fp32"})
      .by_default("bf16");
  settings.add("--storage", request.storage, "DIR",
               "Also measure the storage that holds this folder, which every node must have");
  settings.add("--quick", request.quick, "", "Only what train measures by itself, from the cache if it is there");
  settings.add("--refresh", request.refresh, "", "With --quick: measure again, even if an earlier result is cached");
  list_timeout(settings, request);
  request.output.list_json(settings);
}

Precision choose_precision(const Request& request) {
  if (request.wants_gpu()) return request.precision.value_or(Precision::Bf16);
  if (request.precision == Precision::Bf16)
    throw InputError("--precision is bf16, but a CPU is probed in fp32, and a GPU in bf16 or fp32");
  return Precision::Fp32;
}

}  // namespace caravan::probe
