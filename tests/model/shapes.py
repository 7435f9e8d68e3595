"""Odd shapes of every family. A list holds the choices for a key; a random shape takes one of each."""

import random

LAYERS = 5
LEFT_OUT = object()
EITHER = [True, False, LEFT_OUT]
SLIDING, FULL, LINEAR = "sliding_attention", "full_attention", "linear_attention"
SPARSE, HEAVY = "compressed_sparse_attention", "heavily_compressed_attention"


def widths(*keys):
    return {key: list(range(9, 80)) for key in keys}


def sizes(*keys):
    return {key: [4, 6, 10, 14, LEFT_OUT] for key in keys}


TEXT = {"tie_word_embeddings": EITHER, "vocab_size": [101, 257]}
BASE = TEXT | {
    "hidden_size": [48, 72],
    "num_hidden_layers": [LAYERS],
    "num_attention_heads": [6, 12],
    "pad_token_id": [0],
    "attention_bias": EITHER,
    "mlp_bias": EITHER,
}
DENSE = BASE | widths("intermediate_size")
GROUPED = DENSE | {"num_key_value_heads": [1, 2, 3]} | sizes("head_dim")
WINDOWS = {"sliding_window": [8, LEFT_OUT], "layer_types": [[FULL, SLIDING, SLIDING, FULL, FULL], LEFT_OUT]}
TOP_K = {"num_experts_per_tok": [1, 2, 3]}
LOCAL_EXPERTS = TOP_K | {"num_local_experts": [3, 7, LEFT_OUT]}
QWEN_EXPERTS = TOP_K | widths("moe_intermediate_size", "shared_expert_intermediate_size") | {"num_experts": [3, 7]}
QWEN_MIXED = QWEN_EXPERTS | {
    "num_experts": [0, 3, 7],
    "decoder_sparse_step": [1, 2, LEFT_OUT],
    "mlp_only_layers": [[3], [0, 1], LEFT_OUT],
}
DELTA = sizes("linear_key_head_dim", "linear_value_head_dim", "linear_conv_kernel_dim") | {
    "linear_num_key_heads": [1, 3],
    "linear_num_value_heads": [3, 6],
    "full_attention_interval": [2, 3, LEFT_OUT],
    "layer_types": [[FULL, LINEAR, LINEAR, FULL, LINEAR], LEFT_OUT],
}
SHARED_EXPERTS = TOP_K | {
    "moe_intermediate_size": [11, 23],
    "n_routed_experts": [8, 24],
    "n_shared_experts": [0, 1, 3, LEFT_OUT],
    "first_k_dense_replace": [0, 2, 9, LEFT_OUT],
    "num_nextn_predict_layers": [0, 1, LEFT_OUT],
}
LATENT = DENSE | SHARED_EXPERTS | sizes("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
INDEXER = sizes("q_lora_rank", "index_n_heads", "index_head_dim", "index_topk")
INDEXED = LATENT | INDEXER | {"mlp_layer_types": [["sparse", "dense", "sparse", "dense", "dense"], LEFT_OUT]}

GEMMA4 = {
    "layer_types": [[SLIDING, FULL, SLIDING, SLIDING, SLIDING], [FULL, SLIDING, FULL, SLIDING, FULL]],
    "num_kv_shared_layers": [0, 2, 3, LEFT_OUT],
    "num_global_key_value_heads": [1, 6, LEFT_OUT],
    "hidden_size_per_layer_input": [0, 5, LEFT_OUT],
    "vocab_size_per_layer_input": [103, LEFT_OUT],
    "global_head_dim": [16, LEFT_OUT],
    "attention_k_eq_v": EITHER,
    "use_double_wide_mlp": EITHER,
    "enable_moe_block": EITHER,
    "num_experts": [3, 7],
    "top_k_experts": [2],
    "moe_intermediate_size": [11, 23],
}
NEMOTRON = sizes("mamba_head_dim", "ssm_state_size", "conv_kernel", "moe_latent_size") | {
    "hybrid_override_pattern": ["M*E-M", "EM-**", LEFT_OUT],
    "mamba_num_heads": [8, 24],
    "n_groups": [1, 2, LEFT_OUT],
    "mamba_n_groups": [4, LEFT_OUT],
    "moe_shared_expert_intermediate_size": [13, 31],
    "use_bias": EITHER,
    "use_conv_bias": EITHER,
}
DEEPSEEK_V4 = sizes("o_lora_rank", "compress_rate_csa", "compress_rate_hca") | {
    "head_dim": [16, 32],
    "o_groups": [2, 3],
    "hc_mult": [1, 3, LEFT_OUT],
    "compress_ratios": [[0, 4, 128, 4, 0, 0], LEFT_OUT],
    "layer_types": [[SPARSE, SLIDING, HEAVY, HEAVY, SPARSE], LEFT_OUT, LEFT_OUT],
    "intermediate_size": [19, LEFT_OUT],
}
LLAMA4 = {
    "intermediate_size_mlp": [33, 55],
    "interleave_moe_layer_step": [1, 2, LEFT_OUT],
    "moe_layers": [[], [0, 3], LEFT_OUT, LEFT_OUT],
    "no_rope_layers": [[], [1, 0, 1, 1, 0], LEFT_OUT],
    "use_qk_norm": EITHER,
}

INDEXED_TYPE = "indexed_attention"
MIXED = {"mlp_layer_types": [["sparse", "dense", "sparse", "dense", "dense"], LEFT_OUT]}
ANY_QUERIES = {"q_lora_rank": [None, 7, LEFT_OUT]}
KDA = sizes("linear_head_dim", "linear_num_heads", "linear_conv_kernel_dim") | {
    "layer_types": [[FULL, LINEAR, LINEAR, FULL, LINEAR], LEFT_OUT],
    "linear_attn_config": [
        {"num_heads": 3, "head_dim": 8},
        {"short_conv_kernel_size": 3, "kda_layers": [1, 3, 4], "full_attn_layers": [2, 5]},
        LEFT_OUT,
    ],
}
KIMI = {
    "moe_intermediate_size": [11, 23],
    "num_experts": [8, 24, LEFT_OUT],
    "num_experts_per_token": [1, 3, LEFT_OUT],
    "num_shared_experts": [0, 3, LEFT_OUT],
    "first_k_dense_replace": [0, 2, 9, LEFT_OUT],
}
GLM5 = {
    "hidden_size": [48, 72],
    "num_attention_heads": [6],
    "num_key_value_heads": [6],
    "qk_rope_head_dim": [0, LEFT_OUT],
    "hc_mult": [1, 3, LEFT_OUT],
    "index_topk": [16, 48, LEFT_OUT],
    "index_kpool": [1, 2, 4, LEFT_OUT],
    "index_topk_freq": [2, 3, LEFT_OUT],
    "indexer_types": [["full", "full", "shared", "shared", "full"], LEFT_OUT, LEFT_OUT],
    "layer_types": [["deepseek_sparse_attention", LINEAR, INDEXED_TYPE, FULL, LINEAR], LEFT_OUT],
}
QWEN4 = sizes("hc_lowrank", "indexer_n_heads") | {
    "head_dim": [8, 16],
    "hc_count": [2, 3, LEFT_OUT],
    "indexer_head_dim": [16, 22, LEFT_OUT],
    "indexer_budget": [8, 24, LEFT_OUT],
    "indexer_compress_ratio": [1, 2, LEFT_OUT],
    "full_attention_interval": [3, LEFT_OUT],
    "layer_types": [[LINEAR, LINEAR, INDEXED_TYPE, FULL, LINEAR], LEFT_OUT],
    "ple_layer_ids": [[], [2], [5, 1], LEFT_OUT],
    "ple_embed_dim": [48, 96],
    "ple_conv_kernel_size": [2, LEFT_OUT],
    "ngram_size": [2, 4, LEFT_OUT],
    "heads_per_ngram": [1, 2, LEFT_OUT],
    "ngram_vocab_size_base": [1, 97, 1000],
    "make_ngram_vocab_size_divisible_by": [1, 7, LEFT_OUT],
    "eos_token_id": [1],
}
MINIMAX_M3 = widths("dense_intermediate_size", "shared_intermediate_size") | {
    "head_dim": [8, 16],
    "index_head_dim": [16, 22, LEFT_OUT],
    "index_n_heads": [1, 3, LEFT_OUT],
    "index_block_size": [2, 6, LEFT_OUT],
    "index_topk_blocks": [2, 5, LEFT_OUT],
    "moe_layer_freq": [[0, 1, 0, 1, 1], LEFT_OUT],
    "layer_types": [[INDEXED_TYPE, FULL, "minimax_m3_sparse", FULL, FULL], LEFT_OUT],
    "sparse_attention_config": [
        {"sparse_attention_freq": [0, 1, 1, 0, 1], "sparse_index_dim": 18, "sparse_topk_blocks": 3},
        {"sparse_num_index_heads": 6, "sparse_block_size": 4},
        LEFT_OUT,
    ],
}
MIMO = sizes("v_head_dim") | {"head_dim": [12, 24, LEFT_OUT], "num_key_value_heads": [1, 3]}
SMOLLM3 = {
    "sliding_window": [8],
    "use_sliding_window": EITHER,
    "no_rope_layers": [[0, 1, 1, 0, 1], LEFT_OUT],
    "no_rope_layer_interval": [2, LEFT_OUT],
}

CHOICES = {
    "bloom": TEXT | {"n_embed": [48, LEFT_OUT], "n_layer": [3, LEFT_OUT], "n_head": [2, 4]},
    "deepseek_v2": LATENT | {"q_lora_rank": [None, 7, LEFT_OUT]},
    "deepseek_v3": LATENT | {"q_lora_rank": [None, 7, LEFT_OUT]},
    "deepseek_v32": INDEXED,
    "deepseek_v4": BASE | SHARED_EXPERTS | INDEXER | DEEPSEEK_V4,
    "gemma2": GROUPED | WINDOWS,
    "gemma3_text": GROUPED | WINDOWS,
    "gemma4_text": GROUPED | GEMMA4,
    "glm4_moe": GROUPED | SHARED_EXPERTS | {"use_qk_norm": EITHER},
    "glm4_moe_lite": LATENT | MIXED | ANY_QUERIES,
    "glm5_next_text": INDEXED | KDA | GLM5,
    "glm_moe_dsa": INDEXED | {"index_topk_freq": [2, 3, LEFT_OUT], "index_topk_pattern": ["FSSFS", LEFT_OUT, LEFT_OUT]},
    "gpt2": TEXT | {"n_embd": [48], "n_layer": [3], "n_head": [6], "n_inner": [None, 77], "n_positions": [9, LEFT_OUT]},
    "gpt_neox": DENSE,
    "gpt_oss": GROUPED | WINDOWS | LOCAL_EXPERTS,
    "kimi_linear": DENSE
    | sizes("kv_lora_rank", "qk_nope_head_dim", "qk_rope_head_dim", "v_head_dim")
    | ANY_QUERIES
    | MIXED
    | KDA
    | KIMI,
    "llama": GROUPED | {"num_key_value_heads": [2, None, LEFT_OUT]},
    "llama4_text": GROUPED | LOCAL_EXPERTS | LLAMA4,
    "mimo_v2_flash": GROUPED | WINDOWS | SHARED_EXPERTS | MIXED | MIMO,
    "minimax_m2": GROUPED | LOCAL_EXPERTS,
    "minimax_m3_vl_text": GROUPED | LOCAL_EXPERTS | MIXED | MINIMAX_M3,
    "mistral": GROUPED | {"sliding_window": [8, None, LEFT_OUT]},
    "mistral4": LATENT | MIXED | ANY_QUERIES,
    "ministral3": GROUPED | {"sliding_window": [8, None, LEFT_OUT]},
    "granitemoe": GROUPED | LOCAL_EXPERTS | {"attention_bias": EITHER},
    "ministral": GROUPED | WINDOWS | {"head_dim": [6, 10]},
    "mixtral": GROUPED | LOCAL_EXPERTS,
    "mpt": TEXT | {"d_model": [48], "n_layers": [3], "n_heads": [6], "no_bias": EITHER, "expansion_ratio": [2, 4]},
    "muse_glimmer_text": GROUPED | WINDOWS | {"layer_rope_theta": [[0, 1e4, 1e4, 0, 1e4], LEFT_OUT]},
    "nemotron_h": GROUPED | SHARED_EXPERTS | NEMOTRON,
    "olmo2": GROUPED,
    "olmo3": GROUPED | WINDOWS,
    "olmoe": DENSE | TOP_K | {"num_key_value_heads": [2, LEFT_OUT], "num_experts": [3, 7]},
    "phi3": GROUPED,
    "qwen2": GROUPED | WINDOWS | {"use_sliding_window": [True]},
    "qwen2_moe": GROUPED | QWEN_MIXED | {"qkv_bias": EITHER},
    "qwen3": GROUPED | {"num_key_value_heads": [2, None]},
    "qwen3_5_moe_text": GROUPED | DELTA | QWEN_EXPERTS,
    "qwen3_5_text": GROUPED | DELTA,
    "qwen3_moe": GROUPED | QWEN_MIXED,
    "qwen3_next": GROUPED | DELTA | QWEN_MIXED,
    "qwen3_vl_moe_text": GROUPED | QWEN_MIXED,
    "qwen3_vl_text": GROUPED,
    "qwen4_moe_text": GROUPED | DELTA | QWEN_EXPERTS | QWEN4,
    "qwen4_text": GROUPED | DELTA | QWEN4,
    "smollm3": GROUPED | WINDOWS | SMOLLM3,
}


def random_shape(family, seed):
    choose = random.Random(f"{family} {seed}").choice
    chosen = {key: choose(choices) for key, choices in CHOICES[family].items()}
    return {key: value for key, value in chosen.items() if value is not LEFT_OUT}
