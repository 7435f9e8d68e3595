#pragma once

#include "cli/command.h"
#include "cost/goodput/run_forecast.h"

// `--tokens` and its companions, which `plan` and `estimate` share.
namespace caravan::cli {

Option csv_rows_option(const std::string& row);

std::vector<Option> tariff_options();
/// Adds a sentence to `assumed` for each part that was left out.
goodput::Tariff read_tariff(const Arguments& arguments, const cluster::Accelerator& device,
                            std::vector<std::string>& assumed);

/// Of at most 100 years.
std::optional<Seconds> read_time(const Arguments& arguments, const std::string& name);
/// The same, and above zero.
std::optional<Seconds> read_positive_time(const Arguments& arguments, const std::string& name);
void refuse_together(const Arguments& arguments, const std::string& one, const std::string& other);

}  // namespace caravan::cli
