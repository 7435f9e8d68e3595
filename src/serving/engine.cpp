#include "serving/engine.h"

#include "base/error.h"
#include "base/presets.h"

namespace caravan::serving {

Engine load_engine(const std::string& argument, const cluster::Accelerator& device) {
  const LayeredToml file = load_layered_toml("engines", "engine", argument);
  if (file.fields["nvidia_only"].flag(false) && device.is_amd())
    throw InputError("{} does not run on {}; name another --engine", file.name, device.name);
  const Field scheduler = file.fields["scheduler"];
  const Field host = file.fields["host"];
  const Field kernels = file.fields["kernels"];
  const Field all_reduce = file.fields["all_reduce"];
  const Field routing = file.fields["routing"];
  const auto factor = [](const Field& field) { return field.number(1e-3, 100); };
  const Seconds sequence = host["sequence"].seconds();
  const Seconds sequence_on_amd = host["sequence_on_amd"].seconds();
  Engine engine{.name = file.name,
                .prefill_chunk = static_cast<double>(scheduler["prefill_chunk"].integer({1, 1 << 24})),
                .mixes_prefill = scheduler["mixes_prefill"].flag(),
                .together = scheduler["together"].number(0, 1),
                .request = host["request"].seconds(),
                .step = host["step"].seconds(),
                .sequence = device.is_amd() ? sequence_on_amd : sequence,
                .issue = host["issue"].seconds(),
                .launches = kernels["launches"].number(0, 100),
                .routed_launches = kernels["routed_launches"].number(0, 100),
                .unfused = kernels["unfused"].number(0, 100),
                .unhidden = kernels["unhidden"].number(0, 1),
                .weight_reads = factor(kernels["weight_reads"]),
                .cache_reads = factor(kernels["cache_reads"]),
                .gemm = factor(kernels["gemm"]),
                .expert_gemm = factor(kernels["expert_gemm"]),
                .fp4_gemm = factor(kernels["fp4_gemm"]),
                .widening_gemm = factor(kernels["widening_gemm"]),
                .attention = factor(kernels["attention"]),
                .all_reduce = all_reduce["latency"].seconds(),
                .all_reduce_rate = factor(all_reduce["rate"]),
                .popular_experts = routing["popular_experts"].number(1e-3, 1),
                .load_spread = routing["load_spread"].number(0, 10)};
  file.fields.refuse_unknown_keys();
  return engine;
}

}  // namespace caravan::serving
