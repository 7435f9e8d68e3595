#pragma once

#include <string>

#include "base/json_writer.h"
#include "cluster/survey.h"

// What a probe found. The parts of the survey that did not run are left out of the text, and empty in the JSON.
namespace caravan::probe {

std::string probe_text(const cluster::Cluster& cluster, const cluster::Survey& survey, cluster::Precision precision);
Json probe_json(const cluster::Cluster& cluster, const cluster::Survey& survey, cluster::Precision precision);

}  // namespace caravan::probe
