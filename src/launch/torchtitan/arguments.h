#pragma once

#include "launch/target.h"

namespace caravan::launch::torchtitan {

/// In the order of `layout::ScheduleKind`. It has no ZB-H1.
inline constexpr std::array<std::string_view, 6> kSchedules{"GPipe", "1F1B",          "Interleaved1F1B",
                                                            "",      "ZBVZeroBubble", "DualPipeV"};

/// A module that LoRA can target, and the projections that it holds as one.
struct FusedModule {
  std::string_view name;
  std::vector<std::string> projections;
};
const std::vector<FusedModule>& fused_modules();

/// Fields of `Trainer.Config` by their dotted names, with Python for values. A converter's or a transform's name is
/// its class, and its value its keywords.
std::vector<Argument> arguments(const estimate::Problem& problem, const estimate::Plan& plan);

int loss_chunks(const framework::Software& software);

}  // namespace caravan::launch::torchtitan
