#include "model/families/common.h"
#include "model/families/families.h"

namespace caravan::model::families {
namespace {

constexpr const char* kSliding = "sliding_attention";
constexpr const char* kSparse = "compressed_sparse_attention";
constexpr const char* kHeavy = "heavily_compressed_attention";

/// DeepSeek's own configs name each type by its usual stride.
std::string type_of_ratio(const Field& field) {
  const std::int64_t ratio = field.integer({0, kMaxSequence});
  if (ratio != 0 && ratio != 4 && ratio != 128) field.refuse("must be 0, 4 or 128");
  if (ratio == 0) return kSliding;
  return ratio == 4 ? kSparse : kHeavy;
}

/// A list may go on past the last layer, to describe the predictors.
std::vector<std::string> attention_types(const Field& config, int layers) {
  const Field list = config.any_of({"layer_types", "compress_ratios"});
  std::vector<std::string> types;
  for (const Field& item : list.items()) {
    types.push_back(config["layer_types"].present() ? one_of(item, {kSliding, kSparse, kHeavy}) : type_of_ratio(item));
  }
  for (int i = 0; i < layers && !list.present(); ++i) types.emplace_back(i > 2 && i % 2 == 1 ? kSparse : kHeavy);
  if (std::ssize(types) < layers) list.refuse("the model has " + counted(layers, "layer"));
  return types;
}

CompressedAttention compressed_attention(const Field& config, const std::string& type) {
  CompressedAttention attention{.heads = head_count(config["num_attention_heads"], 64),
                                .head_dim = head_size(config["head_dim"], 512),
                                .q_rank = width(config["q_lora_rank"], 1024),
                                .out_groups = head_count(config["o_groups"], 8),
                                .out_rank = width(config["o_lora_rank"], 1024),
                                .window = config["sliding_window"].integer({1, kMaxSequence}, 128),
                                .dropout = drops(config["attention_dropout"])};
  if (const std::int64_t queries = attention.heads * attention.head_dim; queries % attention.out_groups != 0) {
    config["o_groups"].refuse(fmt::format("must divide the {} values of all heads", queries));
  }
  if (type == kSliding) return attention;
  const bool sparse = type == kSparse;
  const std::int64_t stride = config["compress_rates"][type].integer({1, kMaxSequence}, sparse ? 4 : 128);
  attention.stride = config[sparse ? "compress_rate_csa" : "compress_rate_hca"].integer({1, kMaxSequence}, stride);
  if (sparse) attention.indexer = read_indexer(config, 64, 512);
  return attention;
}

}  // namespace

Model deepseek_v4(const Field& config) {
  Model model = skeleton(config, {.vocabulary = 129280, .hidden = 4096, .layers = 43, .heads = 64});
  model.streams = config["hc_mult"].integer({1, 64}, 4);
  const bool has_alias = config["intermediate_size"].present();
  Moe moe = experts_only(config, has_alias ? "intermediate_size" : "moe_intermediate_size", {256, 6, 2048});
  moe.shared_width = moe.width;
  moe.shared_bias = config["mlp_bias"].flag(false);
  if (config["n_shared_experts"].integer({0, 256}, 1) != 1) {
    model.left_out.emplace_back("n_shared_experts (transformers always builds one)");
  }

  std::vector<std::string> types = attention_types(config, model.layer_count());
  const std::size_t layers = model.layers.size();
  types.resize(layers + predictor_count(config), kSliding);
  for (std::size_t i = 0; i < layers; ++i) model.layers[i] = {compressed_attention(config, types[i]), moe};
  for (std::size_t i = layers; i < types.size(); ++i)
    model.predictors.push_back({compressed_attention(config, types[i]), moe});
  return model;
}

}  // namespace caravan::model::families
