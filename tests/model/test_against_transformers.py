import copy
import json
import os

import pytest
import torch
import transformers
from driver import answer, refusal
from shapes import CHOICES, random_shape

SEEDS = range(int(os.environ.get("CARAVAN_SHAPES", "8")))
MULTIMODAL = {
    "gemma3": "gemma3_text",
    "gemma4": "gemma4_text",
    "kimi_k25": "deepseek_v3",
    "llama4": "llama4_text",
    "qwen3_5": "qwen3_5_text",
    "qwen3_5_moe": "qwen3_5_moe_text",
}
# What a forward pass needs beyond a shape that can be counted.
RUNNABLE = {
    "n_group": 1,
    "topk_group": 1,
    "qk_rope_head_dim": 4,
    "index_head_dim": 16,
    "hybrid_override_pattern": "*ME-*",
}


def check_count(folder, family, keys):
    """Both for the keys alone, and for the whole config as transformers saves it."""
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(keys))
    config.save_pretrained(folder)
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(config.get_text_config())
    expected = sum(p.numel() for p in model.parameters())

    (folder / "short.json").write_text(json.dumps({"model_type": family, **keys}))
    short, saved = (answer("model", path, "--seq 20000") for path in (folder / "short.json", folder))
    assert short["parameters"] == saved["parameters"] == expected, keys
    # transformers writes out each layer's type, so this checks the rules that stand in for a missing list.
    for figure in ("flops_per_token", "kv_cache_bytes_per_token"):
        assert short[figure] == saved[figure], keys


@pytest.mark.parametrize("family", [*CHOICES, *MULTIMODAL])
def test_missing_keys_take_transformers_defaults(tmp_path, family):
    check_count(tmp_path, family, {})


@pytest.mark.slow
@pytest.mark.parametrize("family", CHOICES)
def test_odd_shapes_have_transformers_count(tmp_path, family):
    for seed in SEEDS:
        check_count(tmp_path, family, random_shape(family, seed))


@pytest.mark.parametrize(("family", "text_family"), MULTIMODAL.items())
def test_a_multimodal_config_is_counted_by_its_text_model(tmp_path, family, text_family):
    check_count(tmp_path, family, {"text_config": random_shape(text_family, 0)})
    assert "the vision encoder" in answer("model", tmp_path / "short.json")["left_out"]


def values_in(part):
    if torch.is_tensor(part):
        return part.numel()
    if isinstance(part, (list, dict)):
        return sum(map(values_in, part.values() if isinstance(part, dict) else part))
    return values_in(vars(part)) if type(part).__module__ == "transformers.cache_utils" else 0


def runnable(folder, family, **changes):
    keys = random_shape(family, 0)
    if "n_routed_experts" in keys:
        keys |= RUNNABLE | {"num_key_value_heads": keys["num_attention_heads"]}
    config = transformers.AutoConfig.for_model(family, **keys | changes)
    config.save_pretrained(folder)
    return transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager").eval()


@torch.no_grad()
def cache_after(model, tokens):
    return model(torch.ones(1, tokens, dtype=torch.long), use_cache=True).past_key_values


# deepseek_v4 caches its summaries in steps, and not with every token.
CACHED = [family for family in CHOICES if family != "deepseek_v4"]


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
    assert known == {*CHOICES, *MULTIMODAL, "kimi_k2"}  # the last is deepseek_v3 under another name
