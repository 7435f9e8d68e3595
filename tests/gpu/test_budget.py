"""What real layers ask of a GPU, counted in dry runs on the emulated one."""

import functools
import json
import subprocess
import sys

import pytest
from driver import CARAVAN, ROOT


@functools.cache
def budget(model):
    words = [sys.executable, ROOT / "bench/gpu_budget.py", "--json", "--model", model, "--build", CARAVAN.parents[1]]
    return json.loads(subprocess.run(words, capture_output=True, check=True, timeout=300).stdout)


def test_a_layer_of_qwen3_30b_stays_within_its_budget():
    layer = budget("qwen3-30b-a3b")
    assert layer["launches"] <= 60
    assert layer["host_syncs"] == 0
    # Adding the experts' gradients reads 2 and 4 bytes of each and writes 4, so less would be a miscount.
    assert 128 * 3 * 2048 * 768 * 10 < layer["traffic_bytes"] <= 14e9


def test_its_loss_stays_within_its_budget():
    loss = budget("qwen3-30b-a3b")["loss"]
    assert loss["host_syncs"] == 0
    assert 3 * 16384 * 151936 * 2 < loss["traffic_bytes"] <= 40e9


@pytest.mark.parametrize(
    ("model", "blocks"),
    [
        ("qwen3-30b-a3b", {"attention", "moe"}),
        ("llama-3.1-8b", {"attention", "mlp"}),
        ("olmoe-1b-7b", {"attention", "moe"}),
        ("mixtral-8x7b", {"attention", "moe"}),
        ("deepseek-v3", {"latent attention", "mlp", "moe"}),
    ],
)
def test_the_planner_knows_what_each_block_saves(model, blocks):
    counted = budget(model)["blocks"]
    assert set(counted) == blocks
    for name, block in counted.items():
        assert block["predicted_saved_bytes"] == pytest.approx(block["saved_bytes"], rel=0.05), name
