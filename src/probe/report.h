#pragma once

#include <string>

#include "base/report/document.h"
#include "cluster/survey.h"

namespace caravan::probe {

/// What a probe found. The parts of the survey that did not run are left out of the text, and empty in the JSON.
struct Result {
  cluster::Cluster cluster;
  cluster::Survey survey;
  cluster::Precision precision = cluster::Precision::Fp32;
  /// The cluster is that of an earlier probe.
  bool cached = false;
};
void list_columns(Columns<Result>& columns);
void compose(Document& document, const Result& result);

/// It says of each figure whether it was measured.
std::string to_cluster_file(const Result& result);

}  // namespace caravan::probe
