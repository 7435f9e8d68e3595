#pragma once

#include <optional>
#include <string>

#include "layout/framework.h"
#include "layout/layout.h"
#include "model/model.h"

namespace caravan::layout {

/// The first rule that a layout breaks, with the arithmetic that fails; nothing if it can run.
std::optional<std::string> broken_rule(const Layout& layout, const Job& job, const model::Model& model,
                                       const Framework& framework);

/// Throws the broken rule as bad input.
void require_legal(const Layout& layout, const Job& job, const model::Model& model, const Framework& framework);

}  // namespace caravan::layout
