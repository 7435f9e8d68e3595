#pragma once

#include "cli/command.h"
#include "cost/rent/ranking.h"

// What `rent` reads beyond the offers.
namespace caravan::cli {

OptionGroup workload_options();
rent::Workload read_workload(const Arguments& arguments, model::Model model);

/// The command's job, changed by one value of `--compare`.
Arguments vary(const Arguments& arguments, const std::string& change);

std::vector<OptionGroup> condition_options();
rent::Conditions read_conditions(const Arguments& arguments, const std::vector<offers::Offer>& offers);

}  // namespace caravan::cli
