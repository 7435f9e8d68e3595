#pragma once

#include "base/settings.h"
#include "layout/layout.h"

namespace caravan::layout {

void list_settings(Settings& settings, Layout& layout);

/// As a group of flags. `unset` says what one that is left out means.
void list_choices(Settings& settings, LayoutChoices& choices, std::string_view unset);

/// The choices that give this layout and no other, but for a split of the layers that it leaves to the framework.
LayoutChoices fixed_to(const Layout& layout);

}  // namespace caravan::layout
