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


# deepseek_v4 caches its summaries in steps, and not with every token.
@pytest.mark.parametrize("family", [family for family in CHOICES if family != "deepseek_v4"])
def test_the_kv_cache_grows_as_in_transformers(tmp_path, family):
    keys = random_shape(family, 0)
    if "n_routed_experts" in keys:
        keys |= RUNNABLE | {"num_key_value_heads": keys["num_attention_heads"]}
    config = transformers.AutoConfig.for_model(family, **keys)
    config.save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager").eval()
    with torch.no_grad():
        five, six = (model(torch.ones(1, n, dtype=torch.long), use_cache=True).past_key_values for n in (5, 6))
    assert answer("model", tmp_path)["kv_cache_bytes_per_token"] == 2 * (values_in(six) - values_in(five))


def test_every_known_family_is_compared(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "unheard_of"}')
    known = set(refusal("model", tmp_path).split("one of ")[1].replace(",", " ").split())
    assert known == {*CHOICES, *MULTIMODAL, "kimi_k2"}  # the last is deepseek_v3 under another name
