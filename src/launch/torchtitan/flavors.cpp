#include "launch/torchtitan/flavors.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace caravan::launch::torchtitan {
namespace {

// Llama 2 and 4 are of earlier releases. Vision encoders are left out.
constexpr Flavor kFlavors[] = {
    {"llama2", "7B", 4096, "llama-2-7b"},
    {"llama2", "70B", 4096, "llama-2-70b"},
    {"llama3", "debugmodel", 131072, "llama-3.1-8b",
     R"("hidden_size": 256, "num_hidden_layers": 6, "num_attention_heads": 16, "num_key_value_heads": 16, )"
     R"("intermediate_size": 768, "vocab_size": 2048)"},
    {"llama3", "1B", 131072, "llama-3.1-8b",
     R"("hidden_size": 2048, "num_hidden_layers": 16, "intermediate_size": 8192, )"
     R"("tie_word_embeddings": true)"},
    {"llama3", "3B", 131072, "llama-3.1-8b",
     R"("hidden_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 24, "intermediate_size": 8192, )"
     R"("tie_word_embeddings": true)"},
    {"llama3", "8B", 131072, "llama-3.1-8b"},
    {"llama3", "70B", 131072, "llama-3.1-70b"},
    {"llama3", "405B", 131072, "llama-3.1-405b"},
    {"llama4", "17Bx16E", 8192, "llama-4-scout"},
    {"llama4", "17Bx128E", 8192, "llama-4-maverick"},
    {"qwen3", "debugmodel", 4096, "qwen3-0.6b", R"("hidden_size": 256, "num_hidden_layers": 8, "vocab_size": 2048)"},
    {"qwen3", "debugmodel_moe", 4096, "qwen3-30b-a3b",
     R"("hidden_size": 256, "num_hidden_layers": 8, "num_attention_heads": 16, "num_key_value_heads": 8, )"
     R"("vocab_size": 2048, "num_experts": 64)"},
    {"qwen3", "0.6B", 40960, "qwen3-0.6b"},
    {"qwen3", "1.7B", 40960, "qwen3-0.6b", R"("hidden_size": 2048, "intermediate_size": 6144)"},
    {"qwen3", "4B", 40960, "qwen3-8b",
     R"("hidden_size": 2560, "intermediate_size": 9728, "tie_word_embeddings": true)"},
    {"qwen3", "8B", 40960, "qwen3-8b"},
    {"qwen3", "14B", 40960, "qwen3-8b",
     R"("hidden_size": 5120, "num_hidden_layers": 40, "num_attention_heads": 40, )"
     R"("intermediate_size": 17408)"},
    {"qwen3", "32B", 40960, "qwen3-32b"},
    {"qwen3", "30B-A3B", 40960, "qwen3-30b-a3b"},
    {"qwen3", "235B-A22B", 40960, "qwen3-235b-a22b"},
    {"qwen3_5", "0.8B", 262144, "qwen3.5-35b-a3b",
     R"("model_type": "qwen3_5_text", "hidden_size": 1024, "num_hidden_layers": 24, )"
     R"("num_attention_heads": 8, "intermediate_size": 3584, "linear_num_value_heads": 16, )"
     R"("tie_word_embeddings": true)"},
    {"qwen3_5", "2B", 262144, "qwen3.5-35b-a3b",
     R"("model_type": "qwen3_5_text", "num_hidden_layers": 24, "num_attention_heads": 8, )"
     R"("intermediate_size": 6144, "linear_num_value_heads": 16, "tie_word_embeddings": true)"},
    {"qwen3_5", "4B", 262144, "qwen3.5-35b-a3b",
     R"("model_type": "qwen3_5_text", "hidden_size": 2560, "num_hidden_layers": 32, )"
     R"("num_key_value_heads": 4, "intermediate_size": 9216, "tie_word_embeddings": true)"},
    {"qwen3_5", "9B", 262144, "qwen3.5-35b-a3b",
     R"("model_type": "qwen3_5_text", "hidden_size": 4096, "num_hidden_layers": 32, )"
     R"("num_key_value_heads": 4, "intermediate_size": 12288)"},
    {"qwen3_5", "27B", 262144, "qwen3.5-35b-a3b",
     R"("model_type": "qwen3_5_text", "hidden_size": 5120, "num_hidden_layers": 64, )"
     R"("num_attention_heads": 24, "num_key_value_heads": 4, "intermediate_size": 17408, )"
     R"("linear_num_value_heads": 48)"},
    {"qwen3_5", "35B-A3B", 262144, "qwen3.5-35b-a3b"},
    {"qwen3_5", "122B-A10B", 262144, "qwen3.5-35b-a3b",
     R"("hidden_size": 3072, "num_hidden_layers": 48, "num_attention_heads": 32, )"
     R"("moe_intermediate_size": 1024, "shared_expert_intermediate_size": 1024, )"
     R"("linear_num_value_heads": 64)"},
    {"qwen3_5", "397B-A17B", 262144, "qwen3.5-35b-a3b",
     R"("hidden_size": 4096, "num_hidden_layers": 60, "num_attention_heads": 32, )"
     R"("moe_intermediate_size": 1024, "shared_expert_intermediate_size": 1024, )"
     R"("linear_num_value_heads": 64, "num_experts": 512, "num_experts_per_tok": 10)"},
    {"deepseek_v3", "debugmodel", 16384, "deepseek-v3",
     R"("hidden_size": 256, "num_hidden_layers": 6, "vocab_size": 2048, "intermediate_size": 1024, )"
     R"("moe_intermediate_size": 256, "n_routed_experts": 8, "num_experts_per_tok": 3, )"
     R"("num_attention_heads": 16, "num_key_value_heads": 16, "q_lora_rank": null, "n_shared_experts": 2, )"
     R"("first_k_dense_replace": 1, "n_group": 1, "topk_group": 1)"},
    {"deepseek_v3", "16B", 16384, "deepseek-v3",
     R"("hidden_size": 2048, "num_hidden_layers": 27, "vocab_size": 102400, "intermediate_size": 10944, )"
     R"("moe_intermediate_size": 1408, "n_routed_experts": 64, "num_experts_per_tok": 6, )"
     R"("num_attention_heads": 16, "num_key_value_heads": 16, "q_lora_rank": null, "n_shared_experts": 2, )"
     R"("first_k_dense_replace": 1, "n_group": 1, "topk_group": 1)"},
    {"deepseek_v3", "236B", 16384, "deepseek-v2", R"("model_type": "deepseek_v3")"},
    {"deepseek_v3", "671B", 16384, "deepseek-v3"},
    {"kimi_k2_7", "moonlight-16B-A3B", 8192, "kimi-k2",
     R"("hidden_size": 2048, "num_hidden_layers": 27, "num_attention_heads": 16, "num_key_value_heads": 16, )"
     R"("q_lora_rank": null, "intermediate_size": 11264, "moe_intermediate_size": 1408, )"
     R"("n_routed_experts": 64, "num_experts_per_tok": 6, "n_shared_experts": 2)"},
    {"kimi_k2_7", "Kimi-K2.5", 262144, "kimi-k2"},
    {"gpt_oss", "debugmodel", 131072, "gpt-oss-20b",
     R"("hidden_size": 256, "num_hidden_layers": 4, "vocab_size": 2048, "num_local_experts": 8)"},
    {"gpt_oss", "20B", 131072, "gpt-oss-20b"},
    {"gpt_oss", "120B", 131072, "gpt-oss-120b"},
};

struct Recipe {
  std::string_view name;
  std::string_view package;
  std::string_view flavor;
  /// In a micro-batch.
  int sequences = 1;
  std::string_view recomputation;
  std::string_view parallelism;
};

constexpr std::string_view kSelective = "DefaultActivationRematConfig()";
constexpr std::string_view kFull = "FullActivationRematConfig()";

constexpr Recipe kRecipes[] = {
    {"llama3_debugmodel", "llama3", "debugmodel", 8, kSelective, "pipeline_parallel_schedule='Interleaved1F1B'"},
    {"llama3_8b", "llama3", "8B", 1, kSelective},
    {"llama3_70b", "llama3", "70B", 8, kFull, "tensor_parallel_degree=8"},
    {"qwen3_debugmodel", "qwen3", "debugmodel", 8, kSelective},
    {"qwen3_moe_debug", "qwen3", "debugmodel_moe", 4, kSelective},
    {"qwen3_0_6b", "qwen3", "0.6B", 4, kSelective},
    {"qwen3_1_7b", "qwen3", "1.7B", 4, kSelective},
    {"qwen3_14b", "qwen3", "14B", 4, kFull},
    {"qwen3_32b", "qwen3", "32B", 2, kFull},
    {"qwen3_30b_a3b", "qwen3", "30B-A3B", 2, kFull},
    {"sft_qwen3_8b_math", "qwen3", "8B", 1, kSelective},
    {"deepseek_v3_debugmodel", "deepseek_v3", "debugmodel", 8, kSelective},
    {"deepseek_v3_16b", "deepseek_v3", "16B", 4, kSelective,
     "pipeline_parallel_schedule='Interleaved1F1B', expert_parallel_degree=8"},
    {"deepseek_v3_671b", "deepseek_v3", "671B", 4, kSelective,
     "pipeline_parallel_schedule='Interleaved1F1B', expert_parallel_degree=2"},
    {"gpt_oss_debugmodel", "gpt_oss", "debugmodel", 8, "None"},
};

constexpr std::string_view kRecipe = R"(
def recipe(seq_len={seq}, parallelism=None, attn_backend=None):
    parallelism = parallelism or ParallelismConfig({parallelism})
    model = torchtitan.models.{package}.build_model_config("{flavor}", seq_len=seq_len)
    seq = model.max_context_length
    training = TrainingConfig(max_context_length=seq, num_tokens_per_microbatch_per_dp_rank={sequences} * seq)
    optim = Optim.Config(optimizer=OptimizersContainer.Config(optimizers=[AdamW.Config()]))
    return Trainer.Config(model=model, parallelism=parallelism, training=training, activation_remat={recomputation},
                          loss=ChunkedLossWrapper.Config(), optim=optim)
)";

}  // namespace

const Flavor* find_flavor(std::string_view package, std::string_view name) {
  const auto* const found = std::ranges::find_if(
      kFlavors, [&](const Flavor& each) { return each.package == package && to_lower(each.name) == to_lower(name); });
  return found == std::end(kFlavors) ? nullptr : found;
}

std::string_view package_in(std::string_view function) {
  const std::vector<std::string_view> parts = split(function, '.');
  const auto found = std::ranges::find(parts, "models");
  return parts.end() - found < 2 ? "" : found[1];
}

std::string recipe_source(std::string_view function) {
  const auto* const recipe = std::ranges::find(kRecipes, function.substr(function.rfind('.') + 1), &Recipe::name);
  if (recipe == std::end(kRecipes) || !function.starts_with("torchtitan_recipes.")) return "";
  return fmt::format(kRecipe, fmt::arg("seq", recipe->flavor.starts_with("debug") ? "2048" : "None"),
                     fmt::arg("parallelism", recipe->parallelism), fmt::arg("package", recipe->package),
                     fmt::arg("flavor", recipe->flavor), fmt::arg("sequences", recipe->sequences),
                     fmt::arg("recomputation", recipe->recomputation));
}

}  // namespace caravan::launch::torchtitan
