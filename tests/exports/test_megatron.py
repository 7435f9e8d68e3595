"""Megatron-LM's own parser, validate_args and TransformerConfig, on what the exported script passes to it."""

import sys
import typing
from functools import partial

import pytest
import torch
import typing_extensions
from driver import answer
from plans import JOB, changed_preset, export, run_script

if sys.version_info < (3, 12):
    typing.override = typing_extensions.override

from megatron.core import parallel_state
from megatron.core.transformer.transformer_block import get_num_layers_to_build
from megatron.training import arguments
from megatron.training.argument_utils import core_transformer_config_from_args


@pytest.fixture
def validate(tmp_path, monkeypatch):
    """Stands in for an H100 and for the version of Transformer Engine, which cannot be installed without CUDA."""
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda *_: (9, 0))
    monkeypatch.setattr(arguments, "get_device_arch_version", lambda: 9)
    for name, module in list(sys.modules.items()):
        if name.startswith("megatron.") and "is_te_min_version" in vars(module):
            monkeypatch.setattr(module, "is_te_min_version", lambda *_, **__: True)

    def check(text):
        connections, words = run_script(tmp_path, text)
        monkeypatch.setenv("CUDA_DEVICE_MAX_CONNECTIONS", connections)
        monkeypatch.setenv("WORLD_SIZE", "64")
        monkeypatch.setattr(sys, "argv", ["pretrain_gpt.py", *words])
        args = arguments.validate_args(arguments.parse_args())
        # These two only check that Transformer Engine's kernels can be imported.
        args.moe_permute_fusion = args.apply_rope_fusion = False
        # Setting up the process groups would do this.
        chunks = args.virtual_pipeline_model_parallel_size
        monkeypatch.setattr(parallel_state, "get_virtual_pipeline_model_parallel_world_size", lambda: chunks)
        return args, core_transformer_config_from_args(args)

    return check


def assert_same_layout(args, config, layout):
    assert (args.data_parallel_size, args.micro_batch_size) == (layout["dp"], layout["micro_batch"])
    assert (config.tensor_model_parallel_size, config.context_parallel_size) == (layout["tp"], layout["cp"])
    assert config.expert_model_parallel_size == layout["ep"]
    assert config.num_moe_experts is None or config.expert_tensor_parallel_size == layout["etp"]
    assert (config.virtual_pipeline_model_parallel_size or 1) == layout["vpp"]
    stages = range(layout["vpp"]) if layout["vpp"] > 1 else [None]
    spelled = config.pipeline_model_parallel_layout
    count = spelled.get_num_layers_to_build if spelled else partial(get_num_layers_to_build, config)
    built = [count(vp_stage=stage, pp_rank=rank) for stage in stages for rank in range(layout["pp"])]
    assert built == layout["layers_per_chunk"]


@pytest.mark.parametrize(
    "flags",
    [
        "llama-3.1-8b --tp 2 --cp 2 --pp 2 --vpp 4 --zero 1",
        "llama-3.1-8b --zero 3 --recompute full --precision fp8",
        "llama-3.1-8b --tp 4 --zero 2 --precision fp16 --attention eager --recompute selective",
        "llama-3.1-8b --tp 8 --zero 1 --offload all",
        "llama-3.1-8b --pp 4 --zero 1 --order tp-pp-dp --recomputed-per-chunk 3,3,3,3 --state-precision bf16",
        "llama-3.1-70b --tp 2 --pp 16 --vpp 2 --no-overlap",
        "llama-3.1-70b --tp 8 --pp 4 --vpp 2 --global-batch 22",
        "qwen3-0.6b --pp 8 --gradient-precision bf16",
        "gpt3-175b --tp 8 --pp 8 --seq 2048 --recompute full",
        "mixtral-8x7b --tp 2 --pp 4 --ep 4 --etp 2 --zero 1 --routing capacity",
        "qwen3-30b-a3b --pp 2 --vpp 2 --ep 8 --zero 1 --recompute selective",
        "gpt-oss-20b --tp 2 --ep 8 --zero 1",
        "deepseek-v2 --pp 8 --ep 8 --zero 1 --recompute selective",
        "deepseek-v3 --tp 2 --pp 8 --vpp 2 --ep 8 --zero 1 --precision fp8",
        "deepseek-v3 --pp 16 --vpp 4 --ep 4 --zero 1 --recompute full",
    ],
)
def test_a_layout_is_accepted_and_understood(tmp_path, validate, flags):
    args, config = validate(export(tmp_path, "megatron", flags, "--framework megatron")["text"])
    assert_same_layout(args, config, answer("estimate", JOB, flags, "--framework megatron", code=(0, 3))["layout"])


@pytest.mark.parametrize("model", ["llama-3.1-70b", "mixtral-8x7b", "qwen3-30b-a3b", "deepseek-v2"])
def test_the_best_plan_is_accepted(tmp_path, validate, model):
    args, config = validate(export(tmp_path, "megatron", model, "--framework megatron", command="plan")["text"])
    assert_same_layout(args, config, answer("estimate --plan", tmp_path / "plan.json", code=(0, 3))["layout"])


def test_deepseek_v3_keeps_its_arithmetic(tmp_path, validate):
    yarn = {"type": "yarn", "factor": 40, "original_max_position_embeddings": 4096, "mscale_all_dim": 1}
    model = changed_preset(tmp_path / "model", "deepseek-v3", rope_scaling=yarn)
    args, config = validate(export(tmp_path, "megatron", model, "--pp 8 --ep 8 --zero 1")["text"])
    assert (config.rope_type, config.rotary_scaling_factor, config.mscale_all_dim) == ("yarn", 40, 1)
    assert (config.q_lora_rank, config.kv_lora_rank, config.mtp_num_layers) == (1536, 512, 1)
    assert config.moe_layer_freq == [0] * 3 + [1] * 58
    assert (config.moe_router_score_function, config.moe_router_topk_scaling_factor) == ("sigmoid", 2.5)
    assert (config.hidden_dropout, config.attention_dropout, config.add_bias_linear) == (0, 0, False)
    assert args.untie_embeddings_and_output_weights


def test_the_validation_does_refuse(tmp_path, validate):
    text = export(tmp_path, "megatron", "qwen3-0.6b --pp 8")["text"]
    with pytest.raises(AssertionError, match="must match num_layers"):
        validate(text.replace("--num-layers 28", "--num-layers 30"))
