#pragma once

#include <optional>
#include <string>

#include "base/report/output.h"
#include "cluster/cluster.h"
#include "run/ranks_request.h"

namespace caravan::probe {

struct Request : run::RanksRequest {
  std::optional<std::string> cluster_file;
  std::optional<cluster::Precision> precision;
  std::optional<std::string> storage;
  bool quick = false;
  bool refresh = false;
  Output output;
};
void list_settings(Settings& settings, Request& request);

/// It refuses one that the device is not probed in.
cluster::Precision choose_precision(const Request& request);

}  // namespace caravan::probe
