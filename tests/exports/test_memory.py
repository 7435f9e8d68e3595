"""The predicted peak of memory against the real frameworks' under fake tensors, for two layers of real width."""

import sys

import pytest
from driver import CARAVAN, ROOT
from plans import changed_preset

sys.path.insert(0, str(ROOT / "bench"))
import launch_memory


@pytest.mark.parametrize(
    ("framework", "preset", "gpus", "flags"),
    [
        ("torchtitan", "llama-3.1-8b", 8, "--zero 3 --recompute selective --loss-chunks 1"),
        ("torchtitan", "qwen3-30b-a3b", 8, "--ep 4 --zero 2 --recompute none"),
        ("trl", "qwen3-30b-a3b", 8, "--zero 3 --recompute none --method lora"),
        ("trl", "llama-3.1-8b", 2, "--zero 0 --recompute none"),
    ],
)
def test_the_peak_is_the_frameworks(tmp_path, framework, preset, gpus, flags):
    config = changed_preset(tmp_path / "model", preset, num_hidden_layers=2) / "config.json"
    job = launch_memory.job(framework, str(config), gpus, 16384, 2 * gpus, flags)
    predicted, measured = launch_memory.compare(job, CARAVAN, tmp_path / "cache")
    assert predicted["peak_allocated_bytes"] == pytest.approx(measured["peak"], rel=0.08)
