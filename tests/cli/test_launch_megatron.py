"""What holds of the export to Megatron-LM without Megatron-LM. tests/exports has the checks against its code."""

import re
import subprocess

import pytest
from driver import answer, refusal, run
from plans import JOB, export, run_script, save

MEGATRON = "--framework megatron"
MOE = "qwen3-30b-a3b --zero 1"
DENSE = "llama-3.1-8b --zero 1"


def launch_of(folder, flags, **options):
    launch = export(folder, "megatron", flags, MEGATRON, **options)
    return launch | {"line": " ".join(["", *launch["arguments"], ""])}


@pytest.mark.parametrize(
    ("flags", "dispatcher"),
    [
        (f"{MOE} --ep 16", "flex --moe-flex-dispatcher-backend deepep"),
        (f"{MOE} --ep 16 --dispatch dedup", "flex --moe-flex-dispatcher-backend deepep"),
        (f"{MOE} --ep 16 --cluster gb200-nvl72", "flex --moe-flex-dispatcher-backend hybridep"),
        (f"{MOE} --ep 16 --dispatch flat", "alltoall"),
        (f"{MOE} --ep 16 --dispatch allgather", "allgather"),
        (f"{MOE} --ep 16 --cluster aws-p5", "alltoall"),
        (f"{MOE} --ep 16 --precision fp16", "alltoall"),
        (f"{MOE} --ep 2 --etp 8", "alltoall"),  # 64 routes for a token
        ("deepseek-v2 --ep 5 --gpus 40 --global-batch 80", "alltoall"),
        ("gpt-oss-20b --ep 8", "flex --moe-flex-dispatcher-backend deepep"),
        ("gpt-oss-20b --ep 16", "alltoall"),  # 2,880 is no multiple of 256
    ],
)
def test_the_dispatcher_is_one_that_runs_there_and_is_priced(tmp_path, flags, dispatcher):
    launch = launch_of(tmp_path, flags)
    assert f" --moe-token-dispatcher-type {dispatcher} " in launch["line"]
    assert ("deep_ep" in launch["text"]) == dispatcher.startswith("flex")
    left_out, named = (
        answer("estimate", JOB, flags, MEGATRON, more, code=(0, 3))["step_time_s"]
        for more in ("", f"--dispatch {dispatcher.split()[-1]}")
    )
    assert left_out == named


@pytest.mark.parametrize(
    ("flags", "present", "absent"),
    [
        ("llama-3.1-8b --zero 3", "--megatron-fsdp-main-grads-dtype fp32 --init-model-with-meta-device", "--optimizer"),
        ("llama-3.1-8b --zero 3 --shard-degree 8", "--num-distributed-optimizer-instances 8", "--fp8-format"),
        ("llama-3.1-8b --zero 3 --cluster gb200-nvl72", "--use-megatron-fsdp", "--cuda-graph-impl"),
        (f"{DENSE} --cuda-graphs", "--cuda-graph-modules attn mlp", "moe_router"),
        (f"{MOE} --ep 8 --cuda-graphs", "--cuda-graph-modules attn moe_router moe_preprocess", "mlp"),
        (f"{DENSE} --precision fp8", "--fp8-recipe tensorwise --fp8-param-gather", "--fp4-format"),
        (f"{DENSE} --precision fp8 --cluster dgx-b200", "--fp8-recipe mxfp8", "hybrid"),
        ("llama-3.1-8b --zero 0 --precision fp8", "--fp8-format", "--fp8-param-gather"),
        (f"{DENSE} --tp 2 --precision nvfp4 --cluster dgx-b200", "--fp4-param-gather", "--tp-comm-overlap"),
        (f"{DENSE} --no-fused-loss --optimizer muon", "--optimizer muon", "--cross-entropy-loss-fusion"),
        (f"{DENSE} --cp 2 --cp-comm all-gather", "--cp-comm-type all_gather", "p2p"),
        ("gpt-oss-20b --cp 2 --ep 8", "--cp-comm-type a2a", "p2p"),
        (f"{MOE} --ep 8 --no-ep-overlap", "--overlap-grad-reduce", "--overlap-moe-expert-parallel-comm"),
    ],
)
def test_what_is_priced_is_turned_on(tmp_path, flags, present, absent):
    line = launch_of(tmp_path, flags)["line"]
    assert f" {present} " in line
    assert f" {absent} " not in line


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("llama-3.1-8b --zero 3 --optimizer muon", "Muon with FSDP; plan again with --zero 1"),
        (f"{DENSE} --optimizer sgd", "SGD with a sharded state"),
        ("llama-3.1-8b --zero 3 --pp 2", "FSDP in a pipeline"),
        ("qwen3.5-35b-a3b --zero 3", "gate on the shared experts"),
        (f"{DENSE} --precision fp32", "--attention eager"),
        (f"{DENSE} --precision fp8 --offload optimizer", "--fp8-recipe delayed"),
        (f"{DENSE} --precision fp8 --fp8-recipe delayed --recompute selective", "delayed scaling"),
        (f"{DENSE} --recompute selective --recompute-modules moe_act", "missing from the model"),
        (f"{DENSE} --tp 4 --cp 4 --cp-comm all-to-all", "divides the heads"),
        (f"{MOE} --ep 8 --dispatch deepep --cluster gb200-nvl72", "--dispatch hybridep"),
        ("gpt-oss-20b --cp 2 --cp-comm ring", "sinks"),
        ("glm-5 --pp 2 --layers-per-chunk 78,0", "--no-mtp"),
        ("llama-4-maverick --seq 16k", "--seq 8192"),
        ("llama-4-scout", "only the layers with positions"),
        ("minimax-m2.5", "spans all heads"),
        ("olmoe-1b-7b", "spans all heads"),
    ],
)
def test_what_it_would_stop_at_is_refused(tmp_path, flags, cause):
    assert cause in refusal("export", save(tmp_path, flags, MEGATRON), "--to megatron")


@pytest.mark.parametrize(
    ("flags", "argument"),
    [
        ("qwen3-30b-a3b --optimizer muon", "--optimizer muon"),
        ("llama-3.1-70b --cuda-graphs", "--cuda-graph-impl"),
        ("qwen3-30b-a3b --ep 8 --ep-overlap", "--overlap-moe-expert-parallel-comm"),
    ],
)
def test_a_search_keeps_to_what_is_typed(tmp_path, flags, argument):
    assert f" {argument} " in launch_of(tmp_path, flags, command="plan")["line"]


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (f"{DENSE} --recompute full --cuda-graphs", "--no-cuda-graphs"),
        (f"{DENSE} --tp 16 --tp-overlap", "--no-tp-overlap"),
        (f"{MOE} --ep 8 --pp 2 --vpp 1 --ep-overlap", "--no-ep-overlap"),
    ],
)
def test_a_search_says_when_no_layout_honours_a_setting(flags, remedy):
    done = run("plan", JOB, flags, MEGATRON, code=(0, 2))
    assert re.search(f"cannot express .*{remedy}", done.stdout + done.stderr)


def test_a_missing_package_stops_the_script_and_names_the_way_out(tmp_path):
    text = launch_of(tmp_path, f"{MOE} --ep 8")["text"]
    with pytest.raises(subprocess.CalledProcessError) as stopped:
        run_script(tmp_path, text, python='case "$2" in *deep_ep*) exit 1; esac')
    assert stopped.value.stdout == ""
    assert "DeepEP (or plan again with --dispatch alltoall)" in stopped.value.stderr


def test_the_script_passes_the_arguments_and_environment_that_the_answer_lists(tmp_path):
    launch = launch_of(tmp_path, "deepseek-v3 --cluster gb200-nvl72 --pp 2 --ep 32 --zero 1 --recompute selective")
    assert run_script(tmp_path, launch["text"])[1][: len(launch["arguments"])] == launch["arguments"]
    assert launch["environment"]["NUM_OF_HYBRID_EP_RANKS_PER_NVLINK_DOMAIN"] == "32"
    assert all(f"\nexport {name}={value}\n" in launch["text"] for name, value in launch["environment"].items())


def test_yarns_betas_are_noted_where_it_has_no_argument_for_them(tmp_path):
    assert any("beta_fast = 1 " in note for note in launch_of(tmp_path, "kimi-k2")["notes"])
    assert not any("beta" in note for note in launch_of(tmp_path, "deepseek-v3")["notes"])
