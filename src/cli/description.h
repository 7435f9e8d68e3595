#pragma once

#include "base/json_writer.h"
#include "cli/command.h"

namespace caravan::cli {

/// The word that python/generate_types.py calls the program with. It is no part of the interface.
inline constexpr std::string_view kDescriptionRequest = "--describe";

/// Every command's settings, and the columns of every kind of record in their answers.
Json describe(const Program& program);

}  // namespace caravan::cli
