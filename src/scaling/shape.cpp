#include "scaling/shape.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/math.h"
#include "model/totals.h"

namespace caravan::scaling {
namespace {

constexpr int kTopK = 8;
/// The feed-forward width that a token passes, over the hidden size.
constexpr int kFeedForward = 3;

/// Four to an octave, so that the heads stay divisible.
int next_hidden(int hidden) { return hidden + std::max(16, static_cast<int>(std::bit_floor<unsigned>(hidden)) / 4); }

/// It gives 2,048 about 28 layers, 4,096 about 46 and 8,192 about 74.
double usual_layers(int hidden) { return std::max(2.0, 0.135 * std::pow(hidden, 0.7)); }

}  // namespace

Json Shape::json() const {
  const int step = static_cast<int>(std::bit_floor<unsigned>(hidden)) / 4;
  const int head_dim = hidden >= 2048 ? 128 : std::clamp(step / 2, 16, 64);
  const int heads = hidden / head_dim;
  Json config =
      Json::object({{"_source", kMadeBySize},
                    {"architectures", std::vector{expansion > 1 ? "Qwen3MoeForCausalLM" : "Qwen3ForCausalLM"}},
                    {"model_type", expansion > 1 ? "qwen3_moe" : "qwen3"},
                    {"vocab_size", vocabulary},
                    {"hidden_size", hidden},
                    {"num_hidden_layers", layers},
                    {"num_attention_heads", heads},
                    {"num_key_value_heads", std::gcd(heads, 8)},
                    {"head_dim", head_dim},
                    {"intermediate_size", kFeedForward * hidden},
                    {"max_position_embeddings", context},
                    {"rope_theta", 1e6},
                    {"rms_norm_eps", 1e-6},
                    {"tie_word_embeddings", hidden < 2048}});
  if (expansion == 1) return config;
  return config.set("num_experts", expansion * kTopK)
      .set("num_experts_per_tok", kTopK)
      .set("moe_intermediate_size", round_up(kFeedForward * hidden / kTopK, hidden >= 1024 ? 128 : 8))
      .set("norm_topk_prob", true)
      .set("router_aux_loss_coef", 0.001);
}

model::Config Shape::config() const {
  const std::string name = fmt::format("{}-{}x{}", expansion > 1 ? "moe" : "dense", hidden, layers);
  return {Field::parse_json(json().on_one_line(), name), name};
}

std::vector<Shape> all_sizes(Shape kind) {
  constexpr int kWidest = 32'768;
  std::vector<Shape> shapes;
  double last = 0;
  for (kind.hidden = 32; kind.hidden <= kWidest; kind.hidden = next_hidden(kind.hidden)) {
    const double usual = usual_layers(kind.hidden);
    const int step = usual >= 32 ? 4 : usual >= 16 ? 2 : 1;
    for (kind.layers = round_up(std::max(2, static_cast<int>(0.75 * usual)), step); kind.layers <= 1.3 * usual + 1;
         kind.layers += step) {
      const double size = training_of(model::read_model(kind.config())).active;
      if (size < 1.04 * last) continue;
      shapes.push_back(kind);
      last = size;
    }
  }
  return shapes;
}

Training training_of(const model::Model& model, double tokens) {
  const model::ParameterCount count = model::count_parameters(model);
  const std::int64_t surplus =
      std::max<std::int64_t>(0, model.vocabulary - kDefaultVocabulary) * model.hidden * (model.tied_embeddings ? 1 : 2);
  const auto* const moe = model.find<model::Moe>();
  return {static_cast<double>(count.active),
          static_cast<double>(count.total),
          moe == nullptr ? 1 : static_cast<double>(moe->experts) / static_cast<double>(moe->top_k),
          tokens,
          INFINITY,
          static_cast<double>(surplus)};
}

double expansion_of(double sparsity) {
  constexpr double kShareInExperts = 0.7;
  return 1 + (sparsity - 1) / kShareInExperts;
}

}  // namespace caravan::scaling
