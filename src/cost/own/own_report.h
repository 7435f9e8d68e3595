#pragma once

#include <optional>
#include <string>

#include "base/json_writer.h"
#include "cost/own/comparison.h"
#include "cost/own/sacct.h"

namespace caravan::own {

struct Ownership {
  Site site;
  Comparison comparison;
  std::optional<AccountedUse> usage;

  /// What a job of the accounts costs for each one that completes, with the hours of those that did not.
  std::optional<double> per_completed_job(const Outcome& outcome) const {
    if (!usage || usage->completed_jobs == 0) return std::nullopt;
    return outcome.per_used_hour() * usage->ended_hours() / outcome.supply.speed /
           static_cast<double>(usage->completed_jobs);
  }
};

std::string ownership_text(const Ownership& answer);
std::string ownership_html(const Ownership& answer);
Json ownership_json(const Ownership& answer);
/// A row for each option and year.
std::string ownership_csv(const Ownership& answer);

}  // namespace caravan::own
