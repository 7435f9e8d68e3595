#include "model/model_report.h"

#include <fmt/core.h>

#include <algorithm>

#include "model/config.h"
#include "model/request.h"

namespace caravan::model {
namespace {

/// `text` with the number in it, or nothing if the number is 0.
std::string if_any(fmt::format_string<std::int64_t&> text, std::int64_t number) {
  return number > 0 ? fmt::format(text, number) : "";
}

std::string describe(const Indexer& b) {
  if (b.top_k == 0) return "";
  return fmt::format(", the best {}{}{} by {}", b.top_k, b.pool > 1 ? if_any(" in groups of {}", b.pool) : "",
                     if_any(" of {} candidates", b.candidates),
                     b.heads > 0 ? "an indexer" : "an earlier layer's indexer");
}

std::string describe(const Attention& b) {
  const std::string keys = b.keys == KeySource::EarlierLayer ? "an earlier layer's" : fmt::format("{} for", b.kv_heads);
  return fmt::format("{}attention, {} heads of {} with {} keys and values{}{}{}{}", b.output_gate ? "gated " : "",
                     b.heads, b.head_dim, keys, if_any(", values of {}", b.value_dim), if_any(", window {}", b.window),
                     if_any(", chunks of {}", b.chunk), describe(b.indexer));
}

std::string describe(const LatentAttention& b) {
  return fmt::format("{}latent attention, {} heads from a latent of {}{}", b.output_gate ? "gated " : "", b.heads,
                     b.kv_rank, describe(b.indexer));
}

std::string describe(const CompressedAttention& b) {
  const std::string summaries =
      b.stride == 0
          ? ""
          : fmt::format(", {}summaries of {}", b.summaries == SummarySource::EarlierLayer ? "an earlier layer's " : "",
                        counted(b.stride, "token"));
  return fmt::format("attention, {} heads of {} with 1 for keys and values, window {}{}{}", b.heads, b.head_dim,
                     b.window, summaries, describe(b.indexer));
}

std::string describe(const DeltaNet& b) {
  return fmt::format("linear attention, {} heads with a state of {} x {}{}", b.value_heads, b.key_dim, b.value_dim,
                     b.decay_rank > 0 ? ", a decay for each channel" : "");
}

std::string describe(const Mamba& b) {
  return fmt::format("Mamba-2, {} heads with a state of {} x {}", b.heads, b.state, b.head_dim);
}

std::string describe(const LayerInput& b) { return fmt::format("per-layer embedding, width {}", b.width); }

std::string describe(const NgramEmbedding& b) {
  return fmt::format("n-gram embedding, {} of {} rows of width {}", b.hashes,
                     short_count(static_cast<double>(b.entries)), b.width);
}

std::string describe(const Mlp& b) { return fmt::format("{}MLP, width {}", b.gated ? "" : "two-matrix ", b.width); }

std::string describe(const Moe& b) {
  return fmt::format("MoE, {} of {} {}experts of width {}{}{}", b.top_k, b.experts, b.gated ? "" : "two-matrix ",
                     b.width, if_any(" on a latent of {}", b.latent), if_any(", and {} shared", b.shared_width));
}

/// Blocks that differ only in what the text leaves out share a row.
Table blocks_table(const std::vector<Layer>& layers) {
  std::vector<std::string> kinds;
  std::vector<int> counts;
  for (const Layer& layer : layers) {
    for (const Block& block : layer) {
      const std::string text = std::visit([](const auto& shape) { return describe(shape); }, block);
      const std::size_t kind = std::ranges::find(kinds, text) - kinds.begin();
      if (kind == kinds.size()) kinds.push_back(text);
      counts.resize(kinds.size());
      ++counts[kind];
    }
  }
  Table table({"", "<"});
  for (std::size_t i = 0; i < kinds.size(); ++i) table.add({fmt::format("{} x", counts[i]), kinds[i]});
  return table;
}

std::string short_and_exact(double count) {
  return fmt::format("{} ({})", short_count(count), with_commas(static_cast<std::int64_t>(count)));
}

Flops causal_flops(const ModelCounts& counts) { return training_flops_per_token(counts.model, counts.seq); }
Flops unmasked_flops(const ModelCounts& counts) {
  return training_flops_per_token(counts.model, counts.seq, Masking::Unmasked);
}

}  // namespace

void list_settings(Settings& settings, CountsRequest& request) {
  settings.group("Options");
  list_model(settings, request.model);
  list_seq(settings, request.seq);
  request.output.list_json(settings);
}

void list_columns(Columns<ModelCounts>& columns) {
  using Row = ModelCounts;
  columns.name("ModelCounts", "A model's parameters, FLOPs and KV cache.");
  columns.add("name", [](const Row& row) { return row.model.name; });
  columns.add("model_type", [](const Row& row) { return row.model.family; });
  columns.add("layers", [](const Row& row) { return row.model.layer_count(); });
  columns.add("parameters", "Parameters", [](const Row& row) { return row.parameters.total; }).format(short_and_exact);
  columns.add("active_parameters", "Active per token", [](const Row& row) { return row.parameters.active; })
      .format(short_and_exact);
  columns.add("expert_parameters", [](const Row& row) { return row.parameters.routed; });
  columns.add("predictors", [](const Row& row) { return std::ssize(row.model.mtp_layers); });
  columns.add("predictor_parameters", [](const Row& row) { return count_mtp_parameters(row.model).total; });
  columns.add("seq", &Row::seq);
  columns.add("flops_per_token", "Training per token", causal_flops).shown([](const Row& row) {
    return fmt::format("{} at sequence {}, causal ({} unmasked)", to_string(causal_flops(row)), row.seq,
                       to_string(unmasked_flops(row)));
  });
  columns.add("unmasked_flops_per_token", unmasked_flops);
  columns
      .add("kv_cache_bytes_per_token", "KV cache per token",
           [](const Row& row) { return kv_cache_per_token(row.model); })
      .format([](double size) { return to_string(Bytes(size)) + " in 16 bits"; });
  columns.add("left_out", "Left out", [](const Row& row) { return row.model.left_out; }).shown([](const Row& row) {
    return join(row.model.left_out);
  });
}

void compose(Document& document, const ModelCounts& counts) {
  const Model& model = counts.model;
  document.section().say(fmt::format("{} ({}): {}, hidden size {}, vocabulary {}{}{}{}", model.name, model.family,
                                     counted(model.layer_count(), "layer"), model.hidden, model.vocabulary,
                                     model.tied_embeddings ? ", tied" : "",
                                     if_any(", {} residual streams", model.streams),
                                     if_any(", attention residuals in blocks of {}", model.layers_per_residual)));
  document.section().table(blocks_table(model.layers));
  document.section().facts(facts_of(counts));
  if (model.mtp_layers.empty()) return;
  document.section()
      .say(fmt::format(
          "Multi-token prediction adds {} with {} parameters, which plans count and the figures above do not:",
          counted(std::ssize(model.mtp_layers), "module"),
          short_count(static_cast<double>(count_mtp_parameters(model).total))))
      .table(blocks_table(model.mtp_layers));
}

ModelCounts run_model(const CountsRequest& request) {
  const Model model = load_model(request.model);
  return {model, choose_seq(request.seq, model), count_parameters(model)};
}

}  // namespace caravan::model
