#include "model/operations.h"

#include <algorithm>

#include "base/overloaded.h"

namespace caravan::model {
namespace {

using Kind = Stream::Kind;

/// Lists the operations of blocks in the order in which they run.
class Lister {
 public:
  explicit Lister(const Model& model) : hidden_(model.hidden) {}

  Operations take() { return std::move(list_); }

  void block(const Block& block) {
    norm("norm", hidden_, hidden_);
    std::visit(*this, block);
    list_.push_back({"residual", Stream{.kind = Kind::Residual, .read = 2 * hidden_, .written = hidden_}});
  }

  void norm(std::string_view name, std::int64_t width, std::int64_t parameters) {
    list_.push_back({name, Stream{Kind::Norm, width, width, width, parameters}});
  }

  void operator()(const Attention& block) {
    const std::int64_t queries = block.heads * block.head_dim;
    const std::int64_t keys = block.kv_heads * block.head_dim;
    list_.push_back({"qkv", Matmul{hidden_, queries + 2 * keys, block.qkv_bias}});
    if (block.qk_norm) norm("qk norm", queries + keys, 2 * block.head_dim);
    rotary(queries + keys);
    list_.push_back(
        {"attention", Attend{block.heads, block.kv_heads, block.head_dim, block.head_dim, block.window, 2 * keys}});
    list_.push_back({"attention out", Matmul{queries, hidden_, block.out_bias}});
  }

  void operator()(const LatentAttention& block) {
    const std::int64_t key_dim = block.plain_dim + block.rotary_dim;
    const std::int64_t latent = block.kv_rank + block.rotary_dim;
    if (block.q_rank > 0) {
      list_.push_back({"q down", Matmul{hidden_, block.q_rank, block.bias}});
      norm("q norm", block.q_rank, block.q_rank);
    }
    list_.push_back({"q up", Matmul{block.q_rank > 0 ? block.q_rank : hidden_, block.heads * key_dim}});
    list_.push_back({"kv down", Matmul{.in = hidden_, .out = latent, .bias = block.bias, .shares_input = true}});
    norm("kv norm", block.kv_rank, block.kv_rank);
    list_.push_back({"kv up", Matmul{block.kv_rank, block.heads * (block.plain_dim + block.value_dim)}});
    rotary(2 * block.heads * key_dim);
    list_.push_back({"attention", Attend{block.heads, block.heads, key_dim, block.value_dim, 0, latent}});
    list_.push_back({"attention out", Matmul{block.heads * block.value_dim, hidden_, block.bias}});
  }

  void operator()(const Mlp& block) { feed_forward(block, false); }

  void operator()(const Moe& block) {
    list_.push_back({"router", Matmul{hidden_, block.experts}});
    list_.push_back({"route", Stream{Kind::Route, block.experts, block.experts, block.experts}});
    if (block.shared_width > 0) feed_forward({block.shared_width}, true);

    const std::size_t first_routed = list_.size();
    list_.push_back({"gather", Stream{Kind::Permute, hidden_, hidden_}});
    list_.push_back({"dispatch", Exchange{hidden_}});
    feed_forward({block.width}, false);
    list_.push_back({"combine", Exchange{hidden_}});
    list_.push_back({"scatter", Stream{Kind::Permute, hidden_, hidden_}});
    for (std::size_t i = first_routed; i < list_.size(); ++i) {
      list_[i].experts = block.experts;
      list_[i].top_k = block.top_k;
    }
  }

 private:
  void rotary(std::int64_t width) { list_.push_back({"rotary", Stream{Kind::Rotary, width, width}}); }

  void feed_forward(const Mlp& mlp, bool shares_input) {
    list_.push_back({"up", Matmul{hidden_, 2 * mlp.width, mlp.bias, shares_input}});
    list_.push_back({"activation", Stream{Kind::Activation, 2 * mlp.width, mlp.width, 2 * mlp.width}});
    list_.push_back({"down", Matmul{mlp.width, hidden_, mlp.bias}});
  }

  std::int64_t hidden_;
  Operations list_;
};

}  // namespace

Operations layer_operations(const Model& model, const Layer& layer) {
  Lister lister(model);
  for (const Block& block : layer) lister.block(block);
  return lister.take();
}

Operations embedding_operations(const Model& model) { return {{"embedding", Lookup{model.vocabulary, model.hidden}}}; }

Operations head_operations(const Model& model) {
  Lister lister(model);
  lister.norm("final norm", model.hidden, model.hidden);
  Operations list = lister.take();
  list.push_back({"logits", Matmul{.in = model.hidden, .out = model.vocabulary, .tied = model.tied_embeddings}});
  list.push_back({"loss", CrossEntropy{model.vocabulary}});
  return list;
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
  return Flops(2 * products * static_cast<double>(operation.top_k));
}

}  // namespace caravan::model
