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


def test_every_known_family_is_compared(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "unheard_of"}')
    known = set(refusal("model", tmp_path).split("one of ")[1].replace(",", " ").split())
    assert known == {*CHOICES, *MULTIMODAL, "kimi_k2"}  # the last is deepseek_v3 under another name
