#include "report/model_report.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/overloaded.h"
#include "base/text.h"
#include "model/totals.h"
#include "report/table.h"

namespace caravan::report {
namespace {

using model::Masking;

std::string describe(const model::Block& block) {
  return std::visit(
      Overloaded{[](const model::Attention& b) {
                   return fmt::format("attention, {} heads of {} with {} for keys and values{}", b.heads, b.head_dim,
                                      b.kv_heads, b.window > 0 ? fmt::format(", window {}", b.window) : "");
                 },
                 [](const model::LatentAttention& b) {
                   return fmt::format("latent attention, {} heads from a latent of {}", b.heads, b.kv_rank);
                 },
                 [](const model::Mlp& b) { return fmt::format("MLP, width {}", b.width); },
                 [](const model::Moe& b) {
                   return fmt::format("MoE, {} of {} experts of width {}{}", b.top_k, b.experts, b.width,
                                      b.shared_width > 0 ? fmt::format(", and {} shared", b.shared_width) : "");
                 }},
      block);
}

std::string blocks_text(const model::Model& model) {
  std::vector<model::Block> kinds;
  std::vector<int> counts;
  for (const model::Layer& layer : model.layers) {
    for (const model::Block& block : layer) {
      const std::size_t kind = std::ranges::find(kinds, block) - kinds.begin();
      if (kind == kinds.size()) kinds.push_back(block);
      counts.resize(kinds.size());
      ++counts[kind];
    }
  }
  Table table({"", "<"});
  for (std::size_t i = 0; i < kinds.size(); ++i) table.add({fmt::format("{} x", counts[i]), describe(kinds[i])});
  return table.render();
}

}  // namespace

std::string model_text(const model::Model& model, int seq) {
  const model::ParameterCount count = model::count_parameters(model);
  const auto both = [](std::int64_t n) {
    return fmt::format("{} ({})", short_count(static_cast<double>(n)), with_commas(n));
  };
  Table table({"<", "<"});
  table.add({"Parameters", both(count.total)});
  table.add({"Active per token", both(count.active)});
  table.add({"Training per token",
             fmt::format("{} at sequence {}, causal ({} unmasked)", to_string(training_flops_per_token(model, seq)),
                         seq, to_string(training_flops_per_token(model, seq, Masking::Unmasked)))});
  table.add({"KV cache per token", to_string(model::kv_cache_per_token(model)) + " in 16 bits"});
  if (!model.left_out.empty()) table.add({"Left out", join(model.left_out)});
  return fmt::format("{} ({}): {}, hidden size {}, vocabulary {}{}\n\n{}\n{}", model.name, model.family,
                     counted(model.layer_count(), "layer"), model.hidden, model.vocabulary,
                     model.tied_embeddings ? ", tied" : "", blocks_text(model), table.render());
}

Json model_json(const model::Model& model, int seq) {
  const model::ParameterCount count = model::count_parameters(model);
  return Json::object({{"name", model.name},
                       {"model_type", model.family},
                       {"layers", model.layer_count()},
                       {"parameters", count.total},
                       {"active_parameters", count.active},
                       {"expert_parameters", count.routed},
                       {"seq", seq},
                       {"flops_per_token", training_flops_per_token(model, seq)},
                       {"unmasked_flops_per_token", training_flops_per_token(model, seq, Masking::Unmasked)},
                       {"kv_cache_bytes_per_token", model::kv_cache_per_token(model)},
                       {"left_out", model.left_out}});
}

}  // namespace caravan::report
