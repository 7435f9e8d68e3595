#pragma once

#include "scaling/law.h"

// A ladder: a user's own small runs on one kind of data, to fit a law to.
namespace caravan::scaling {

struct Rung {
  Training training;
  double loss = 0;
  /// Its row or its folder.
  std::string where;
};

struct Ladder {
  std::string name;
  std::vector<Rung> rungs;
  /// Known of run folders, which must agree in them.
  std::optional<int> vocabulary;
  std::optional<int> seq;
};

/// Each path is a table, a finished run of `train`, or a folder of such runs. Runs on different data are refused.
Ladder read_ladder(const std::vector<std::string>& paths);

/// Refuses a ladder that is too short to say anything.
std::unique_ptr<Law> fit_law(const Ladder& ladder);

}  // namespace caravan::scaling
