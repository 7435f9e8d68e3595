#pragma once

#include "launch/named_values.h"
#include "launch/reading.h"

namespace caravan::launch::deepspeed {

/// Nothing for a text that is no DeepSpeed config.
std::optional<StatedLaunch> read(const LaunchText& launch);

/// What a config says that also holds under transformers' Trainer. What it leaves "auto" is empty.
struct Engine {
  int stage = 0;
  bool overlaps = false;
  bool offloads_optimizer = false;
  std::optional<cluster::Precision> precision;
  std::optional<cluster::Precision> gradient_precision;
  std::optional<framework::Optimizer> optimizer;
};

/// `section` is the name of the config among the values; empty if they are the config. It passes over all that has no
/// bearing on the cost.
Engine read_engine(NamedValues& values, std::string_view section);

}  // namespace caravan::launch::deepspeed
