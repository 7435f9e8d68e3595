#include "model/operations.h"

#include <algorithm>

#include "base/overloaded.h"
#include "model/blocks/operation_list.h"

namespace caravan::model {
namespace {

using blocks::Kind;
using blocks::OperationList;

/// The mask takes a byte for each value, which is half of a 16-bit one.
void dropout(OperationList& list) {
  list.add("dropout", MemoryBound{Kind::Dropout, list.hidden(), list.hidden(), list.hidden() / 2});
}

/// Sums the streams into one. A projection of them gives `mixes` weights: for that sum, and for the way back.
void collapse_streams(OperationList& list, const Model& model, std::int64_t mixes, std::int64_t scales) {
  const std::int64_t all = model.residual_width();
  list.norm("stream norm", all, 0);
  list.add("stream weights", Matmul{.in = all, .out = mixes, .bias = true});
  list.add("stream sum", MemoryBound{Kind::Residual, all, model.hidden, mixes, scales});
}

/// Averages the normalised streams through a gate for each channel. `returns` weights bring a block's output back.
void gate_streams(OperationList& list, const Model& model, std::int64_t returns) {
  const std::int64_t all = model.residual_width();
  const std::int64_t rank = model.stream_gate_rank;
  std::vector<Projection> parts{{"input_mix_weight_down", rank}};
  if (returns > 0) parts.push_back({"block_inject_weight", returns});
  list.norm("stream norm", all, all);
  list.linear("stream gate down", all, std::move(parts), Split::None);
  list.linear("stream gate up", rank, {{"input_mix_weight_up", all}}, Split::None);
  list.add("stream sum", MemoryBound{Kind::Residual, 2 * all, model.hidden, all + rank + returns});
}

/// A norm's weights and a learned query score each sum. All layers read the same finished sums, so each saves only the
/// running one.
void attend_to_residuals(OperationList& list, const Model& model) {
  list.add("residual attention",
           MemoryBound{Kind::Residual, model.message_width(), model.hidden, model.hidden, 2 * model.hidden});
}

void append_block(OperationList& list, const Model& model, const Block& block) {
  if (const auto* ngrams = std::get_if<NgramEmbedding>(&block)) return blocks::append(list, *ngrams);
  if (model.stream_gate_rank > 0) {
    gate_streams(list, model, model.streams);
  } else if (model.streams > 0) {
    collapse_streams(list, model, (2 + model.streams) * model.streams, 3);
  }
  if (model.layers_per_residual > 0) attend_to_residuals(list, model);
  if (model.norm_before && !std::holds_alternative<LayerInput>(block)) list.hidden_norm("norm");
  std::visit([&](const auto& shape) { blocks::append(list, shape); }, block);
  if (model.norm_after) list.hidden_norm("output norm");
  if (model.residual_dropout) dropout(list);
  const std::int64_t all = model.residual_width();
  list.add("residual", MemoryBound{Kind::Residual, all + model.hidden, all, model.streams > 0 ? model.hidden : 0});
}

void append_head(OperationList& list, const Model& model, bool borrowed) {
  if (model.stream_gate_rank > 0) {
    gate_streams(list, model, 0);
  } else if (model.streams > 0 && model.weighs_last_streams) {
    collapse_streams(list, model, model.streams, 1);
  } else if (model.streams > 0) {
    list.add("stream sum", MemoryBound{Kind::Residual, model.residual_width(), model.hidden});
  }
  if (model.layers_per_residual > 0) attend_to_residuals(list, model);
  if (model.stream_gate_rank == 0) list.hidden_norm("final norm");
  list.add("logits", Matmul{.in = model.hidden, .out = model.vocabulary, .split = Split::Output, .tied = borrowed});
  list.add("loss", CrossEntropy{model.vocabulary});
}

/// On average over the queries of a sequence, if each sees at most `limit` tokens; 0 for no limit.
double tokens_seen(std::int64_t limit, std::int64_t seq, Masking masking) {
  const auto reach = static_cast<double>(limit > 0 ? std::min(limit, seq) : seq);
  // The first `reach` queries see half of it on average; the rest see all of it.
  return masking == Masking::Unmasked ? reach : reach - reach * reach / (2 * static_cast<double>(seq));
}

}  // namespace

Operations layer_operations(const Model& model, const Layer& layer) {
  OperationList list(model);
  for (const Block& block : layer) append_block(list, model, block);
  return list.take();
}

Operations embedding_operations(const Model& model) {
  OperationList list(model);
  list.add("embedding", Lookup{model.vocabulary, model.hidden});
  if (model.positions > 0) list.add("positions", Lookup{model.positions, model.hidden, false});
  if (model.embedding_norm) list.hidden_norm("embedding norm");
  if (model.embedding_dropout) dropout(list);
  if (const auto* input = model.find<LayerInput>()) {
    const std::int64_t all = input->width * model.layer_count();
    list.add("layer embeddings", Lookup{input->vocabulary, all});
    list.linear("layer inputs", model.hidden, {{"per_layer_model_projection", all}}, Split::None);
    list.norm("layer input norm", all, input->width);
  }
  return list.take();
}

Operations head_operations(const Model& model) {
  OperationList list(model);
  append_head(list, model, model.tied_embeddings);
  return list.take();
}

Operations mtp_operations(const Model& model) {
  OperationList list(model);
  for (const Layer& layer : model.mtp_layers) {
    list.norm("predictor norms", 2 * model.hidden, 2 * model.hidden);
    list.linear("predictor merge", 2 * model.hidden, {{"eh_proj", model.hidden}}, Split::Output);
    for (const Block& block : layer) append_block(list, model, block);
    append_head(list, model, true);
  }
  return list.take();
}

std::int64_t parameters(const Operation& operation) {
  return std::visit(Overloaded{[](const Matmul& work) { return (work.in + (work.bias ? 1 : 0)) * work.out; },
                               [](const MemoryBound& work) { return work.parameters; },
                               [](const Lookup& work) { return work.entries * work.width; },
                               [](const auto&) { return std::int64_t{0}; }},
                    operation.work);
}

double keys_per_query(const CoreAttention& core, std::int64_t seq, Masking masking) {
  if (core.chunk > 0) {
    const auto chunk = static_cast<double>(core.chunk);
    const auto rest = static_cast<double>(seq % core.chunk);
    const double unmasked = chunk - (chunk - rest) * rest / static_cast<double>(seq);
    return masking == Masking::Unmasked ? unmasked : unmasked / 2;
  }
  if (core.stride == 0) return tokens_seen(core.selected > 0 ? core.selected : core.window, seq, masking);
  const double summaries = tokens_seen(core.selected * core.stride, seq, masking) / static_cast<double>(core.stride);
  return summaries + (core.window > 0 ? tokens_seen(core.window, seq, masking) : 0);
}

Flops forward_flops(const Operation& operation, std::int64_t seq, Masking masking) {
  double multiply_adds = 0;
  if (const auto* matmul = std::get_if<Matmul>(&operation.work)) {
    multiply_adds = static_cast<double>(matmul->in * matmul->out);
  } else if (const auto* core = std::get_if<CoreAttention>(&operation.work)) {
    const auto width = static_cast<double>(core->heads * (core->key_dim + core->value_dim));
    multiply_adds = width * keys_per_query(*core, seq, masking);
  }
  if (const auto* scan = std::get_if<Scan>(&operation.work)) multiply_adds = static_cast<double>(scan->multiply_adds);
  return Flops(2 * multiply_adds * static_cast<double>(operation.top_k));
}

}  // namespace caravan::model
