"""The age of the software, and what else bears on how far a prediction can be trusted."""

import pytest
from driver import answer, refusal, run

MOE = "estimate qwen3-235b-a22b --gpus 256 --global-batch 2048 --pp 8 --vpp 4 --ep 32 --zero 1 --routing balanced"
MOE += " --framework megatron"
DENSE = "estimate llama-3.1-8b --cluster dgx-h100 --gpus 8 --seq 8192 --global-batch 16"


def estimate(*words):
    return answer(*words, code=(0, 3))


def width(plan):
    return plan["step_time_range_s"][1] / plan["step_time_s"]


def test_older_software_is_never_faster_and_the_default_is_the_newest():
    months = ["2019-01", "2023-06", "2025-02", "2025-06", "2025-12", "2026-08", "2040-01"]
    times = [estimate(MOE, "--cluster dgx-h100 --released", month)["step_time_s"] for month in months]
    assert times == sorted(times, reverse=True)
    assert times[0] > 1.2 * times[-1]
    assert times[-1] == estimate(MOE, "--cluster dgx-h100")["step_time_s"]


@pytest.mark.parametrize(
    ("cluster", "month", "expected"),
    [
        ("dgx-h100", "2025-01", {"dispatch": "alltoall", "ep_overlap": False}),
        ("dgx-h100", "2025-06", {"dispatch": "deepep", "ep_overlap": False}),
        ("gb200-nvl72", "2025-03", {"dispatch": "alltoall", "cuda_graphs": False}),
        ("gb200-nvl72", "2026-02", {"dispatch": "hybridep", "cuda_graphs": True, "ep_overlap": True}),
    ],
)
def test_a_release_is_not_given_features_that_came_later(cluster, month, expected):
    software = estimate(MOE, "--cluster", cluster, "--released", month)["software"]
    assert {key: software[key] for key in expected} == expected
    assert software["released"] == month


def test_an_older_torchtitan_holds_all_the_logits():
    old, new = (estimate(DENSE, "--framework torchtitan", flag) for flag in ("--released 2025-09", ""))
    whole = estimate(DENSE, "--framework torchtitan --loss-chunks 1")
    assert old["peak_allocated_bytes"] == whole["peak_allocated_bytes"] > new["peak_allocated_bytes"]


@pytest.mark.parametrize("month", ["2018-12", "2025-13", "2025", "sept", "2025-09-40", "25-09", "2025-+9"])
def test_what_is_no_month_is_refused(month):
    assert "such as 2025-09" in refusal(DENSE, "--released", month)


def test_a_plan_keeps_its_month_and_its_launch_says_it(tmp_path):
    plan = estimate(DENSE, "--framework megatron --zero 1 --released 2024-07 -o", tmp_path / "plan.json")
    assert estimate("estimate --plan", tmp_path / "plan.json")["step_time_s"] == plan["step_time_s"]
    assert "# Caravan assumes: --released 2024-07" in run("export", tmp_path / "plan.json", "--to megatron").stdout


def test_ranges_widen_with_the_distance_from_measured_runs():
    base = "estimate llama-3.1-70b --seq 8192 --tp 8 --pp 4 --zero 1 --framework megatron"
    known = width(estimate(base, "--cluster dgx-h100 --gpus 512 --global-batch 1024"))
    for flags in (
        "--cluster dgx-h100 --gpus 512 --global-batch 1024 --released 2019-01",
        "--cluster dgx-h100 --gpus 512 --global-batch 1024 --offload optimizer",
        "--cluster dgx-h100 --gpus 131072 --global-batch 262144",
        "--cluster pcie-l40s --gpus 512 --global-batch 1024",
    ):
        assert width(estimate(base, flags)) > 1.02 * known, flags


def test_a_pick_that_no_run_resembles_stands_beside_the_best_that_one_does():
    job = "plan qwen3-235b-a22b --cluster dgx-h100 --framework megatron --gpus"
    plain = answer(job, 256)
    assert (plain["unmeasured"], plain["best_measured"]) == ([], None)
    tight = answer("plan qwen3-30b-a3b --cluster pcie-l40s --gpus 32 --framework megatron")
    assert tight["unmeasured"]
    assert tight["best_measured"]["step_time_s"] > tight["plans"][0]["step_time_s"]
    assert any("The best plan of a measured kind takes" in finding for finding in tight["findings"])


def test_flat_sharding_pays_a_rings_latency_in_every_layer():
    job = "estimate llama-3.1-8b --cluster dgx-h100 --seq 4096 --zero 3 --framework torchtitan"
    small, large = (estimate(job, "--gpus", gpus, "--global-batch", gpus) for gpus in (64, 16384))
    # NCCL's model has 20 ms or more for each of a layer's three collectives.
    assert large["step_time_s"] > 32 * 3 * 0.02 > 3 * small["step_time_s"]


def test_each_dispatcher_has_its_own_time_and_buffers():
    plans = {kind: estimate(MOE, "--cluster dgx-h100 --dispatch", kind) for kind in ("alltoall", "deepep", "hybridep")}
    assert len({plan["step_time_s"] for plan in plans.values()}) == 3
    runtime = {kind: plan["stages"][0]["runtime_bytes"] for kind, plan in plans.items()}
    # HybridEP has room for the 4,096 tokens of each of 32 ranks, at 4,096 values of 2 bytes.
    assert runtime["hybridep"] - runtime["alltoall"] == 32 * 4096 * 4096 * 2
    assert runtime["alltoall"] < runtime["deepep"] < runtime["hybridep"]


def test_fp8_keeps_copies_of_the_weights_unless_it_gathers_them_so():
    def weights(flags):
        return estimate(DENSE, flags)["stages"][0]["weight_bytes"]

    assert weights("--zero 1 --precision fp8") == 2 * weights("--zero 1")
    assert weights("--zero 1 --precision fp8 --framework megatron") == weights("--zero 1 --framework megatron")
