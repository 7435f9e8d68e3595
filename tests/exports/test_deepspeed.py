"""DeepSpeed's own DeepSpeedConfig, which parses a config and checks its batch, and its engine on a CPU."""

import json
import math
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from deepspeed.runtime.config import DeepSpeedConfig
from driver import answer
from plans import changed_preset, export


def parse(text, ranks=64):
    config = json.loads(text)
    replicas = ranks // config.get("tensor_parallel", {}).get("autotp_size", 1)
    mesh = SimpleNamespace(get_data_parallel_world_size=lambda: replicas)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("deepspeed.comm.get_rank", lambda: 0)
        return DeepSpeedConfig(config, mpu=mesh)


def exported(folder, flags):
    return export(folder, "deepspeed", flags, "--framework deepspeed")["text"]


def test_dense(tmp_path):
    flags = "llama-3.1-8b --tp 2 --no-sequence-parallel --zero 2 --offload optimizer --gradient-precision fp32"
    config = parse(exported(tmp_path, flags))
    assert (config.world_size, config.gradient_accumulation_steps, config.zero_optimization_stage) == (32, 8, 2)
    assert config.tensor_parallel_config.autotp_size == 2
    assert config.zero_config.offload_optimizer.device == "cpu"
    assert config.bfloat16_config.enabled
    assert config.grad_accum_dtype == "fp32"


def test_sharded_experts_are_leaves(tmp_path):
    config = parse(exported(tmp_path, "mixtral-8x7b --zero 3"))
    assert config.zero_config.leaf_module.name_suffixes == ["experts"]


@pytest.mark.parametrize(("model", "preset"), [("qwen3-30b-a3b", "qwen3_moe"), ("deepseek-v3 --no-mtp", "deepseek_v3")])
def test_expert_parallelism(tmp_path, model, preset):
    experts = parse(exported(tmp_path, f"{model} --ep 8 --zero 1")).expert_parallel_config
    assert (experts.enabled, experts.autoep_size, experts.preset_model) == (True, 8, preset)


def test_the_validation_does_refuse(tmp_path):
    with pytest.raises(AssertionError, match="batch"):
        parse(exported(tmp_path, "llama-3.1-8b --zero 3"), ranks=32)


@pytest.mark.parametrize(
    "config",
    [
        {"train_batch_size": 256},
        {"train_batch_size": 256, "gradient_accumulation_steps": 2, "zero_optimization": {"stage": 3}},
        {"train_micro_batch_size_per_gpu": 3, "bfloat16": {"enabled": True}, "zero_optimization": {"stage": 2}},
        {"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 5, "tensor_parallel": {"autotp_size": 4}},
    ],
)
def test_a_users_config_is_read_as_deepspeed_reads_it(tmp_path, config):
    path = tmp_path / "ds.json"
    path.write_text(json.dumps(config))
    theirs = parse(path.read_text())
    ours = answer("estimate llama-3.1-8b --cluster dgx-h100 --gpus 64 --seq 512 --from", path, code=(0, 3))
    assert ours["job"]["global_batch"] == theirs.train_batch_size
    assert ours["layout"]["micro_batch"] == theirs.train_micro_batch_size_per_gpu
    assert ours["layout"]["zero"] == theirs.zero_optimization_stage
    assert ours["software"]["overlap"] == theirs.zero_config.overlap_comm
    assert (ours["software"]["precision"] == "bf16") == theirs.bfloat16_config.enabled


@pytest.mark.parametrize(
    ("preset", "flags", "most_held"),
    [
        ("mixtral-8x7b", "--zero 3", 0.5),
        ("mixtral-8x7b", "--zero 1 --ep 2", 0.6),
        ("llama-3.1-8b", "--zero 2 --tp 2 --no-sequence-parallel", 0.51),
    ],
)
def test_two_ranks_take_a_step(tmp_path, preset, flags, most_held):
    small = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "bos_token_id": 0}
    small |= {"num_attention_heads": 2, "num_key_value_heads": 2, "eos_token_id": 1}
    model = changed_preset(tmp_path / "model", preset, **small)
    job = "--cluster dgx-h100 --gpus 2 --seq 16 --global-batch 4 --framework deepspeed"
    path = tmp_path / "ds.json"
    path.write_text(export(tmp_path, "deepspeed", model, flags, job=job)["text"])
    torchrun = "-m torch.distributed.run --nproc-per-node 2 --standalone --local-addr 127.0.0.1"
    script = Path(__file__).with_name("deepspeed_ranks.py")
    subprocess.run([sys.executable, *torchrun.split(), script, path], cwd=tmp_path, check=True, timeout=600)
    report = json.loads(path.with_suffix(".report").read_text())
    assert report["steps"] == 1
    assert report["loss"] == pytest.approx(math.log(32), rel=0.2)
    assert report["share"] <= most_held
