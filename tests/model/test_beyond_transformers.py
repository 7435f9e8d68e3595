"""What transformers cannot check: the families that it lacks, the keys that it ignores, and the plans."""

import json

import pytest
from driver import answer, refusal, run

LING = {
    "model_type": "bailing_moe",
    "architectures": ["BailingMoeV2ForCausalLM"],
    "vocab_size": 157184,
    "hidden_size": 8192,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "first_k_dense_replace": 4,
    "intermediate_size": 18432,
    "num_experts": 256,
    "num_experts_per_tok": 8,
    "num_shared_experts": 1,
    "moe_intermediate_size": 2048,
}
KIMI_K3 = {
    "model_type": "kimi_linear",
    "hidden_size": 7168,
    "num_hidden_layers": 93,
    "attn_res_block_size": 12,
    "num_attention_heads": 96,
    "q_lora_rank": 1536,
    "mla_use_output_gate": True,
    "layer_types": ["full_attention" if i % 4 == 3 or i == 92 else "linear_attention" for i in range(93)],
    "linear_attn_config": {"num_heads": 96, "use_full_rank_gate": True},
    "intermediate_size": 33792,
    "num_experts": 896,
    "num_experts_per_token": 16,
    "num_shared_experts": 2,
    "moe_intermediate_size": 3072,
    "routed_expert_hidden_size": 3584,
    "latent_moe_use_norm": True,
}
V41 = {
    "model_type": "deepseek_v41_text",
    "vocab_size": 129280,
    "hidden_size": 5120,
    "num_hidden_layers": 40,
    "num_attention_heads": 64,
    "q_lora_rank": 1280,
    "compress_ratios": [0] * 2 + [2] * 18 + [1] * 20,
    "kv_source_layer_ids": [2, 8, 14, 20],
    "index_source_layer_ids": [2, 8, 14, *range(20, 40, 4)],
    "n_routed_experts": 384,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 2304,
}
ENGRAM = {
    "engram_layer_ids": [1, 14],
    "engram_num_embeddings": [384006168, 384016682],
    "engram_max_ngram_size": 4,
    "engram_n_heads": 8,
    "engram_head_dim": 256,
}


@pytest.fixture
def saved(tmp_path):
    def save(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return tmp_path

    return save


# The published checkpoints' totals, less the routers' biases, which no gradient trains.
@pytest.mark.parametrize(
    ("config", "parameters"),
    [
        (LING, 999_705_328_640 - 76 * 256),
        ({"model_type": "kimi_k3", "text_config": KIMI_K3}, 2_779_484_476_000 - 92 * 896),
        (V41, 551_566_180_464 - 2 * 40 * 384),
        ({"model_type": "deepseek_v41", "text_config": V41 | ENGRAM}, 748_494_684_784 - 2 * 40 * 384),
    ],
)
def test_a_published_shape_has_its_published_size(saved, config, parameters):
    assert answer("model", saved(config))["parameters"] == parameters


def test_a_token_uses_only_its_rows_of_an_ngram_table(saved):
    without, with_tables = (answer("model", saved(config)) for config in (V41, V41 | ENGRAM))
    row, streams = 24 * 256, 4 * 5120
    projection = row * (streams + 5120)
    assert with_tables["active_parameters"] - without["active_parameters"] == 2 * (row + projection + 2 * streams)
    assert with_tables["flops_per_token"] - without["flops_per_token"] == pytest.approx(2 * 6 * projection)


def test_shared_summaries_are_cached_once(saved):
    summaries = (3 / 2 + 1) * (512 + 128)
    assert answer("model", saved(V41))["kv_cache_bytes_per_token"] == 2 * (40 * 512 + summaries)


@pytest.mark.parametrize(
    ("config", "scores"),
    [
        ({"model_type": "qwen4_text"}, 10 * 16 * 256 / 4),
        ({"model_type": "glm5_next_text"}, 11 * 32 * 128 / 16),
        ({"model_type": "minimax_m3_vl_text", "layer_types": ["indexed_attention"] * 60}, 60 * 4 * 128),
        (V41, (3 / 2 + 5) * 32 * 128),
        (
            V41 | {"candidate_source_layer_id": 20, "candidate_topk_blocks": 8, "candidate_block_size": 8},
            5 / 2 * 32 * 128,
        ),
    ],
)
def test_past_its_budget_only_the_indexer_grows_with_the_sequence(saved, config, scores):
    short, long = (answer("model", saved(config), "--seq", seq)["unmasked_flops_per_token"] for seq in (8192, 16384))
    assert long - short == pytest.approx(6 * 8192 * scores)


def test_an_indexer_of_few_heads_does_not_limit_tensor_parallelism(saved):
    model = saved({"model_type": "minimax_m3_vl_text", "layer_types": ["indexed_attention"] * 60})
    run("estimate", model, "--cluster dgx-h100 --gpus 512 --framework generic --tp 8 --pp 4 --ep 16 --zero 1")
    run("inference", model, "--cluster dgx-b200 --context 8192 --tp 8")


@pytest.mark.parametrize(
    ("config", "line"),
    [
        (KIMI_K3, "69 x linear attention, 96 heads with a state of 128 x 128, a decay for each channel"),
        (KIMI_K3, "attention residuals in blocks of 12"),
        (V41 | ENGRAM, "2 x n-gram embedding, 24 of 384M rows of width 256"),
        (V41, "an earlier layer's summaries of 2 tokens, the best 512 by an earlier layer's indexer"),
        ({"model_type": "qwen4_text"}, "the best 2048 in groups of 4 by an indexer"),
        ({"model_type": "mimo_v2_flash"}, "64 heads of 192 with 8 for keys and values, values of 128, window 129"),
    ],
)
def test_the_table_describes_the_blocks(saved, config, line):
    assert line in " ".join(run("model", saved(config)).stdout.split())


@pytest.mark.parametrize(
    ("config", "key", "value"),
    [
        ({"model_type": "qwen4_text"}, "ple_layer_ids", [2]),
        ({"model_type": "glm4_moe_lite"}, "first_k_dense_replace", 3),
        ({"model_type": "glm5_next_text"}, "mhc", False),
        ({"model_type": "mimo_v2_flash"}, "swa_num_key_value_heads", 4),
        ({"model_type": "mimo_v2_flash"}, "hybrid_layer_pattern", [0] * 48),
        ({"model_type": "minimax_m3_vl_text"}, "attention_output_gate", True),
        (V41, "num_nextn_predict_layers", 3),
    ],
)
def test_a_key_that_is_not_counted_is_named(saved, config, key, value):
    assert answer("model", saved(config))["left_out"] == []
    (note,) = answer("model", saved(config | {key: value}))["left_out"]
    assert note.startswith(key)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "bailing_moe"}, "vocab_size is missing"),
        ({"model_type": "kimi_k3"}, "hidden_size is missing"),
        (V41 | {"kv_source_layer_ids": [2]}, "compress_ratios[20]"),
        (V41 | ENGRAM | {"engram_num_embeddings": [5]}, "an entry for each of engram_layer_ids"),
        ({"model_type": "kimi_linear", "linear_attn_config": {"kda_layers": [1], "full_attn_layers": [2]}}, "layer 3"),
        ({"model_type": "qwen4_moe_text", "ple_layer_ids": [1], "ple_embed_dim": 100}, "16 n-gram heads"),
        ({"model_type": "mimo_v2_flash", "num_key_value_heads": 64}, "twice as many"),
    ],
)
def test_a_config_that_makes_no_model_is_refused(saved, config, message):
    assert message in refusal("model", saved(config))


@pytest.mark.parametrize("family", ["glm5_next", "minimax_m3_vl", "mistral3", "mistral4", "muse_glimmer", "qwen3_vl"])
def test_trl_is_refused_where_its_script_could_not_load_the_model(saved, family):
    text = refusal("plan", saved({"model_type": family}), "--cluster dgx-h100 --gpus 64 --framework trl")
    assert "AutoModelForCausalLM" in text


def test_trl_is_refused_for_the_keys_of_kimi_k3(saved):
    options = "--cluster dgx-h100 --gpus 64 --framework trl"
    run("plan", saved({"model_type": "kimi_linear"}), options)
    assert "repository's code" in refusal(
        "plan", saved({"model_type": "kimi_linear", "routed_expert_hidden_size": 512}), options
    )


def test_the_ranks_that_share_the_experts_share_an_ngram_table(saved):
    options = "--cluster dgx-b200 --gpus 128 --framework generic --ep 128 --zero 1"
    without, with_tables = (answer("estimate", saved(config), options, code=(0, 3)) for config in (V41, V41 | ENGRAM))
    added = with_tables["stages"][0]["weight_bytes"] - without["stages"][0]["weight_bytes"]
    tables, projections = 256 * sum(ENGRAM["engram_num_embeddings"]), 2 * 6144 * 25600
    assert added == pytest.approx(2 * (tables / 128 + projections), rel=1e-3)
