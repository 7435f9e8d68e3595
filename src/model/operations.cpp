#include "model/operations.h"

#include <algorithm>

#include "base/overloaded.h"

namespace caravan::model {
namespace {

using Kind = Stream::Kind;

/// Lists the operations of blocks in the order in which they run.
class Lister {
 public:
  explicit Lister(const Model& model) : model_(model), hidden_(model.hidden) {}

  Operations take() { return std::move(list_); }

  void block(const Block& block) {
    hidden_norm("norm");
    std::visit(*this, block);
    if (model_.residual_dropout) dropout();
    list_.push_back({"residual", Stream{.kind = Kind::Residual, .read = 2 * hidden_, .written = hidden_}});
  }

  void norm(std::string_view name, std::int64_t width, std::int64_t parameters, bool split = false) {
    list_.push_back({name, Stream{Kind::Norm, width, width, width, parameters, split}});
  }

  Matmul& linear(std::string_view name, std::int64_t in, std::vector<Projection> parts, Split split,
                 bool bias = false) {
    Matmul matmul{.in = in, .bias = bias, .split = split, .projections = std::move(parts)};
    for (const Projection& part : matmul.projections) matmul.out += part.out;
    return std::get<Matmul>(list_.emplace_back(Operation{name, std::move(matmul)}).work);
  }

  void embedding() {
    list_.push_back({"embedding", Lookup{model_.vocabulary, hidden_}});
    if (model_.positions > 0) list_.push_back({"positions", Lookup{model_.positions, hidden_, false}});
    if (model_.embedding_norm) hidden_norm("embedding norm");
    if (model_.embedding_dropout) dropout();
  }

  void head(const Model& model, bool borrowed) {
    hidden_norm("final norm");
    list_.push_back(
        {"logits", Matmul{.in = hidden_, .out = model.vocabulary, .split = Split::Output, .tied = borrowed}});
    list_.push_back({"loss", CrossEntropy{model.vocabulary}});
  }

  void operator()(const Attention& block) {
    const std::int64_t queries = block.heads * block.head_dim;
    const std::int64_t keys = block.kv_heads * block.head_dim;
    linear("qkv", hidden_, {{"q_proj", queries}, {"k_proj", keys}, {"v_proj", keys}}, Split::Output, block.qkv_bias);
    if (block.qk_norm) norm("qk norm", queries + keys, 2 * block.head_dim, true);
    if (block.rotary) rotary(queries + keys);
    if (block.sinks) list_.push_back({"sinks", Stream{.kind = Kind::Activation, .parameters = block.heads}});
    list_.push_back({"attention", Attend{block.heads, block.kv_heads, block.head_dim, block.head_dim, block.window,
                                         2 * keys, block.dropout}});
    linear("attention out", queries, {{"o_proj", hidden_}}, Split::Input, block.out_bias);
  }

  void operator()(const LatentAttention& block) {
    const std::int64_t key_dim = block.plain_dim + block.rotary_dim;
    const std::int64_t latent = block.kv_rank + block.rotary_dim;
    if (block.q_rank > 0) {
      linear("q down", hidden_, {{"q_a_proj", block.q_rank}}, Split::None, block.bias);
      norm("q norm", block.q_rank, block.q_rank);
    }
    const Projection queries{block.q_rank > 0 ? "q_b_proj" : "q_proj", block.heads * key_dim};
    linear("q up", block.q_rank > 0 ? block.q_rank : hidden_, {queries}, Split::Output);
    linear("kv down", hidden_, {{"kv_a_proj_with_mqa", latent}}, Split::None, block.bias).shares_input = true;
    norm("kv norm", block.kv_rank, block.kv_rank);
    linear("kv up", block.kv_rank, {{"kv_b_proj", block.heads * (block.plain_dim + block.value_dim)}}, Split::Output);
    rotary(2 * block.heads * key_dim);
    list_.push_back(
        {"attention", Attend{block.heads, block.heads, key_dim, block.value_dim, 0, latent, block.dropout}});
    linear("attention out", block.heads * block.value_dim, {{"o_proj", hidden_}}, Split::Input, block.bias);
  }

  void operator()(const Mlp& block) { feed_forward(block); }

  void operator()(const Moe& block) {
    // The shared experts come first because they gather their input under tensor parallelism, and the router does not.
    const bool shared = block.shared_width > 0;
    if (shared) feed_forward({block.shared_width, block.shared_bias, block.gated});
    if (block.shared_gate) {
      list_.push_back({"shared gate", Matmul{.in = hidden_, .out = 1, .shares_input = shared}});
      list_.push_back({"shared scale", Stream{Kind::Activation, hidden_, hidden_, hidden_}});
    }
    list_.push_back(
        {"router", Matmul{.in = hidden_, .out = block.experts, .bias = block.bias, .shares_input = shared}});
    list_.push_back({"route", Stream{Kind::Route, block.experts, block.experts, block.experts}});

    const std::size_t first_routed = list_.size();
    list_.push_back({"gather", Stream{Kind::Permute, hidden_, hidden_}});
    list_.push_back({"dispatch", Exchange{hidden_}});
    feed_forward({block.width, block.bias, block.gated});
    list_.push_back({"combine", Exchange{hidden_}});
    list_.push_back({"scatter", Stream{Kind::Permute, hidden_, hidden_}});
    for (std::size_t i = first_routed; i < list_.size(); ++i) {
      list_[i].experts = block.experts;
      list_[i].top_k = block.top_k;
    }
  }

 private:
  void rotary(std::int64_t width) { list_.push_back({"rotary", Stream{Kind::Rotary, width, width, 0, 0, true}}); }

  void hidden_norm(std::string_view name) { norm(name, hidden_, model_.norm_bias ? 2 * hidden_ : hidden_); }

  /// The mask takes a byte for each value, which is half of a 16-bit one.
  void dropout() { list_.push_back({"dropout", Stream{Kind::Dropout, hidden_, hidden_, hidden_ / 2}}); }

  void feed_forward(const Mlp& mlp) {
    std::vector<Projection> parts{{"up_proj", mlp.width}};
    if (mlp.gated) parts.insert(parts.begin(), {"gate_proj", mlp.width});
    const std::int64_t up = linear("up", hidden_, std::move(parts), Split::Output, mlp.bias).out;
    list_.push_back({"activation", Stream{Kind::Activation, up, mlp.width, up, 0, true}});
    linear("down", mlp.width, {{"down_proj", hidden_}}, Split::Input, mlp.bias);
  }

  const Model& model_;
  std::int64_t hidden_;
  Operations list_;
};

}  // namespace

Operations layer_operations(const Model& model, const Layer& layer) {
  Lister lister(model);
  for (const Block& block : layer) lister.block(block);
  return lister.take();
}

Operations embedding_operations(const Model& model) {
  Lister lister(model);
  lister.embedding();
  return lister.take();
}

Operations head_operations(const Model& model) {
  Lister lister(model);
  lister.head(model, model.tied_embeddings);
  return lister.take();
}

Operations predictor_operations(const Model& model) {
  Lister lister(model);
  for (const Layer& layer : model.predictors) {
    lister.norm("predictor norms", 2 * model.hidden, 2 * model.hidden);
    lister.linear("predictor merge", 2 * model.hidden, {{"eh_proj", model.hidden}}, Split::Output);
    for (const Block& block : layer) lister.block(block);
    lister.head(model, true);
  }
  return lister.take();
}

std::int64_t parameters(const Operation& operation) {
  return std::visit(Overloaded{[](const Matmul& work) { return (work.in + (work.bias ? 1 : 0)) * work.out; },
                               [](const Stream& work) { return work.parameters; },
                               [](const Lookup& work) { return work.entries * work.width; },
                               [](const auto&) { return std::int64_t{0}; }},
                    operation.work);
}

double keys_per_query(const Attend& attend, std::int64_t seq, Masking masking) {
  const auto reach = static_cast<double>(attend.window > 0 ? std::min(attend.window, seq) : seq);
  // The first `reach` queries see half of it on average; the rest see all of it.
  return masking == Masking::Unmasked ? reach : reach - reach * reach / (2 * static_cast<double>(seq));
}

Flops forward_flops(const Operation& operation, std::int64_t seq, Masking masking) {
  double products = 0;
  if (const auto* matmul = std::get_if<Matmul>(&operation.work)) {
    products = static_cast<double>(matmul->in * matmul->out);
  } else if (const auto* attend = std::get_if<Attend>(&operation.work)) {
    const auto width = static_cast<double>(attend->heads * (attend->key_dim + attend->value_dim));
    products = width * keys_per_query(*attend, seq, masking);
  }
  if (const auto* scan = std::get_if<Scan>(&operation.work)) products = static_cast<double>(scan->products);
  return Flops(2 * products * static_cast<double>(operation.top_k));
}

}  // namespace caravan::model
