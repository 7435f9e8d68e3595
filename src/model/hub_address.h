#pragma once

#include <optional>
#include <string_view>

#include "model/hub_id.h"

namespace caravan::model {

/// The id in the web address of a model's page, files or git repository. Nothing for any other text.
std::optional<HubId> id_in_address(std::string_view address);

}  // namespace caravan::model
