"""Which device a run takes, and what it does there by default."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from driver import CARAVAN, ROOT, answer, read_lines, refusal, run
from jobs import ENDLESS, SHORT, TEXT, running_job


def test_without_a_gpu_cuda_is_refused_before_anything_is_written(train, tmp_path, monkeypatch):
    for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
        monkeypatch.setenv(name, "-1")
    built = (CARAVAN.parent.parent / "lib/libcaravan_gpu.so").exists()
    message = refusal(*train("tiny-moe", SHORT, "--device cuda --ranks 2"))
    assert ("finds no GPU" if built else "has no GPU support") in message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("--device tpu", "cuda"),
        ("--device cuda --kernels tuned", "is for the CPU"),
        ("--cluster dgx-h100", "add --device cuda"),
    ],
)
def test_flags_that_contradict_the_device(train, flags, reason):
    assert reason in refusal(*train("tiny-moe", SHORT, flags))


def test_a_run_on_the_cpu_loads_no_gpu_kernels(train, tmp_path):
    with running_job(train("tiny-moe", ENDLESS), tmp_path / "out/metrics.jsonl") as (job, _):
        libraries = Path(f"/proc/{job.pid}/maps").read_text()
    assert "libtorch_cpu" in libraries
    assert not re.search("libtorch_(cuda|hip)|libcaravan_gpu", libraries)


def test_nvrtcs_builtins_are_loaded_with_the_gpus_libraries():
    module = CARAVAN.parent.parent / "lib/libcaravan_gpu.so"
    libraries = subprocess.run(["ldd", module], capture_output=True, text=True, check=False).stdout
    if "libnvrtc.so" not in libraries:
        pytest.skip("this build has no CUDA")
    assert re.search(r"libnvrtc-builtins\S* => /", libraries)


@pytest.fixture
def plainly(tmp_path):
    """With no word of the device or the precision."""
    return ["train tiny-moe --data", TEXT, "--out", tmp_path / "out", "--fresh"]


def test_by_default_an_moe_learns_on_the_gpu_in_bf16(gpu, plainly, tmp_path):
    assert "with a GPU, in bf16" in run(*plainly, "--steps 20 --seq 32 --global-batch 4 --lr 3e-3").stderr
    losses = [step["loss"] for step in read_lines(tmp_path / "out/metrics.jsonl")]
    assert losses[-1] < 0.7 * losses[0]
    assert json.loads((tmp_path / "out/final/config.json").read_text())["dtype"] == "bfloat16"


def test_beside_a_gpu_the_cpu_is_never_taken_quietly(emulated, plainly, any_cpu):
    for flags in (["--cluster", any_cpu], ["--kernels tuned --cluster", any_cpu]):
        assert "this machine has a GPU, but" in run(*plainly, SHORT, *flags).stderr
    assert "GPU" not in run(*plainly, SHORT, "--device cpu --cluster", any_cpu).stderr


def test_a_gpu_that_pytorch_cannot_use_is_refused_with_the_remedy(plainly, tmp_path, monkeypatch):
    driver = "int cuInit(unsigned flags) { return 0; } int cuDeviceGetCount(int* count) { *count = 1; return 0; }"
    subprocess.run(["cc", "-shared", "-xc", "-", "-o", tmp_path / "libcuda.so.1"], input=driver, text=True, check=True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    message = refusal(*plainly, SHORT)
    assert "this machine has a GPU, but" in message
    assert "--device cpu" in message


def test_a_gpu_without_bf16_trains_in_fp32(emulated, plainly, monkeypatch):
    monkeypatch.setenv("CARAVAN_EMULATED_SM", "75")
    assert "in fp32" in run(*plainly, SHORT).stderr
    assert "use fp32" in refusal(*plainly, SHORT, "--precision bf16")


@pytest.mark.parametrize("precision", ["bf16", "fp32"])
def test_train_predicts_what_plan_does(emulated, plainly, precision):
    job = f"--seq 32 --global-batch 4 --micro-batch 2 --ep 2 --cluster dgx-h100 --precision {precision}"
    trained = answer(*plainly, job, "--steps 1 --ranks 2 --spare-slots 0")["predicted"]
    planned = answer("estimate tiny-moe --gpus 2 --framework caravan", job)
    for key in ("step_time_s", "peak_allocated_bytes"):
        assert trained[key] == planned[key]


def test_fp32_is_priced_without_tensor_cores():
    job = "estimate qwen3-8b --cluster dgx-h100 --gpus 8 --global-batch 8 --zero 3 --recompute full --precision fp32"
    ours, with_tf32 = (answer(job, "--framework", name)["step_time_s"] for name in ("caravan", "generic"))
    # The data sheet has 67 TFLOP/s in fp32, and 494.5 in TF32. Only what is bound by memory keeps its speed.
    assert 5 < ours / with_tf32 < 1.3 * 494.5 / 67


def test_the_gpu_check_fails_without_a_gpu(tmp_path):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": "-1", "HIP_VISIBLE_DEVICES": "-1"}
    done = subprocess.run(
        [ROOT / "scripts/gpu-check", tmp_path], env=hidden, capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert "no GPU" in done.stderr


def test_our_declarations_of_nccl_match_its_header():
    header = Path(torch.__path__[0]).parent / "nvidia/nccl/include/nccl.h"
    if not header.exists():
        pytest.skip("this PyTorch brings no nccl.h")
    theirs = header.read_text()
    ours = (ROOT / "src/runtime/train/gpu/nccl.h").read_text()
    constants = re.findall(r"(\w+) = (\d+)", ours)
    functions = re.findall(r"Result \(\*(\w+)\)\((.*)\);", ours)
    assert constants
    assert functions
    for name, value in constants:
        assert re.search(rf"\bnccl{name}\s*= *{value}\b", theirs), name
    assert f"char, {re.search(r'NCCL_UNIQUE_ID_BYTES ([0-9]+)', theirs)[1]}>" in ours
    spelling = {"ncclDataType_t": "Type", "ncclRedOp_t": "Operation", "cudaStream_t": "Queue", "size_t": "std::size_t"}
    spelling |= {"ncclComm_t": "Comm", "ncclUniqueId": "UniqueId", "ncclResult_t": "Result"}
    for name, parameters in functions:
        declared = re.search(rf"ncclResult_t +nccl{name.title().replace('_', '')}\(([^)]*)\);", theirs)[1]
        types = re.sub(r"\w+", lambda word: spelling.get(word[0], word[0]), re.sub(r"\w+(?=,|$)", "", declared))
        assert "".join(types.split()) == "".join(parameters.split()), name
