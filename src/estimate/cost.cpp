#include "estimate/cost.h"

#include <algorithm>

#include "layout/grid.h"

namespace caravan::estimate {
namespace {

using layout::Recompute;
using model::Operation;
using schedule::Phase;
using Kind = model::Stream::Kind;

constexpr Bytes kFloat{4};

Cost computing(Seconds forward, Seconds backward) {
  Cost cost;
  cost.forward[Phase::Forward] = forward;
  cost.backward[Phase::Backward] = backward;
  return cost;
}

/// Runs the forward pass again just before the backward pass, and keeps only `kept` in between.
Cost recomputed(Cost cost, Bytes kept) {
  cost.backward[Phase::Backward] += cost.forward[Phase::Forward];
  cost.backward[Phase::AllToAll] += cost.forward[Phase::AllToAll];
  cost.workspace += cost.saved - kept;
  cost.saved = kept;
  return cost;
}

}  // namespace

Cost& Cost::operator+=(const Cost& other) {
  forward += other.forward;
  backward += other.backward;
  saved += other.saved;
  workspace = std::max(workspace, other.workspace);
  dense_parameters += other.dense_parameters;
  expert_parameters += other.expert_parameters;
  return *this;
}

Pricer::Pricer(const Problem& problem, const layout::Layout& layout)
    : problem_(problem),
      device_(problem.cluster.accelerator),
      layout_(layout),
      fabric_(problem.cluster, problem.job.gpus),
      precision_(problem.software.precision),
      tokens_(static_cast<double>(layout.micro_batch) * problem.job.seq) {}

Bytes Pricer::boundary() const { return size(problem_.model.hidden, {}); }

Bytes Pricer::size(std::int64_t width, const Operation& operation) const {
  // A rank receives as many rows as it sends, so expert parallelism does not shrink them.
  return tokens_ * static_cast<double>(operation.top_k * width) * cluster::value_size(precision_);
}

Cost Pricer::plain(const model::Operations& operations) const {
  Cost total;
  for (const Operation& operation : operations) total += price(operation);
  return total;
}

Cost Pricer::layer(const model::Operations& operations) const {
  if (layout_.recompute == Recompute::Full) return recomputed(plain(operations), boundary());
  Cost total = plain(operations);
  if (layout_.recompute == Recompute::None) return total;
  // Selective recomputation redoes norms and activations, so the products after them need not save their input.
  for (const Operation& operation : operations) {
    const auto* stream = std::get_if<model::Stream>(&operation.work);
    if (stream == nullptr || (stream->kind != Kind::Norm && stream->kind != Kind::Activation)) continue;
    total.backward[Phase::Backward] += price(operation).forward.total();
    total.saved -= size(stream->written, operation);
  }
  return total;
}

Cost Pricer::price(const Operation& operation) const {
  Cost cost = std::visit([&](const auto& work) { return price(work, operation); }, operation.work);
  const auto each = static_cast<double>(model::parameters(operation));
  const auto* matmul = std::get_if<model::Matmul>(&operation.work);
  if (operation.routed()) {
    cost.expert_parameters = each * static_cast<double>(operation.experts) / layout_.ep;
  } else if (matmul == nullptr || !matmul->tied || layout_.pp > 1) {
    cost.dense_parameters = each;  // the last stage of a pipeline keeps its own copy of a tied embedding
  }
  return cost;
}

Cost Pricer::price(const model::Matmul& work, const Operation& operation) const {
  const double all_rows = tokens_ * static_cast<double>(operation.top_k);
  const double copies = operation.routed() ? static_cast<double>(operation.experts) / layout_.ep : 1;
  const double count = std::min(copies, all_rows);
  const double rows = all_rows / count;
  const auto in = static_cast<double>(work.in);
  const auto out = static_cast<double>(work.out);
  const auto gemm = [&](double m, double n, double k) { return device_.gemm_time({m, n, k, count}, precision_); };

  Cost cost = computing(gemm(rows, out, in), gemm(rows, in, out) + gemm(out, in, rows));
  const bool fused = operation.routed() && problem_.software.framework.fused_experts;
  const bool reads_tokens = work.in == problem_.model.hidden;
  if (!work.shares_input && !(fused && (gathers_in_place() || !reads_tokens))) cost.saved = size(work.in, operation);
  if (!fused && work.out != problem_.model.vocabulary) cost.workspace = size(work.in + work.out, operation);
  return cost;
}

Cost Pricer::price(const model::Attend& work, const Operation& operation) const {
  const int seq = problem_.job.seq;
  const Flops flops = tokens_ * model::forward_flops(operation, seq, model::Masking::Causal);
  const double keys = model::keys_per_query(work, seq, model::Masking::Causal);
  // The backward pass has five products to the forward's two: it computes the scores again.
  Cost cost =
      computing(device_.attention_time(flops, keys, precision_), device_.attention_time(2.5 * flops, keys, precision_));
  const Bytes inputs = size(work.heads * work.key_dim + work.kv_heads * (work.key_dim + work.value_dim), operation);
  cost.saved = inputs + tokens_ * static_cast<double>(work.heads) * kFloat;
  cost.workspace = 2 * inputs;
  return cost;
}

Cost Pricer::price(const model::Scan& work, const Operation& operation) const {
  return price(model::Stream{Kind::Convolution, work.read, work.written, work.saved}, operation);
}

Cost Pricer::price(const model::Stream& work, const Operation& operation) const {
  if (work.kind == Kind::Permute && gathers_in_place()) return {};
  // The backward pass reads the saved values and one gradient, and writes the other.
  Cost cost = computing(device_.stream_time(size(work.read + work.written, operation)),
                        device_.stream_time(size(work.read + work.written + work.saved, operation)));
  cost.saved = size(work.saved, operation);
  cost.workspace = size(work.read + work.written, operation) * (work.kind == Kind::Permute ? 1.5 : 1);
  return cost;
}

Cost Pricer::price(const model::Exchange& work, const Operation& operation) const {
  Cost cost;
  const layout::Grid grid(layout_, problem_.job);
  cost.forward[Phase::AllToAll] = fabric_.all_to_all(grid.expert(), size(work.width, operation));
  cost.backward = cost.forward;
  return cost;
}

Cost Pricer::price(const model::Lookup& work, const Operation& operation) const {
  const Bytes rows = size(work.width, operation);
  return computing(device_.stream_time(2 * rows), device_.stream_time(3 * rows));
}

Cost Pricer::price(const model::CrossEntropy& work, const Operation& operation) const {
  const Bytes logits = size(work.vocabulary, operation);
  const int chunk = problem_.software.framework.loss_chunk;
  if (chunk > 0) {
    // A chunk's logits turn into their gradient in place, and are gone before the next chunk's exist.
    Cost cost = computing(device_.stream_time(3 * logits), Seconds(0));
    cost.workspace = logits * std::min(1.0, chunk / tokens_);
    return cost;
  }
  const Bytes in_float = tokens_ * static_cast<double>(work.vocabulary) * kFloat;
  Cost cost = computing(device_.stream_time(logits + 3 * in_float), device_.stream_time(logits + 3 * in_float));
  cost.saved = in_float;
  cost.workspace = logits;
  return cost;
}

}  // namespace caravan::estimate
