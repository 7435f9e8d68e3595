#include "model/model_report.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/report/table.h"
#include "base/text.h"
#include "model/totals.h"

namespace caravan::model {
namespace {

using model::Masking;

/// `text` with the number in it, or nothing if the number is 0.
std::string if_any(fmt::format_string<std::int64_t&> text, std::int64_t number) {
  return number > 0 ? fmt::format(text, number) : "";
}

std::string describe(const model::Indexer& b) {
  if (b.top_k == 0) return "";
  return fmt::format(", the best {} by {}", b.top_k, b.heads > 0 ? "an indexer" : "an earlier layer's indexer");
}

std::string describe(const model::Attention& b) {
  const std::string keys =
      b.keys == model::KeySource::EarlierLayer ? "an earlier layer's" : fmt::format("{} for", b.kv_heads);
  return fmt::format("{}attention, {} heads of {} with {} keys and values{}{}", b.output_gate ? "gated " : "", b.heads,
                     b.head_dim, keys, if_any(", window {}", b.window), if_any(", chunks of {}", b.chunk));
}

std::string describe(const model::LatentAttention& b) {
  return fmt::format("latent attention, {} heads from a latent of {}{}", b.heads, b.kv_rank, describe(b.indexer));
}

std::string describe(const model::CompressedAttention& b) {
  return fmt::format("attention, {} heads of {} with 1 for keys and values, window {}{}{}", b.heads, b.head_dim,
                     b.window, if_any(", summaries of {} tokens", b.stride), describe(b.indexer));
}

std::string describe(const model::DeltaNet& b) {
  return fmt::format("linear attention, {} heads with a state of {} x {}", b.value_heads, b.key_dim, b.value_dim);
}

std::string describe(const model::Mamba& b) {
  return fmt::format("Mamba-2, {} heads with a state of {} x {}", b.heads, b.state, b.head_dim);
}

std::string describe(const model::LayerInput& b) { return fmt::format("per-layer embedding, width {}", b.width); }

std::string describe(const model::Mlp& b) {
  return fmt::format("{}MLP, width {}", b.gated ? "" : "two-matrix ", b.width);
}

std::string describe(const model::Moe& b) {
  return fmt::format("MoE, {} of {} {}experts of width {}{}{}", b.top_k, b.experts, b.gated ? "" : "two-matrix ",
                     b.width, if_any(" on a latent of {}", b.latent), if_any(", and {} shared", b.shared_width));
}

/// Blocks that differ only in what the text leaves out share a row.
std::string blocks_text(const std::vector<model::Layer>& layers) {
  std::vector<std::string> kinds;
  std::vector<int> counts;
  for (const model::Layer& layer : layers) {
    for (const model::Block& block : layer) {
      const std::string text = std::visit([](const auto& shape) { return describe(shape); }, block);
      const std::size_t kind = std::ranges::find(kinds, text) - kinds.begin();
      if (kind == kinds.size()) kinds.push_back(text);
      counts.resize(kinds.size());
      ++counts[kind];
    }
  }
  Table table({"", "<"});
  for (std::size_t i = 0; i < kinds.size(); ++i) table.add({fmt::format("{} x", counts[i]), kinds[i]});
  return table.render();
}

std::string predictors_text(const model::Model& model) {
  if (model.predictors.empty()) return "";
  return fmt::format(
      "\nMulti-token prediction adds {} with {} parameters, which plans count and the figures above do not:\n{}",
      counted(std::ssize(model.predictors), "module"),
      short_count(static_cast<double>(count_predictor_parameters(model).total)), blocks_text(model.predictors));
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
  return fmt::format("{} ({}): {}, hidden size {}, vocabulary {}{}{}\n\n{}\n{}{}", model.name, model.family,
                     counted(model.layer_count(), "layer"), model.hidden, model.vocabulary,
                     model.tied_embeddings ? ", tied" : "", if_any(", {} residual streams", model.streams),
                     blocks_text(model.layers), table.render(), predictors_text(model));
}

Json model_json(const model::Model& model, int seq) {
  const model::ParameterCount count = model::count_parameters(model);
  return Json::object({{"name", model.name},
                       {"model_type", model.family},
                       {"layers", model.layer_count()},
                       {"parameters", count.total},
                       {"active_parameters", count.active},
                       {"expert_parameters", count.routed},
                       {"predictors", std::ssize(model.predictors)},
                       {"predictor_parameters", count_predictor_parameters(model).total},
                       {"seq", seq},
                       {"flops_per_token", training_flops_per_token(model, seq)},
                       {"unmasked_flops_per_token", training_flops_per_token(model, seq, Masking::Unmasked)},
                       {"kv_cache_bytes_per_token", model::kv_cache_per_token(model)},
                       {"left_out", model.left_out}});
}

}  // namespace caravan::model
