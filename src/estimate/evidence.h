#pragma once

#include "estimate/lessons.h"

// How far measured runs, published or the user's, stand behind a prediction.
namespace caravan::estimate {

/// What the layout has that no published run has.
Novelties novelties_of(const Problem& problem, const layout::Layout& layout);
/// Those of them that none of the user's runs has either.
Novelties untried_novelties(const Problem& problem, const layout::Layout& layout);
inline bool resembles_measured_runs(const Problem& problem, const layout::Layout& layout) {
  return untried_novelties(problem, layout).none();
}
/// "experts that are not spread over ranks"
std::string_view describe(Novelty novelty);

/// How far the degrees and the size of the job lie past those of any run, added up.
double doublings_beyond_runs(const Problem& problem, const layout::Layout& layout);
/// How far the software's release lies from those of the runs.
double years_beyond_runs(const Problem& problem);

/// Published runs, a probe or the user's runs stand behind the chip's speed.
bool is_hardware_backed(const Problem& problem);

}  // namespace caravan::estimate
