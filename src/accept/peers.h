#pragma once

#include "accept/acceptance.h"
#include "accept/spec.h"
#include "cluster/survey.h"

// Finding the slow one among parts that should be alike.
namespace caravan::accept {

/// Adds `gemm_speed` and `memory_speed`.
void find_slow_ranks(const cluster::Survey& survey, const Tolerance& tolerance, Acceptance& acceptance);

/// Adds `slow_node` and `slow_link`.
void find_slow_links(const cluster::Survey& survey, const Tolerance& tolerance, Acceptance& acceptance);

/// The upper of the two middle values, which is a healthy one even when half of them are slow. There must be some.
double typical(std::vector<double> speeds);

/// The first few, and how many more there are.
std::string first_few(std::vector<std::string> items);

}  // namespace caravan::accept
