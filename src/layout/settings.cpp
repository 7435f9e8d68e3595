#include "layout/settings.h"

#include "cluster/cluster.h"
#include "model/model.h"

namespace caravan::layout {

void list_settings(Settings& settings, Layout& layout) {
  // What holds for one that is left out depends on the command, so the help shows no defaults.
  const auto add = [&](std::string_view name, auto& field, std::string_view placeholder, std::string_view help) {
    return settings.add(name, field, placeholder, help).by_default("");
  };
  using cluster::kMaxGpus;
  using model::kMaxLayers;
  add("--tp", layout.tp, "N", "Tensor parallelism").range(1, kMaxGpus);
  add("--cp", layout.cp, "N", "Context parallelism").range(1, kMaxGpus);
  add("--pp", layout.pp, "N", "Pipeline ranks").range(1, kMaxGpus);
  add("--vpp", layout.vpp, "N", "Chunks of the model on each pipeline rank").range(1, kMaxLayers);
  add("--ep", layout.ep, "N", "Ranks that share out a layer's experts").range(1, kMaxGpus);
  add("--etp", layout.etp, "N", "Tensor parallelism within each expert").range(1, kMaxGpus);
  add("--micro-batch", layout.micro_batch, "N", "Sequences in one pass").range(1, kMaxGlobalBatch);
  add("--zero", layout.zero, "STAGE", "Shard 1: the optimizer state, 2: gradients too, 3: weights too").range(0, 3);
  add("--shard-degree", layout.shard_degree, "N", "Data-parallel ranks that ZeRO shards over (HSDP); 0 for all")
      .range(0, kMaxGpus)
      .newly_stored();
  add("--recompute", layout.recompute, "MODE", "{}");
  add("--offload", layout.offload, "WHAT", "{}");
  add("--[no-]sequence-parallel", layout.sequence_parallel, "",
      "Split the tokens wherever --tp does not split the width")
      .by_default("on");
  add("--schedule", layout.schedule, "NAME", "{}");
  add("--order", layout.order, "NAME", "Of the groups on the ranks: {}");
  add("--layers-per-chunk", layout.layers_per_chunk, "LIST", "Such as 7,8,8,7").range(0, kMaxLayers);
  add("--recomputed-per-chunk", layout.recomputed_per_chunk, "LIST",
      "How many of each chunk's layers are recomputed in full")
      .range(0, kMaxLayers);
}

void list_choices(Settings& settings, LayoutChoices& choices, std::string_view unset) {
  settings.group(fmt::format("Layout ({})", unset));
  settings.include(choices);
}

LayoutChoices fixed_to(const Layout& layout) {
  LayoutChoices choices = all_given(layout);
  for (const auto list : {&Layout::layers_per_chunk, &Layout::recomputed_per_chunk}) {
    if ((layout.*list).empty()) choices.clear(list);
  }
  return choices;
}

}  // namespace caravan::layout
