#pragma once

#include "cli/command.h"
#include "cost/offers/offer.h"

namespace caravan::cli {

OptionGroup offer_options();

/// Reads --offers, and with --refresh the downloaded catalogs too. With neither it takes the catalogs of an earlier
/// refresh, or else SkyPilot's own, or else the examples. `paths` count as more of --offers.
offers::Catalog read_catalog(const Arguments& arguments, std::vector<std::string> paths = {});

}  // namespace caravan::cli
