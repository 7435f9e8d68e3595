import copy
import json
import os

import pytest
import torch
import transformers
from driver import answer, refusal
from shapes import CHOICES, LAYERS, random_shape

SEEDS = range(int(os.environ.get("CARAVAN_SHAPES", "8")))
MULTIMODAL = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "glm5_next": "glm5_next_text",
    "kimi_k25": "deepseek_v3",
    "llama4": "llama4_text",
    "minimax_m3_vl": "minimax_m3_vl_text",
    "mistral3": "mistral",
    "muse_glimmer": "muse_glimmer_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
    "qwen3_vl": "qwen3_vl_text",
    "qwen3_vl_moe": "qwen3_vl_moe_text",
    "qwen4": "qwen4_text",
    "qwen4_moe": "qwen4_moe_text",
}
# Their text models have no head of their own.
TIED_AT_THE_TOP = ["glm5_next", "muse_glimmer", "qwen3_vl", "qwen3_vl_moe"]
# The first is deepseek_v3 under another name; test_beyond_transformers.py has the others.
NOT_IN_TRANSFORMERS = ["kimi_k2", "bailing_moe", "deepseek_v41", "deepseek_v41_text", "kimi_k3"]
# What a forward pass needs beyond a shape that can be counted.
RUNNABLE = {
    "n_group": 1,
    "topk_group": 1,
    "qk_rope_head_dim": 4,
    "index_head_dim": 16,
    "hybrid_override_pattern": "*ME-*",
}


def has_head(config):
    return type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING


def build(config, **options):
    auto = transformers.AutoModelForCausalLM if has_head(config) else transformers.AutoModel
    return auto.from_config(config, **options)


def text_parameters(config):
    text = config.get_text_config()
    with torch.device("meta"):
        count = sum(p.numel() for p in build(text).parameters())
    tied = getattr(config if config.model_type in TIED_AT_THE_TOP else text, "tie_word_embeddings", False)
    return count if has_head(text) or tied else count + text.vocab_size * text.hidden_size


def check_count(folder, family, keys):
    """Both for the keys alone, and for the whole config as transformers saves it."""
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(keys))
    config.save_pretrained(folder)
    expected = text_parameters(config)

    (folder / "short.json").write_text(json.dumps({"model_type": family, **keys}))
    short, saved = (answer("model", path, "--seq 20000") for path in (folder / "short.json", folder))
    assert short["parameters"] == saved["parameters"] == expected, keys
    # transformers writes out each layer's type, so this checks the rules that stand in for a missing list.
    for figure in ("flops_per_token", "kv_cache_bytes_per_token"):
        assert short[figure] == saved[figure], keys


@pytest.mark.parametrize("family", [*CHOICES, *MULTIMODAL])
def test_missing_keys_take_transformers_defaults(tmp_path, family):
    # transformers cannot build a Ministral without it.
    check_count(tmp_path, family, {"head_dim": 128} if family == "ministral" else {})


@pytest.mark.slow
@pytest.mark.parametrize("family", CHOICES)
def test_odd_shapes_have_transformers_count(tmp_path, family):
    for seed in SEEDS:
        check_count(tmp_path, family, random_shape(family, seed))


@pytest.mark.parametrize(("family", "text_family"), MULTIMODAL.items())
def test_a_multimodal_config_is_counted_by_its_text_model(tmp_path, family, text_family):
    check_count(tmp_path, family, {"text_config": random_shape(text_family, 0)})
    assert "the vision encoder" in answer("model", tmp_path / "short.json")["left_out"]


@pytest.mark.parametrize("family", TIED_AT_THE_TOP)
@pytest.mark.parametrize("top", [{}, {"tie_word_embeddings": True}])
def test_the_top_of_a_config_ties_a_head_that_the_text_model_lacks(tmp_path, family, top):
    keys = top | {"text_config": random_shape(MULTIMODAL[family], 0) | {"tie_word_embeddings": not top}}
    with torch.device("meta"):
        config = transformers.AutoConfig.for_model(family, **copy.deepcopy(keys))
        model = transformers.AutoModelForImageTextToText.from_config(config)
    weights = {*model.model.language_model.parameters(), model.lm_head.weight}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": family, **keys}))
    assert answer("model", tmp_path)["parameters"] == sum(p.numel() for p in weights)


@pytest.mark.parametrize("text_family", ["ministral3", "mistral4"])
def test_mistral3_takes_the_type_of_its_text_model(tmp_path, text_family):
    check_count(tmp_path, "mistral3", {"text_config": {"model_type": text_family, **random_shape(text_family, 0)}})


def values_in(part):
    if torch.is_tensor(part):
        return part.numel()
    if isinstance(part, (list, dict)):
        return sum(map(values_in, part.values() if isinstance(part, dict) else part))
    return values_in(vars(part)) if type(part).__module__ == "transformers.cache_utils" else 0


def runnable(folder, family, **changes):
    keys = random_shape(family, 0)
    if family in ("glm5_next_text", "kimi_linear"):
        keys |= {"num_key_value_heads": keys["num_attention_heads"], "indexer_types": ["full"] * LAYERS}
    elif "n_routed_experts" in keys and family != "mimo_v2_flash":
        keys |= RUNNABLE | {"num_key_value_heads": keys["num_attention_heads"]}
    config = transformers.AutoConfig.for_model(family, **keys | changes)
    config.save_pretrained(folder)
    return build(config, experts_implementation="eager").eval()


@torch.no_grad()
def cache_after(model, tokens):
    return model(torch.ones(1, tokens, dtype=torch.long), use_cache=True).past_key_values


# These cache their summaries and pooled keys in steps, and not with every token.
POOLED = ["glm5_next_text", "qwen4_moe_text", "qwen4_text"]
CACHED = [family for family in CHOICES if family not in ["deepseek_v4", *POOLED]]


@pytest.mark.slow
@pytest.mark.parametrize("family", POOLED)
def test_pooled_keys_are_cached_as_in_transformers(tmp_path, family):
    model = runnable(tmp_path, family, index_kpool=4, indexer_compress_ratio=4)
    fewer, more = (values_in(cache_after(model, tokens)) for tokens in (16, 32))
    assert answer("model", tmp_path)["kv_cache_bytes_per_token"] == 2 * (more - fewer) / 16


@pytest.mark.slow
@pytest.mark.parametrize("family", CACHED)
def test_the_kv_cache_grows_as_in_transformers(tmp_path, family):
    model = runnable(tmp_path, family)
    five, six = (values_in(cache_after(model, tokens)) for tokens in (5, 6))
    assert answer("model", tmp_path)["kv_cache_bytes_per_token"] == 2 * (six - five)


def bytes_during_a_step(layer):
    """Between steps a full window lacks the newest token. Recurrent states are kept in 32 bits."""
    values = values_in([part for part in vars(layer).values() if not (torch.is_tensor(part) and part.dim() == 0)])
    if getattr(layer, "is_sliding", False) and layer.cumulative_length >= layer.sliding_window:
        values += values // (layer.sliding_window - 1)
    return 2 * (values + values_in(getattr(layer, "recurrent_states", None)))


@pytest.mark.slow
@pytest.mark.parametrize("family", CACHED)
def test_a_request_has_the_cache_that_transformers_holds(tmp_path, family):
    usual = transformers.AutoConfig.for_model(family)
    windows = {key: 8 for key in ("sliding_window", "attention_chunk_size") if getattr(usual, key, None)}
    model = runnable(tmp_path, family, **windows)
    for tokens in (5, 21):
        given = answer("inference", tmp_path, f"--cluster dgx-h100 --context {tokens}")
        assert given["kv_cache_per_request_bytes"] == sum(map(bytes_during_a_step, cache_after(model, tokens).layers))


def test_every_known_family_is_compared(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "unheard_of"}')
    known = set(refusal("model", tmp_path).split("one of ")[1].replace(",", " ").split())
    assert known == {*CHOICES, *MULTIMODAL, *NOT_IN_TRANSFORMERS}
