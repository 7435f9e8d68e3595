#pragma once

#include "runtime/nn/layers.h"
#include "runtime/train/process_group.h"

namespace caravan::train {

/// Context parallelism as in DeepSpeed-Ulysses (arXiv 2309.14509). Each member has `stretch` consecutive tokens of
/// every sequence, and around attention the members trade tokens for heads. Attention so sees whole sequences, and
/// windows, sinks and packed documents need nothing more.
void add_context_exchanges(const std::shared_ptr<ProcessGroup>& process_group, std::int64_t stretch,
                           nn::Exchanges& exchanges);

}  // namespace caravan::train
