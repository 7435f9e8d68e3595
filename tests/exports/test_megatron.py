"""Exported scripts, through Megatron-LM's own parser, validation, process groups, model, DDP or FSDP, and optimizer."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import tomllib
from driver import ROOT, answer
from plans import changed_preset, export, run_script

REFUSED = {"llama-4-scout", "minimax-m2.5", "olmoe-1b-7b"}
PRESETS = sorted({path.stem for path in (ROOT / "presets/models").glob("*.json")} - REFUSED)
SMALL = {"hidden_size": 256, "vocab_size": 1024, "num_hidden_layers": 4, "intermediate_size": 256}
SMALL |= {"moe_intermediate_size": 64, "intermediate_size_mlp": 256, "first_k_dense_replace": 1}


@pytest.fixture(scope="module")
def megatron(tmp_path_factory):
    with (tmp_path_factory.mktemp("megatron") / "log").open("w") as log:
        command = [sys.executable, Path(__file__).with_name("megatron_start.py")]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True) as process:

            def ask(question):
                print(json.dumps(question), file=process.stdin, flush=True)
                for line in process.stdout:
                    if line.startswith("answer:"):
                        return json.loads(line.removeprefix("answer:"))
                pytest.fail(Path(log.name).read_text())

            yield ask


class StoppedError(Exception):
    pass


@pytest.fixture
def start(tmp_path, megatron):
    """Exports a plan, starts it with `more` arguments, and checks that Megatron-LM has taken its layout."""

    def check(*flags, command="estimate", steps=(), more=""):
        launch = export(tmp_path, "megatron", *flags, "--framework megatron", command=command)
        plan = answer("estimate --plan", tmp_path / "plan.json", code=(0, 3))
        connections, words = run_script(tmp_path, launch["text"])
        cluster = tomllib.loads(json.loads((tmp_path / "plan.json").read_text())["cluster"])
        started = megatron(
            {
                "words": words + more.split(),
                "environment": {"CUDA_DEVICE_MAX_CONNECTIONS": connections, "WORLD_SIZE": str(plan["job"]["gpus"])},
                "major": int(cluster["accelerator"]["compute_capability"]),
                "steps": steps,
            }
        )
        if "error" in started:
            raise StoppedError(started["error"])
        assert_same_layout(started, plan["layout"])
        return started

    return check


def assert_same_layout(started, layout):
    args, config = started["args"], started["transformer"]
    assert (args["data_parallel_size"], args["micro_batch_size"]) == (layout["dp"], layout["micro_batch"])
    assert (config["tensor_model_parallel_size"], config["context_parallel_size"]) == (layout["tp"], layout["cp"])
    assert config["expert_model_parallel_size"] == layout["ep"]
    assert config["num_moe_experts"] is None or config["expert_tensor_parallel_size"] == layout["etp"]
    assert (config["virtual_pipeline_model_parallel_size"] or 1) == layout["vpp"]
    assert started.get("layers_per_chunk", layout["layers_per_chunk"]) == layout["layers_per_chunk"]


def parameters_of(model):
    counted = answer("model", model)
    return counted["parameters"] + counted.get("predictor_parameters", 0)


@pytest.mark.parametrize("model", PRESETS)
def test_every_preset_is_built_with_our_parameters(start, model):
    spread = "--ep 8" if answer("model", model).get("expert_parameters") else ""
    assert start(model, "--seq 2048 --tp 2 --zero 1", spread, steps=["build"])["parameters"] == parameters_of(model)


@pytest.mark.parametrize(
    "flags",
    [
        "llama-3.1-8b --tp 2 --cp 2 --pp 2 --vpp 4 --zero 1",
        "llama-3.1-8b --pp 4 --zero 1 --order tp-pp-dp --recomputed-per-chunk 3,3,3,3 --state-precision bf16",
        "llama-3.1-70b --tp 8 --pp 4 --vpp 2 --global-batch 22 --no-overlap",
        "qwen3-0.6b --pp 8 --gradient-precision bf16",
        "mixtral-8x7b --tp 2 --pp 4 --ep 4 --etp 2 --zero 1 --routing capacity",
        "deepseek-v3 --pp 4 --vpp 2 --ep 16 --zero 1 --layers-per-chunk 7,9,9,9,9,9,9,0",
        "qwen3.5-35b-a3b --pp 2 --cp 2 --ep 32 --zero 1 --layers-per-chunk 40,0",
    ],
)
def test_the_stages_add_up_to_the_model(start, flags):
    assert start(flags, steps=["build"])["parameters"] == parameters_of(flags.split()[0])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("qwen3-30b-a3b --ep 8", {"moe_token_dispatcher_type": "flex", "moe_flex_dispatcher_backend": "deepep"}),
        ("qwen3-30b-a3b --ep 8 --dispatch flat --no-permute-fusion", {"moe_permute_fusion": False}),
        ("qwen3-30b-a3b --ep 8 --dispatch allgather", {"overlap_moe_expert_parallel_comm": False}),
        ("qwen3-30b-a3b --ep 8 --no-grouped-gemm", {"moe_grouped_gemm": False}),
        ("qwen3-30b-a3b --ep 8 --cuda-graphs", {"overlap_moe_expert_parallel_comm": True}),
        ("qwen3-30b-a3b --ep 8 --cuda-graphs --routing capacity", {"moe_pad_expert_input_to_capacity": True}),
        ("deepseek-v3 --ep 64 --cluster gb200-nvl72", {"moe_flex_dispatcher_backend": "hybridep"}),
        (
            "deepseek-v3 --ep 8 --cuda-graphs --recompute selective --selective feed-forward",
            {"cuda_graph_impl": "local"},
        ),
        (
            "deepseek-v2 --ep 8 --recompute selective --recompute-modules mla_up_proj,mlp",
            {"recompute_modules": ["mla_up_proj", "mlp"]},
        ),
        ("gpt-oss-20b --ep 8 --cp 8 --seq 128k", {"cp_comm_type": "a2a"}),
        ("glm-5 --ep 8 --cp 2", {"cp_comm_type": "all_gather", "dsa_kernel_backend": "cudnn"}),
        ("gpt3-175b --tp 8 --seq 2048 --cluster gb200-nvl72 --recompute selective", {"cuda_graph_impl": "none"}),
        ("llama-3.1-8b --tp 2 --zero 1 --precision fp8", {"fp8_param": True, "tp_comm_overlap": True}),
        ("llama-3.1-8b --tp 2 --precision fp8 --fp8-recipe blockwise", {"fp8_param": False, "tp_comm_overlap": False}),
        ("llama-3.1-8b --zero 3 --precision fp8 --cluster dgx-b200", {"fp8_recipe": "mxfp8", "fp8_param": True}),
        ("llama-3.1-8b --zero 1 --precision nvfp4 --cluster dgx-b200", {"fp4": "e2m1", "fp4_param": True}),
        ("llama-3.1-8b --zero 1 --precision fp8 --fp8-recipe delayed --offload optimizer", {"fp8_param": True}),
        ("llama-3.1-8b --tp 8 --zero 1 --offload all", {"cpu_offloading": True}),
        ("llama-3.1-8b --precision fp32 --attention eager --no-fused-loss", {"cross_entropy_loss_fusion": False}),
        ("kimi-k2 --ep 64 --zero 1 --optimizer muon --precision fp8", {"fp8_recipe": "blockwise", "fp8_param": True}),
    ],
)
def test_a_setting_reaches_the_config(start, flags, expected):
    config = start(flags)["transformer"]
    assert {name: config[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("model", "flags"),
    [
        ("qwen3-0.6b", "--zero 0 --optimizer sgd"),
        ("qwen3-0.6b", "--zero 1 --tp 2 --shard-degree 4 --state-precision bf16"),
        ("qwen3-0.6b", "--zero 2 --tp 2 --cp 2 --precision fp16"),
        ("qwen3-0.6b", "--zero 3 --gradient-precision bf16 --recompute full"),
        ("qwen3-30b-a3b", "--zero 3 --ep 16 --shard-degree 16"),
        ("qwen3-30b-a3b", "--zero 3 --ep 16 --cluster gb200-nvl72"),
        ("gpt-oss-20b", "--zero 3 --ep 32"),
        ("deepseek-v3", "--zero 3 --ep 32 --etp 2 --tp 2"),
        ("glm-5", "--zero 2 --ep 64"),
        ("llama-4-maverick", "--zero 3 --ep 64"),
        ("qwen3.5-35b-a3b", "--zero 1 --ep 64 --pp 1"),
    ],
)
def test_a_small_model_gets_its_shards_and_optimizer(tmp_path, start, model, flags):
    start(changed_preset(tmp_path / "model", model, **SMALL), flags, steps=["wrap"])


@pytest.mark.parametrize(
    "flags",
    [
        "llama-3.1-70b --cluster dgx-a100-80g",
        "llama-3.1-70b --cluster dgx-b200 --precision nvfp4",
        "llama-3.1-8b --optimizer sgd --precision fp8",
        "mixtral-8x7b --optimizer muon",
        "qwen3-235b-a22b --gpus 256",
        "qwen3.5-35b-a3b --cluster dgx-b200 --precision fp8",
        "gpt-oss-120b --seq 128k",
        "deepseek-v3 --cluster gb200-nvl72 --gpus 256 --global-batch 4096 --precision fp8",  # the README's
        "glm-5 --cluster gb200-nvl72 --gpus 256",
        "kimi-k2 --gpus 1024 --global-batch 4096 --optimizer muon --precision fp8",
    ],
)
def test_the_best_plan_is_accepted(start, flags):
    start(flags, command="plan")


def test_deepseek_v3_keeps_its_arithmetic(start):
    started = start("deepseek-v3 --pp 8 --ep 8 --zero 1")
    expected = {"rope_type": "yarn", "rotary_scaling_factor": 40, "mscale_all_dim": 1, "mtp_num_layers": 1}
    expected |= {"moe_layer_freq": [0] * 3 + [1] * 58, "moe_router_score_function": "sigmoid"}
    expected |= {"moe_router_topk_scaling_factor": 2.5, "hidden_dropout": 0, "attention_dropout": 0}
    assert {name: started["transformer"][name] for name in expected} == expected


@pytest.mark.parametrize(
    ("flags", "more", "cause"),
    [
        ("--pp 8", "--num-layers 30", "must match num_layers"),
        ("--zero 3", "--megatron-fsdp-main-grads-dtype auto", "main_grads_dtype"),
        ("--zero 3", "--optimizer muon", "optimizer"),
        ("--zero 3", "--pipeline-model-parallel-size 2", "Shape mismatch"),
        ("--zero 1", "--optimizer sgd", "Only Adam"),
    ],
)
def test_what_we_leave_out_does_stop_it(tmp_path, start, flags, more, cause):
    model = changed_preset(tmp_path / "model", "qwen3-0.6b", **SMALL | {"num_hidden_layers": 12})
    with pytest.raises(StoppedError, match=cause):
        start(model, flags, steps=["wrap"], more=more)
