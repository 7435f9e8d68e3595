#pragma once

#include <string>

#include "cluster/accelerator.h"

namespace caravan::serving {

/// An inference server. presets/engines/vllm.toml says what each value means.
struct Engine {
  std::string name;

  double prefill_chunk = 0;
  bool mixes_prefill = false;
  double together = 0;

  Seconds request;
  Seconds step;
  Seconds sequence;
  Seconds issue;

  double launches = 0;
  double routed_launches = 0;
  double unfused = 0;
  double unhidden = 0;
  double weight_reads = 0;
  double cache_reads = 0;
  double gemm = 0;
  double expert_gemm = 0;
  double fp4_gemm = 0;
  double widening_gemm = 0;
  double attention = 0;

  Seconds all_reduce;
  double all_reduce_rate = 0;

  double popular_experts = 0;
  double load_spread = 0;
};

inline constexpr const char* kDefaultEngine = "vllm";

/// `argument` is a preset or a file.
Engine load_engine(const std::string& argument, const cluster::Accelerator& device);

}  // namespace caravan::serving
