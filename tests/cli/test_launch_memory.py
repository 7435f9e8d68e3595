"""Peaks that bench/launch_memory.py measured with torchtitan 0.4.0 and TRL 1.20 under fake tensors."""

import pytest
from driver import answer

GIB = 2**30
JOB = "--cluster dgx-h100 --routing balanced --no-compile"
PEAKS = [
    ("torchtitan", "llama-3.1-8b", 8, 8192, 8, "--zero 3 --recompute selective --loss-chunks 1", 47.22),
    ("torchtitan", "llama-3.1-8b", 8, 4096, 16, "--zero 2 --recompute none", 54.57),
    (
        "torchtitan",
        "llama-3.1-8b",
        16,
        8192,
        16,
        "--tp 4 --micro-batch 4 --zero 3 --recompute selective",
        36.02,
    ),
    ("torchtitan", "llama-3.1-8b", 8, 8192, 8, "--zero 3 --recompute none --method lora", 47.68),
    ("torchtitan", "qwen3-8b", 8, 65536, 2, "--cp 4 --zero 3 --recompute full", 25.52),
    ("torchtitan", "qwen3-30b-a3b", 16, 4096, 16, "--ep 8 --zero 3 --recompute none", 53.92),
    ("torchtitan", "mixtral-8x7b", 32, 8192, 16, "--tp 2 --ep 8 --zero 3 --recompute selective --loss-chunks 1", 28.88),
    ("trl", "llama-3.1-8b", 8, 4096, 16, "--zero 3 --recompute none", 44.27),
    ("trl", "llama-3.1-8b", 8, 8192, 32, "--micro-batch 4 --zero 2 --recompute full", 42.67),
    ("trl", "llama-3.1-8b", 1, 4096, 1, "--zero 0 --recompute none --method lora", 42.53),
    ("trl", "qwen3-0.6b", 8, 4096, 32, "--micro-batch 2 --zero 0 --recompute none", 30.55),
    ("trl", "gpt-oss-20b", 1, 8192, 1, "--zero 0 --recompute full --method lora", 47.61),
    ("trl", "qwen3-30b-a3b", 16, 4096, 16, "--zero 3 --recompute none", 66.90),
]


@pytest.mark.parametrize(("framework", "model", "gpus", "seq", "batch", "flags", "peak"), PEAKS)
def test_the_peak_is_the_one_measured(framework, model, gpus, seq, batch, flags, peak):
    job = f"--framework {framework} --gpus {gpus} --seq {seq} --global-batch {batch}"
    predicted = answer("estimate", model, JOB, job, flags, code=(0, 3))
    assert predicted["peak_allocated_bytes"] / GIB == pytest.approx(peak, rel=0.03)


@pytest.mark.parametrize(
    "job",
    [
        "qwen3-30b-a3b --framework torchtitan --gpus 16 --global-batch 32 --pp 1",
        "llama-3.1-8b --framework torchtitan --gpus 4 --global-batch 8 --cp 1",
        "llama-3.1-8b --framework trl --gpus 8 --global-batch 32",
        "gpt-oss-20b --framework trl --method lora --gpus 2 --global-batch 8",
    ],
)
def test_the_search_prunes_no_better_plan(job):
    words = ("plan", job, "--cluster dgx-h100 --seq 8192 --top 10")
    pruned, whole = (answer(*words, *more)["plans"] for more in ((), ("--exhaustive",)))
    assert [plan["layout"] for plan in pruned] == [plan["layout"] for plan in whole]
