// Sparse upcycling (arXiv 2212.05055): every expert starts as a copy of the dense MLP, and a token's weights sum to 1,
// so the model computes what it did. Narrower experts are slices of such a copy, which share a row of the router and so
// are chosen together (arXiv 2410.07524).
#include <ATen/ops/empty.h>

#include <regex>

#include "base/progress.h"
#include "data/hub_files.h"
#include "data/tokenizer.h"
#include "model/hub.h"
#include "model/totals.h"
#include "runtime/nn/chunk.h"
#include "runtime/run/commands.h"
#include "runtime/run/model_config.h"
#include "runtime/run/new_folder.h"
#include "runtime/train/model_folder.h"

namespace caravan::run {
namespace {

namespace fs = std::filesystem;

/// A family with experts whose other blocks are a dense family's.
struct Sibling {
  std::string_view dense;
  std::string_view sparse;
  std::string_view architecture;
  std::string_view experts_key = "num_experts";
  std::string_view width_key = "moe_intermediate_size";
  bool has_shared_expert = false;
};

constexpr Sibling kMixtral{"", "mixtral", "MixtralForCausalLM", "num_local_experts", "intermediate_size"};

const Sibling& sibling_of(const model::Config& config, const model::Model& model) {
  static constexpr std::array kQwens{
      Sibling{
          .dense = "qwen2", .sparse = "qwen2_moe", .architecture = "Qwen2MoeForCausalLM", .has_shared_expert = true},
      Sibling{.dense = "qwen3", .sparse = "qwen3_moe", .architecture = "Qwen3MoeForCausalLM"},
      Sibling{.dense = "qwen3_5_text",
              .sparse = "qwen3_5_moe_text",
              .architecture = "Qwen3_5MoeForCausalLM",
              .has_shared_expert = true}};
  if (model.family == "llama" || model.family == "mistral" || model.family == "ministral") return kMixtral;
  const auto* const found = std::ranges::find(kQwens, model.family, &Sibling::dense);
  if (found != kQwens.end()) return *found;
  config.fields["model_type"].refuse("upcycle takes the dense llama, mistral, ministral, qwen2, qwen3 and qwen3_5");
}

void check_sizes(const UpcycleRequest& request, std::int64_t width) {
  if (request.top_k > request.experts)
    throw InputError("--top-k {} cannot be chosen from --experts {}", request.top_k, request.experts);
  for (const auto& [name, count] : {std::pair<std::string_view, std::int64_t>{"--experts", request.experts},
                                    {"--top-k", request.top_k},
                                    {"the MLP's width of", width}}) {
    if (count % request.granularity != 0)
      throw InputError("--granularity {} does not divide {} {}", request.granularity, name, count);
  }
  // A lone expert's weight is always 1, whatever its score.
  if (request.top_k == request.granularity && request.granularity == 1)
    throw InputError("with --top-k 1 the routers would get no gradient from the loss; give 2 or more");
}

/// The two families' defaults differ, so whatever the dense config leaves to them is written out.
model::Config sparse_config(const UpcycleRequest& request, const model::Config& dense, const model::Model& model) {
  const Sibling& sibling = sibling_of(dense, model);
  const model::Numerics numerics = model::read_numerics(dense, model).value();
  const std::int64_t mlp_width = model.find<model::Mlp>()->width;
  check_sizes(request, mlp_width);
  const std::int64_t width = mlp_width / request.granularity;
  Json changes = Json::object({{"model_type", sibling.sparse},
                               {"architectures", std::vector{std::string(sibling.architecture)}},
                               {"vocab_size", model.vocabulary},
                               {"hidden_size", model.hidden},
                               {"num_hidden_layers", model.layer_count()},
                               {"rms_norm_eps", numerics.norm_epsilon},
                               {sibling.experts_key, request.experts},
                               {sibling.width_key, width},
                               {"num_experts_per_tok", request.top_k},
                               {"norm_topk_prob", true},
                               {"router_aux_loss_coef", 0.01}});
  // Those families always have one. It starts with an output of zero.
  if (sibling.has_shared_expert) changes.set("shared_expert_intermediate_size", std::min<std::int64_t>(width, 256));
  if (const auto* const attention = model.find<model::Attention>()) {
    changes.set("num_attention_heads", attention->heads).set("num_key_value_heads", attention->kv_heads);
    changes.set("head_dim", attention->head_dim);
    if (attention->window > 0) changes.set("sliding_window", attention->window);
    if (!dense.fields["rope_parameters"].present()) changes.set("rope_theta", numerics.rope.theta);
  }
  if (model.context == 0) changes.set("max_position_embeddings", model::family_of(model).numerics.value().context);
  return {changed(dense.fields, changes), dense.name};
}

void require_same_attention(const model::Model& dense, const model::Model& sparse) {
  for (int layer = 0; layer < dense.layer_count(); ++layer) {
    if (dense.layers[layer].front() == sparse.layers[layer].front() && !dense.find<model::Mlp>()->bias) continue;
    throw InputError("{} has biases or windows that {}, the family with experts that it would become, cannot have",
                     quote(dense.name), sparse.family);
  }
}

/// Makes each piece of the sparse model from the dense one's weights.
class Copier {
 public:
  Copier(const UpcycleRequest& request, const train::StoredWeights& weights, const nn::ModelArgs& sparse)
      : request_(request), weights_(weights), sparse_(sparse) {}

  at::Tensor operator()(const nn::Piece& piece) const {
    static const std::regex kExpert(R"((.*)\.(?:mlp|block_sparse_moe)\.experts\.(\d+)\.(\w+)\.weight)");
    if (std::smatch parts; std::regex_match(piece.name, parts, kExpert))
      return expert(piece, parts[1], std::stoi(parts[2]), parts[3]).to(weights_.type());
    if (piece.name.ends_with(".gate.weight")) return router(piece).to(weights_.type());
    if (piece.name.find(".shared_expert") == std::string::npos) return read(piece).to(weights_.type_of(piece));
    return draw(piece).mul_(piece.name.ends_with("down_proj.weight") ? 0 : 1).to(weights_.type());
  }

 private:
  at::Tensor read(const nn::Piece& piece) const {
    at::Tensor values = at::empty({nn::element_count(piece.held_shape())});
    weights_.read({train::StateKind::Weights, piece, 0, values});
    return values;
  }
  at::Tensor draw(const nn::Piece& piece) const { return nn::draw(piece, request_.seed, sparse_.init_std); }

  at::Tensor expert(nn::Piece piece, const std::string& layer, int number, const std::string& matrix) const {
    const model::GatedNames& names = sparse_.tensors.expert;
    const auto projection = std::ranges::find(names, matrix) - names.begin();
    const int slices = request_.granularity;
    piece.name = fmt::format("{}.mlp.{}.weight", layer, model::kLlamaGatedNames.at(projection));
    piece.shape[piece.cut_dimension] *= slices;
    piece.share = {number % slices, slices};
    piece.places.clear();
    // A copy's slices share its weight.
    return read(piece).mul_(matrix == names.back() ? slices : 1);
  }

  at::Tensor router(nn::Piece piece) const {
    piece.shape.front() /= request_.granularity;
    return draw(piece).view(piece.shape).repeat_interleave(request_.granularity, 0);
  }

  const UpcycleRequest& request_;
  const train::StoredWeights& weights_;
  const nn::ModelArgs& sparse_;
};

std::string folder_of(const std::string& argument, const model::Config& config) {
  const std::optional<model::HubId> id = model::find_hub_id(argument);
  constexpr data::HubPart kAll = data::HubPart::WeightsAndTokenizer;
  return id ? data::fetch_from_hub(*id, data::find_commit(*id, kAll), kAll) : config.folder;
}

}  // namespace

WrittenModel run_upcycle(const UpcycleRequest& request) {
  model::Config config = text_config(model::find_config(request.model));
  model::Model dense = model::read_model(config);
  sparse_config(request, config, dense);  // what it refuses is better refused before a download
  const std::string source = folder_of(request.model, config);
  const auto weights = source.empty() ? nullptr : train::StoredWeights::open(source, config.fields);
  if (!weights)
    throw InputError("{} has no weights; name a folder with config.json and safetensors", quote(request.model));
  if (dense.tied_embeddings && !weights->tie_head())
    config.fields = changed(config.fields, Json::object({{"tie_word_embeddings", false}}));
  if (!has_mtp_layers(*weights)) config.fields = without_mtp_layers(config.fields);
  dense = model::read_model(config);
  nn::Parameters stored;
  nn::declare_whole_model(dense, nn::read_model_args(config, dense, 1), stored);
  weights->check(stored);

  const model::Config made = sparse_config(request, config, dense);
  const model::Model sparse = model::read_model(made);
  require_same_attention(dense, sparse);
  const nn::ModelArgs model_args = nn::read_model_args(made, sparse, 1);
  nn::Parameters whole_model;
  nn::declare_whole_model(sparse, model_args, whole_model);
  const model::ParameterCount count = model::count_parameters(sparse);
  const fs::path settings = fs::path(source) / "generation_config.json";
  const train::Companions companions{source, data::find_tokenizer({}, source).path, "",
                                     fs::exists(settings) ? read_text(settings) : ""};

  const ProgressNote progress("writing the model");
  const double bytes = static_cast<double>(count.total) * static_cast<double>(c10::elementSize(weights->type()));
  write_new_folder(request.folder, bytes, [&](const fs::path& folder) {
    train::save_weights(whole_model, Copier(request, *weights, model_args), folder);
    train::save_config(made.fields.to_json(), model_args.tensors, weights->type(), false, folder);
    train::save_companions(companions, folder);
  });
  return {request.folder,
          fmt::format("a {} with {} of {} experts and {} active parameters", sparse.family, request.top_k,
                      request.experts, short_count(static_cast<double>(count.active))),
          sparse.family, count.total, !companions.tokenizer.empty()};
}

}  // namespace caravan::run
