#pragma once

#include "estimate/lessons.h"

namespace caravan::learn {

/// How far what holds for one setup holds for another, from 0 to 1.
struct Kinship {
  Kinship(const estimate::Problem& first, const estimate::Problem& second);

  /// The correlation of each factor.
  estimate::ByFactor factors{};
  /// That of what no factor explains, under the same layout.
  double likeness = 0;
  bool same_chip = false;
  bool same_framework = false;
  bool same_model = false;
};

}  // namespace caravan::learn
