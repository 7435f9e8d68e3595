"""torchtitan's own loader and validation, and the model that it builds on the meta device."""

import sys

import pytest
import torch
from driver import answer
from plans import export
from torchtitan.config.loader import ConfigLoader


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def config_of(text):
        (tmp_path / "caravan_plan.py").write_text(text)
        sys.modules.pop("caravan_plan", None)
        return ConfigLoader().load(["--module", "caravan_plan", "--config", "plan"])

    return config_of


def assert_same_layout(config, plan):
    layout = answer("estimate --plan", plan, code=(0, 3))["layout"]
    degrees = config.parallelism
    assert degrees.data_parallel_replicate_degree * degrees.data_parallel_shard_degree == layout["dp"]
    assert (degrees.tensor_parallel_degree, degrees.context_parallel_degree) == (layout["tp"], layout["cp"])
    assert (degrees.pipeline_parallel_degree, degrees.expert_parallel_degree) == (layout["pp"], layout["ep"])
    tokens = config.training.num_tokens_per_microbatch_per_dp_rank * degrees.num_pp_microbatches * layout["dp"]
    assert config.training.num_tokens_per_train_step == 256 * 4096
    assert config.training.num_tokens_per_train_step % tokens == 0
    if chunks := degrees.pipeline_parallel_module_fqns_per_model_part:
        layers = [f"layers.{i}" for i in range(len(config.model.layers))]
        assert [name for chunk in chunks for name in chunk] == ["tok_embeddings", *layers, "norm", "lm_head"]
        assert [len(set(chunk) & set(layers)) for chunk in chunks] == layout["layers_per_chunk"]


@pytest.mark.parametrize(
    "flags",
    [
        "llama-3.1-8b --tp 2 --cp 2 --pp 2 --vpp 4 --recompute selective --loss-chunks 8",
        "llama-3.1-8b --zero 0 --pp 4 --schedule gpipe --precision fp32",
        "llama-3.1-8b --offload optimizer --recompute full --state-precision bf16",
        "llama-3.1-8b --method lora",
        "llama-3.1-8b --pp 4 --schedule zb-v",
        "mixtral-8x7b --pp 4 --ep 8 --schedule dualpipe-v --layers-per-chunk 3,5,5,5,5,5,4,0",
        "qwen3-30b-a3b --tp 2 --pp 4 --ep 8 --zero 2",
        "gpt-oss-20b --cp 2 --ep 8",
        "deepseek-v3 --tp 2 --cp 2 --ep 64",
        "deepseek-v3 --no-mtp --pp 8 --vpp 2 --ep 8",
    ],
)
def test_a_layout_is_accepted_and_understood(tmp_path, load, flags):
    config = load(export(tmp_path, "torchtitan", flags, "--framework torchtitan")["text"])
    assert_same_layout(config, tmp_path / "plan.json")


@pytest.mark.parametrize(
    "model", ["llama-3.1-8b", "qwen3-0.6b", "mixtral-8x7b", "qwen3-30b-a3b", "gpt-oss-20b", "deepseek-v2"]
)
def test_the_best_plan_builds_the_same_model(tmp_path, load, model):
    config = load(export(tmp_path, "torchtitan", model, "--framework torchtitan", command="plan")["text"])
    assert_same_layout(config, tmp_path / "plan.json")
    with torch.device("meta"):
        built = config.model.build()
    assert sum(weight.numel() for weight in built.parameters()) == answer("model", model)["parameters"]


def test_the_validation_does_refuse(tmp_path, load):
    text = export(tmp_path, "torchtitan", "llama-3.1-8b --tp 2 --zero 3")["text"]
    with pytest.raises(ValueError, match="must divide"):
        load(text.replace("tensor_parallel_degree=2", "tensor_parallel_degree=16"))
