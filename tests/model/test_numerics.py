"""The numerics of a config, as Megatron-LM's launch shows them, against what transformers makes of the same config."""

import copy
import json
import math
from pathlib import Path
from typing import Any

import pytest
import transformers
from plans import export
from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

ROTARY = ["deepseek_v2", "deepseek_v3", "glm4_moe", "gpt_oss", "llama", "mistral", "mixtral", "phi3"]
ROTARY += ["qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "glm4_moe_lite", "qwen3_vl_text", "qwen3_vl_moe_text"]


def launched(folder: Path, config: dict[str, Any]) -> tuple[dict[str, str], str]:
    """The flags of the launch, and its notes."""
    (folder / "shape.json").write_text(json.dumps(config))
    launch = export(folder, "megatron", folder / "shape.json")
    parts = " ".join(["", *launch["arguments"]]).split(" --")[1:]
    return {flag: values for flag, _, values in (part.partition(" ") for part in parts)}, "\n".join(launch["notes"])


@pytest.mark.parametrize("family", ROTARY)
def test_the_defaults_are_those_of_transformers(tmp_path: Path, family: str) -> None:
    config = transformers.AutoConfig.for_model(family)
    flags, _ = launched(tmp_path, {"model_type": family})
    assert float(flags["norm-epsilon"]) == config.rms_norm_eps
    assert float(flags["rotary-base"]) == config.rope_parameters["rope_theta"]
    assert float(flags.get("rotary-percent", 1)) == config.rope_parameters.get("partial_rotary_factor", 1)
    assert float(flags.get("moe-router-topk-scaling-factor", 1)) == getattr(config, "routed_scaling_factor", 1)
    assert int(flags.get("moe-router-num-groups", 1)) == (getattr(config, "n_group", 1) or 1)
    assert int(flags.get("moe-router-group-topk", 1)) == (getattr(config, "topk_group", 1) or 1)
    if hasattr(config, "router_aux_loss_coef"):
        assert float(flags["moe-aux-loss-coeff"]) == config.router_aux_loss_coef


@pytest.mark.parametrize("keys", [{}, {"mscale": 0.7}, {"mscale_all_dim": 1.3}, {"mscale": 0.7, "mscale_all_dim": 1.3}])
def test_yarn_has_the_amplitude_of_transformers(tmp_path: Path, keys: dict[str, float]) -> None:
    scaling = {"rope_type": "yarn", "factor": None, "original_max_position_embeddings": 512, **keys}
    config = transformers.AutoConfig.for_model("qwen3", rope_scaling=copy.deepcopy(scaling))
    flags, _ = launched(tmp_path, {"model_type": "qwen3", "rope_scaling": scaling})
    slope = 0.1 * math.log(float(flags["rotary-scaling-factor"]))
    amplitude = (1 + slope * float(flags["mscale"])) / (1 + slope * float(flags["mscale-all-dim"]))
    assert amplitude == pytest.approx(ROPE_INIT_FUNCTIONS["yarn"](config)[1])


def test_rope_scaling_wins_over_rope_parameters(tmp_path: Path) -> None:
    keys = {"rope_parameters": {"rope_theta": 3e4}, "rope_scaling": {"rope_type": "default", "rope_theta": 5e4}}
    config = transformers.AutoConfig.for_model("llama", **copy.deepcopy(keys))
    flags, _ = launched(tmp_path, {"model_type": "llama", **keys})
    assert float(flags["rotary-base"]) == config.rope_parameters["rope_theta"]


def test_keys_that_a_family_ignores_change_nothing(tmp_path: Path) -> None:
    plain, _ = launched(tmp_path, {"model_type": "mixtral"})
    keys = {"norm_topk_prob": False, "routed_scaling_factor": 2, "partial_rotary_factor": 0.5}
    flags, notes = launched(tmp_path, {"model_type": "mixtral", "router_jitter_noise": 0.1, **keys})
    assert flags == plain
    assert "partial_rotary_factor" in notes
    assert "router_jitter_noise" in notes


def test_a_description_is_launched_with_its_own_dropout(tmp_path: Path) -> None:
    path = tmp_path / "model.toml"
    path.write_text(
        "version = 1\nlayers = 2\nhidden = 64\nvocabulary = 99\ndropout = 0.25\nattention.heads = 2\nmlp.width = 8"
    )
    assert "--attention-dropout 0.25 --hidden-dropout 0.25" in " ".join(export(tmp_path, "megatron", path)["arguments"])
