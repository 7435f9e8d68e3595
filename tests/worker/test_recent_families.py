"""The recent families against transformers: loss and gradient norm at every step, and the saved model."""

import functools
import json

import oracle
import pytest
import recent
import torch
import transformers
from driver import answer, refusal, run
from jobs import TEXT
from recent import MODELS, assert_follows, caravan, has_experts
from safetensors.torch import load_file


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    @functools.cache
    def make(name):
        folder = tmp_path_factory.mktemp(name)
        steps, model = recent.reference(folder, name)
        return folder, steps, model.state_dict()

    return make


def check(reference, tmp_path, name, *flags):
    folder, expected, trained = reference(name)
    assert_follows(caravan(folder, tmp_path, *flags), expected)
    torch.testing.assert_close(recent.load(tmp_path / "final").state_dict(), trained, rtol=0, atol=3e-4)


@pytest.mark.parametrize("name", MODELS)
def test_each_follows_transformers_under_pp_and_ep(reference, tmp_path, device, name):
    check(reference, tmp_path, name, "--ranks 4 --pp 2", "--ep 2" * has_experts(name), *device.flags())


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("gpt_oss", "--ranks 2 --tp 2 --ep 2 --kernels plain"),
        ("gpt_oss", "--ranks 4 --cp 4 --ep 2 --zero 3 --micro-batch 2 --kernels fused --recompute selective"),
        ("qwen3_next", "--ranks 4 --tp 2 --cp 2 --ep 4 --micro-batch 2 --zero 1"),
        ("qwen3_next", "--ranks 2 --etp 2 --kernels plain --recompute full"),
        ("qwen3_5_text", "--ranks 4 --cp 4 --kernels fused"),
        ("qwen3_5_moe_text", "--ranks 4 --tp 2 --pp 2 --schedule zb-v --layers-per-chunk 0,1,1,0"),
        ("glm4_moe", "--ranks 2 --tp 2 --kernels fused --zero 2"),
        ("deepseek_v2", "--ranks 4 --tp 2 --cp 2 --ep 2"),
        ("minimax_m2", "--ranks 4 --tp 2 --cp 2 --etp 2"),
        ("granitemoe", "--ranks 2 --tp 2 --etp 2 --recompute selective"),
    ],
)
def test_each_block_takes_the_other_layouts(reference, tmp_path, any_cpu, name, layout):
    check(reference, tmp_path, name, layout, "--cluster", any_cpu)


def test_the_delta_rule_carries_its_state_across_chunks(tmp_path, device):
    expected, _ = recent.reference(tmp_path / "model", "qwen3_5_text", functools.partial(recent.train, seq=150))
    assert_follows(
        caravan(tmp_path / "model", tmp_path / "out", "--seq 150 --micro-batch 4", *device.flags()), expected
    )


@pytest.mark.parametrize("name", ["gpt_oss", "qwen3_next"])
def test_bf16_stays_near(reference, tmp_path, device, name):
    folder, expected, _ = reference(name)
    steps = caravan(folder, tmp_path, *device.flags(), "--precision bf16 --ranks 2 --ep 2")
    assert_follows(steps, expected, ["loss"], rel=5e-3)


@pytest.mark.parametrize("name", ["gpt_oss", "qwen3_5_moe_text"])
def test_a_checkpoint_resumes_under_another_layout_and_exports(reference, tmp_path, any_cpu, name):
    folder, expected, trained = reference(name)
    caravan(folder, tmp_path / "run", "--ranks 2 --tp 2 --ep 2 --steps 3 --cluster", any_cpu)
    assert_follows(caravan(folder, tmp_path / "run", "--ranks 2 --cp 2 --zero 1 --cluster", any_cpu), expected)
    checked = answer("checkpoint verify", tmp_path / "run")["checkpoints"][0]
    assert checked["parameters"] == answer("model", folder)["parameters"]
    run("checkpoint export", tmp_path / "run", "--out", tmp_path / "exported")
    torch.testing.assert_close(recent.load(tmp_path / "exported").state_dict(), trained, rtol=0, atol=3e-4)


def test_a_multimodal_model_gives_its_text_model(tmp_path, any_cpu):
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    config = transformers.AutoConfig.for_model(
        "qwen3_5_moe", text_config=recent.config("qwen3_5_moe_text"), vision_config=vision
    )
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path / "model")
    expected = recent.train(transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "model"))
    assert_follows(caravan(tmp_path / "model", tmp_path / "out", "--steps 2 --cluster", any_cpu), expected[:2])
    assert "vision encoder is left out" in (tmp_path / "out/run.json").read_text()
    assert recent.load(tmp_path / "out/final").config.model_type == "qwen3_5_moe_text"


def test_a_seed_starts_norms_and_decays_as_transformers_does(tmp_path, any_cpu):
    (tmp_path / "model.json").write_text(json.dumps(recent.config("qwen3_next")))
    caravan(tmp_path / "model.json", tmp_path / "out", "--steps 1 --lr 0 --cluster", any_cpu)
    saved = load_file(tmp_path / "out/final/model.safetensors")
    for key, tensor in oracle.make_model(base={}, **recent.config("qwen3_next")).state_dict().items():
        if "norm" in key or key.endswith("dt_bias"):
            assert saved[key].equal(tensor), key
    rates = saved["model.layers.0.linear_attn.A_log"].exp()
    assert 0.01 <= rates.min() < rates.max() <= 16


@pytest.mark.parametrize(
    ("name", "layout", "cause"),
    [
        ("gpt_oss", "--ranks 2 --etp 2", "--etp 1 for experts with a bias"),
        ("qwen3_next", "--ranks 3 --cp 3 --global-batch 3", "does not divide a block's 8 heads"),
    ],
)
def test_the_planner_knows_what_a_block_cannot_take(tmp_path, any_cpu, name, layout, cause):
    (tmp_path / "model.json").write_text(json.dumps(recent.config(name)))
    assert cause in refusal(
        "train", tmp_path / "model.json", "--data", TEXT, "--out", tmp_path / "out", oracle.FLAGS, layout
    )
    planned = layout.replace("--ranks", "--gpus")
    assert cause in refusal(
        "estimate", tmp_path / "model.json", "--seq 24 --framework caravan --cluster", any_cpu, planned
    )
