"""Each setting of the software moves the prediction the way that its mechanism must."""

import pytest
from driver import answer, refusal

MOE = "qwen3-30b-a3b --gpus 32 --global-batch 256 --ep 32 --zero 1 --routing balanced --framework megatron"
DENSE = "llama-3.1-8b --gpus 32 --global-batch 64 --seq 8k"


def estimate(*words, cluster="dgx-h100"):
    return answer("estimate", *words, "--cluster", cluster, code=(0, 3))


@pytest.mark.parametrize(
    ("cluster", "flags", "dispatcher"),
    [
        ("dgx-h100", "", "deepep"),
        ("gb200-nvl72", "", "hybridep"),
        ("aws-p5", "", "alltoall"),
        ("aws-p5", "--ep 8", "deepep"),
        ("mi300x-8", "", "alltoall"),
        ("dgx-h100", "--routing capacity", "alltoall"),
    ],
)
def test_the_default_dispatcher_is_one_that_the_cluster_can_run(cluster, flags, dispatcher):
    chosen = estimate(MOE, flags, cluster=cluster)
    assert chosen["software"]["dispatch"] == dispatcher
    assert chosen["step_time_s"] == estimate(MOE, flags, "--dispatch", dispatcher, cluster=cluster)["step_time_s"]


@pytest.mark.parametrize(
    ("job", "slower", "phase"),
    [
        (MOE, "--dispatch alltoall", "all_to_all_s"),
        (MOE, "--dispatch allgather", "all_to_all_s"),
        (MOE, "--no-ep-overlap", "all_to_all_s"),
        (MOE, "--no-permute-fusion", "forward_s"),
        (MOE, "--no-grouped-gemm", "host_s"),
        (MOE, "--no-fused-loss", "forward_s"),
        (MOE + " --cuda-graphs", "--no-cuda-graphs", "host_s"),
        (MOE + " --precision fp8", "--fp8-recipe blockwise", "backward_s"),
        (DENSE + " --tp 8 --framework megatron", "--no-tp-overlap", "tensor_parallel_s"),
        (DENSE + " --cp 4 --framework megatron", "--cp-comm all-gather", "context_parallel_s"),
        (DENSE + " --framework torchtitan", "--no-compile", "forward_s"),
    ],
)
def test_a_slower_setting_costs_time_where_it_acts(job, slower, phase):
    assert estimate(job.removesuffix(" --cuda-graphs"), slower)["phases"][phase] > estimate(job)["phases"][phase]


def test_hybrid_sharding_holds_what_that_many_ranks_would_and_stays_in_the_node():
    job = "llama-3.1-8b --seq 1k --zero 3 --framework torchtitan"
    hybrid = estimate(job, "--gpus 64 --global-batch 64 --shard-degree 8")
    alone = estimate(job, "--gpus 8 --global-batch 8")
    assert hybrid["stages"] == alone["stages"]
    assert hybrid["phases"]["sharding_s"] == alone["phases"]["sharding_s"]
    assert hybrid["phases"]["gradient_sync_s"] > alone["phases"]["gradient_sync_s"]


def test_each_recomputed_module_saves_memory_and_costs_time():
    job = "deepseek-v3 --gpus 512 --pp 8 --ep 64 --zero 1 --framework megatron --no-overlap"
    plain = estimate(job)
    for module in ("layernorm", "mla_up_proj", "moe_act", "mlp", "moe", "shared_experts"):
        less = estimate(job, "--recompute selective --recompute-modules", module)
        assert less["stages"][0]["activation_bytes"] < plain["stages"][0]["activation_bytes"], module
        assert less["phases"]["backward_s"] > plain["phases"]["backward_s"], module


def test_torchtitan_gets_no_credit_for_dualpipe_v_and_repeats_no_all_to_all():
    job = "qwen3-30b-a3b --gpus 64 --global-batch 256 --pp 2 --ep 32 --framework torchtitan --schedule"
    exchange = estimate(job, "zb-v")["phases"]["all_to_all_s"]
    assert estimate(job, "dualpipe-v")["phases"]["all_to_all_s"] == pytest.approx(exchange)
    assert estimate(job, "zb-v --recompute selective")["phases"]["all_to_all_s"] == pytest.approx(exchange)


def test_nvfp4_is_faster_than_fp8_and_less_sure():
    fp8, fp4 = (
        estimate(DENSE, "--framework megatron --precision", name, cluster="dgx-b200") for name in ("fp8", "nvfp4")
    )
    assert fp8["software"]["fp8_recipe"] == "mxfp8"
    assert fp4["step_time_s"] < fp8["step_time_s"]
    assert fp4["step_time_range_s"][1] / fp4["step_time_s"] > fp8["step_time_range_s"][1] / fp8["step_time_s"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--precision nvfp4", "no nvfp4 rate"),
        ("--precision fp8 --fp8-recipe mxfp8", "needs compute capability 10.0"),
        ("--fp8-recipe delayed", "needs --precision fp8"),
        ("--framework megatron --compile", "no choice of --compile"),
        ("--zero 3 --shard-degree 5", "does not divide the 32 data-parallel ranks"),
    ],
)
def test_a_setting_that_cannot_hold_is_refused(flags, cause):
    assert cause in refusal("estimate", DENSE, "--cluster dgx-h100", flags)
