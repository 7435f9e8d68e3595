"""DeepSpeed's own DeepSpeedConfig, which parses a config and checks its batch against the number of ranks."""

import json
from types import SimpleNamespace

import pytest
from deepspeed.runtime.config import DeepSpeedConfig
from plans import export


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
