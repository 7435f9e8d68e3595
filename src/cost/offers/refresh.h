#pragma once

#include <optional>
#include <string>
#include <vector>

namespace caravan::offers {

/// Downloads SkyPilot's public catalogs into the user's cache. A catalog that fails keeps its
/// old copy and gives a warning, and it is an error if that leaves none at all.
std::vector<std::string> refresh_catalogs();

/// The folder of the refreshed catalogs, or else of SkyPilot's own, if either holds one.
std::optional<std::string> usual_catalogs();

}  // namespace caravan::offers
