"""torchtitan's own loader and validation, and the model that it builds on the meta device."""

import importlib
import sys
from unittest.mock import MagicMock

import pytest
import torch
from driver import ROOT, answer, run
from plans import JOB, export, save
from torchtitan.config import ParallelismConfig, transform
from torchtitan.config.loader import ConfigLoader
from torchtitan.config.transform.quantization import _validate_quantizable_linear
from torchtitan.distributed import activation_remat, pipeline_parallel
from torchtitan.models import common

BLACKWELL = JOB.replace("dgx-h100", "dgx-b200")
# It has no layers for these.
LACKED = {"glm-5", "gpt3-175b", "llama-4-maverick", "llama-4-scout", "minimax-m2.5", "olmoe-1b-7b"}
PRESETS = sorted({path.stem for path in (ROOT / "presets/models").iterdir()} - LACKED)


@pytest.fixture(autouse=True)
def without_linear_attention_kernels(monkeypatch):
    """They are for GPUs, and the meta device needs none."""
    monkeypatch.setattr("torchtitan.models.common.attn_gym._load_module", lambda _: None)
    monkeypatch.setattr("torchtitan.models.common.attn_gym.require_attn_gym", lambda *_: None)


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
    assert degrees.data_parallel_replicate_degree * abs(degrees.data_parallel_shard_degree) == layout["dp"]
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
        "qwen3-30b-a3b --shard-degree 8 --ep 8 --no-compile",
        "deepseek-v3 --optimizer muon --ep 8",
        "qwen3-8b --tp 2 --cp 4 --cp-comm all-to-all",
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


def parameters(model):
    with torch.device("meta"):
        return sum(weight.numel() for weight in model.build().parameters())


@pytest.mark.parametrize("model", PRESETS)
def test_the_best_plan_builds_the_same_model(tmp_path, load, model):
    job = JOB.replace("--gpus 64", "--gpus 256 --no-mtp --framework torchtitan")
    if answer("model", model)["parameters"] > 5e11:
        job = job.replace("--gpus 256", "--gpus 1024")
    config = load(export(tmp_path, "torchtitan", model, command="plan", job=job)["text"])
    assert_same_layout(config, tmp_path / "plan.json")
    assert parameters(config.model) == answer("model", model)["parameters"]
    assert set(config.model.local_compile_regions) == set(
        type(config.model).__dataclass_fields__["local_compile_regions"].default_factory()
    )


def kinds(config, base):
    return {type(found).__qualname__.removesuffix(".Config") for _, found, _, _ in config.model.traverse(base)}


@pytest.mark.parametrize("overlap", [True, False])
def test_async_tp_is_on_when_it_is_priced(tmp_path, load, overlap):
    flags = "qwen3-8b --tp 2 --framework torchtitan" + ("" if overlap else " --no-tp-overlap")
    config = load(export(tmp_path, "torchtitan", flags)["text"])
    assert ("AsyncRowParallelLinear" in kinds(config, common.Linear.Config)) == overlap


@pytest.mark.parametrize(("dispatch", "name"), [("deepep", "DeepEP"), ("hybridep", "HybridEP")])
def test_a_dispatcher_is_looked_for_and_then_used(tmp_path, load, monkeypatch, dispatch, name):
    text = export(tmp_path, "torchtitan", "qwen3-30b-a3b --framework torchtitan --ep 8 --dispatch", dispatch)["text"]
    with pytest.raises(SystemExit, match=r"DeepEP.*--dispatch alltoall"):
        load(text)
    for module in ("torchtitan.distributed.deepep.deepep", "deep_ep.hybrid_ep_buffer"):
        monkeypatch.setitem(sys.modules, module, MagicMock())
    dispatcher = load(text).model.first_moe.routed_experts.token_dispatcher
    assert type(dispatcher).__qualname__ == f"{name}TokenDispatcher.Config"
    assert dispatcher.num_max_tokens_per_rank == 4096


@pytest.mark.parametrize(("precision", "name", "block"), [("fp8", "MXFP8", 32), ("nvfp4", "NVFP4", 128)])
@pytest.mark.parametrize("model", ["qwen3-8b", "deepseek-v3 --ep 8", "qwen3.5-35b-a3b --no-mtp --ep 8"])
def test_quantization_takes_the_layers_that_it_can(tmp_path, load, monkeypatch, model, precision, name, block):
    """The converters need torchao and a GPU, so this only sees what they are asked for."""
    flags = f"{model} --framework torchtitan --tp 2 --no-tp-overlap --precision {precision}"
    text = export(tmp_path, "torchtitan", flags, job=BLACKWELL)["text"]
    with pytest.raises(SystemExit, match=r"torchao.*--precision bf16"):
        load(text)
    monkeypatch.setitem(sys.modules, f"torchtitan.quantization.{name.lower()}.linear", MagicMock())
    asked = {}
    for kind in ("Linear", "GroupedLinear"):
        converter = getattr(transform, f"{name}{kind}Converter")
        monkeypatch.setattr(converter, "__init__", lambda _, config, kind=kind: asked.update({kind: config}))
        monkeypatch.setattr(converter, "convert", lambda _, model: model)
    built = load(text).model
    assert ("GroupedLinear" in asked) == (built.first_moe is not None)
    sizes = {True: 0, False: 0}
    for fqn, linear, _, _ in built.traverse(common.Linear.Config):
        taken = any(part in fqn for part in asked["Linear"].fqns)
        sizes[taken] += linear.in_features * linear.out_features * linear.num_linears * fqn.startswith("layers")
        if taken:
            _validate_quantizable_linear(linear, fqn)
            assert linear.in_features % block == linear.out_features % block == 0
    assert sizes[False] < 0.04 * sizes[True]


def read(tmp_path, text, *flags):
    (tmp_path / "launch.py").write_text(text)
    return answer("estimate --cluster dgx-h100 --gpus 64 --from", tmp_path / "launch.py", *flags, code=(0, 3))


def parameters_read(tmp_path):
    """Of the launch that was read last. Each rank holds all weights, in fp32."""
    whole = "estimate --cluster dgx-h100 --gpus 64 --zero 0 --tp 1 --ep 1 --global-batch 512 --from"
    return answer(whole, tmp_path / "launch.py", code=(0, 3))["stages"][0]["weight_bytes"] / 4


FLAVORS = {
    "llama3": "debugmodel 1B 3B 8B 70B 405B",
    "qwen3": "debugmodel debugmodel_moe 0.6B 1.7B 4B 8B 14B 32B 30B-A3B 235B-A22B",
    "qwen3_5": "0.8B 2B 4B 9B 27B 35B-A3B 122B-A10B 397B-A17B",
    "deepseek_v3": "debugmodel 16B 236B 671B",
    "kimi_k2_7": "moonlight-16B-A3B Kimi-K2.5",
    "gpt_oss": "debugmodel 20b 120b",
}


@pytest.mark.parametrize(("package", "flavor"), [(p, f) for p, names in FLAVORS.items() for f in names.split()])
def test_a_flavor_is_read_as_the_model_that_it_builds(tmp_path, package, flavor):
    found = read(
        tmp_path,
        f"from torchtitan.models.{package} import build_model_config\n"
        f"def mine():\n    model = build_model_config({flavor!r})\n    seq = model.max_context_length\n"
        "    training = TrainingConfig(max_context_length=seq, num_tokens_per_microbatch_per_dp_rank=seq)\n"
        "    return Trainer.Config(model=model, training=training)\n",
    )
    flavors = importlib.import_module(f"torchtitan.models.{package}.flavors")
    model = flavors.build_model_config(flavor, parallelism=ParallelismConfig())
    if hasattr(model, "vision_encoder"):
        model.vision_encoder = None
    assert (found["job"]["seq"], parameters_read(tmp_path)) == (model.max_context_length, parameters(model))


RECIPES = {
    "models.llama3": "llama3_8b llama3_70b",
    "models.qwen3": "qwen3_14b",
    "models.deepseek_v3": "deepseek_v3_671b",
    "tests.models.llama3": "llama3_debugmodel",
    "tests.models.qwen3": "qwen3_debugmodel qwen3_moe_debug qwen3_0_6b qwen3_1_7b qwen3_32b qwen3_30b_a3b "
    "sft_qwen3_8b_math",
    "tests.models.deepseek_v3": "deepseek_v3_debugmodel deepseek_v3_16b",
    "tests.models.gpt_oss": "gpt_oss_debugmodel",
}
RECOMPUTE = {
    type(None): "none",
    activation_remat.DefaultActivationRematConfig: "selective",
    activation_remat.FullActivationRematConfig: "full",
}


@pytest.mark.parametrize(("module", "recipe"), [(m, r) for m, names in RECIPES.items() for r in names.split()])
def test_a_recipe_is_read_as_what_it_returns(tmp_path, load, module, recipe):
    text = f"from torchtitan_recipes.{module} import {recipe}\ndef plan():\n    return {recipe}()\n"
    config, found = load(text), read(tmp_path, text)
    layout, seq = found["layout"], found["job"]["seq"]
    assert found["launch"]["unread"] == []
    assert parameters_read(tmp_path) == parameters(config.model)
    assert seq == config.training.max_context_length
    assert layout["micro_batch"] * seq == config.training.num_tokens_per_microbatch_per_dp_rank
    assert layout["tp"] == config.parallelism.tensor_parallel_degree
    assert layout["ep"] == config.parallelism.expert_parallel_degree
    assert layout["recompute"] == RECOMPUTE[type(config.activation_remat)]
    assert (found["software"]["loss_chunks"] or 8) == config.loss.num_chunks


@pytest.mark.parametrize(
    "fields",
    [
        {"pipeline_parallel_degree": 4},
        {"pipeline_parallel_degree": 8, "pipeline_parallel_last_stage_less_layers": 2},
        {"pipeline_parallel_degree": 4, "pipeline_parallel_schedule": "Interleaved1F1B"},
        {"pipeline_parallel_degree": 4, "pipeline_parallel_schedule": "Interleaved1F1B"}
        | {"pipeline_parallel_layers_per_stage": 3},
    ],
)
def test_a_pipeline_is_split_as_torchtitan_splits_it(tmp_path, load, fields):
    text = "from torchtitan_recipes.models.llama3 import llama3_8b\ndef plan():\n    config = llama3_8b(4096)\n"
    for name, value in (fields | {"num_pp_microbatches": 16}).items():
        text += f"    config.parallelism.{name} = {value!r}\n"
    text += "    return config\n"
    config = load(text)
    ranks = MagicMock(pp=fields["pipeline_parallel_degree"])
    sizes = pipeline_parallel._get_pipeline_metadata(ranks, config.parallelism, config.model)
    chunks = pipeline_parallel._generate_llm_fqn_per_model_part(*sizes)
    expected = [sum(name.startswith("layers.") for name in chunk) for chunk in chunks]
    assert read(tmp_path, text)["layout"]["layers_per_chunk"] == expected


@pytest.mark.parametrize("model", sorted(LACKED))
def test_the_other_presets_are_refused(tmp_path, model):
    run("export", save(tmp_path, model, "--zero 3 --no-mtp"), "--to torchtitan", code=2)


def test_the_validation_does_refuse(tmp_path, load):
    text = export(tmp_path, "torchtitan", "llama-3.1-8b --tp 2 --zero 3")["text"]
    with pytest.raises(ValueError, match="must divide"):
        load(text.replace("tensor_parallel_degree=2", "tensor_parallel_degree=16"))
