#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "base/report/document.h"
#include "cost/goodput/run_needs.h"
#include "serving/deployment.h"

// The result of `inference`.
namespace caravan::serving {

/// With what its fullest GPU holds.
struct LoadedDeployment : Deployment {
  Bytes weights;
  Bytes cache;
};

/// Of one request, before any copies on several GPUs.
struct CacheSize {
  std::int64_t context = 0;
  Bytes size;
};

struct Serving {
  std::string model;
  std::string accelerator;
  std::string engine;
  Formats formats;
  Requests requests;
  Bytes weights;
  Bytes cache_per_request;
  /// For shorter and longer contexts too.
  std::vector<CacheSize> caches;
  goodput::Tariff tariff;
  /// Best first; at least one.
  std::vector<LoadedDeployment> deployments;
  /// One replica of the best as its batch doubles, if it serves.
  std::vector<Service> batches;
  std::vector<std::string> assumed;

  const LoadedDeployment& best() const { return deployments.front(); }
};

/// "TP8 x PP2", or "DP32 + EP32"
std::string shape_of(Replica replica);

void list_columns(Columns<Serving>& columns);
void compose(Document& document, const Serving& serving);
std::string to_csv(const Serving& serving);

inline ExitCode exit_code(const Serving& serving) {
  return serving.best().serves() ? ExitCode::Done : ExitCode::NothingFits;
}

}  // namespace caravan::serving
