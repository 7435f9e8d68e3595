#include "run/ranks_request.h"

#include "base/text.h"

namespace caravan::run {

Settings::Row list_ranks(Settings& settings, RankSettings& request, std::string_view by_default) {
  const std::string help = fmt::format("Ranks to start here ({}); leave out under mpirun or srun", by_default);
  return settings.add("--ranks", request.ranks, "N", help).range(1, kMaxLocalRanks);
}

Settings::Row list_threads(Settings& settings, RankSettings& request) {
  return settings.add("--threads", request.threads, "N", "Threads for each rank")
      .range(1, 1024)
      .by_default("its share of the cores");
}

Settings::Row list_device(Settings& settings, RankSettings& request) {
  return settings.add("--device", request.device, "KIND", "cpu, or cuda for one NVIDIA or AMD GPU a rank")
      .by_default("cpu");
}

Settings::Row list_timeout(Settings& settings, RankSettings& request) {
  return settings.add("--timeout", request.timeout, "TIME", "The longest wait for another rank")
      .range(Seconds(1), Seconds(30 * 86400));
}

void list_settings(Settings& settings, RanksRequest& request) {
  list_ranks(settings, request, "2");
  list_threads(settings, request);
  list_device(settings, request);
  list_timeout(settings, request);
}

}  // namespace caravan::run
