"""LoRA against PEFT: the losses, the gradient norms and the saved adapter."""

import json

import oracle
import peft
import pytest
import torch
import transformers
from driver import answer, read_lines, refusal, run
from jobs import TEXT
from safetensors.torch import load_file
from test_equality import assert_same_steps
from test_families import config_of

RANK = "--method lora --lora-rank 3 --lora-alpha 7"


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


@pytest.fixture
def tune(tmp_path, device):
    def tune(flags, out="out"):
        files = ["--data", TEXT, "--out", tmp_path / out, *device.flags()]
        run("train", tmp_path / "model", *files, oracle.FLAGS, RANK, flags)
        return read_lines(tmp_path / out / "metrics.jsonl")

    return tune


def save_family(name, tmp_path):
    oracle.make_model(base={}, **config_of(name)).save_pretrained(tmp_path / "model")


@pytest.mark.parametrize(
    ("name", "targets", "layout"),
    [
        ("llama", "all", "--ranks 4 --tp 2 --pp 2 --zero 1"),
        ("qwen3", "v_proj,up_proj", "--ranks 2 --zero 3 --recompute full"),
        ("olmoe", "all", "--ranks 4 --ep 2 --zero 3"),
        ("deepseek_v3", "all", "--ranks 2 --tp 2 --ep 2"),
    ],
)
def test_adapters_follow_peft(tune, tmp_path, name, targets, layout):
    save_family(name, tmp_path)
    # At a rate of zero the run saves its starting adapter, from which PEFT then trains.
    tune(f"--lora-targets {targets} --steps 1 --lr 0 --micro-batch 8", "start")
    model = peft.PeftModel.from_pretrained(load(tmp_path / "model"), tmp_path / "start/final", is_trainable=True)
    expected = oracle.train(model.get_base_model(), TEXT, oracle.USUAL)
    assert_same_steps(tune(f"--lora-targets {targets} {layout}"), expected)
    saved = load_file(tmp_path / "out/final/adapter_model.safetensors")
    torch.testing.assert_close(saved, peft.get_peft_model_state_dict(model), rtol=0, atol=2e-4)
    assert all(tensor.abs().max() > 1e-3 for tensor in saved.values())


def test_a_checkpoint_holds_the_adapter_alone_and_resumes_under_another_layout(tune, tmp_path):
    save_family("olmoe", tmp_path)
    unbroken = tune("--micro-batch 8", "unbroken")
    tune("--ranks 2 --ep 2 --steps 4")
    adapter = load_file(tmp_path / "out/final/adapter_model.safetensors")
    [checked] = answer("checkpoint verify", tmp_path / "out")["checkpoints"]
    assert checked["parameters"] == sum(tensor.numel() for tensor in adapter.values())
    assert_same_steps(tune("--ranks 2 --tp 2"), unbroken)

    words = ["train", tmp_path / "model", "--data", TEXT, "--out", tmp_path / "out", oracle.FLAGS]
    assert "other LoRA settings" in refusal(*words, "--method full")


def test_the_planner_counts_the_same_adapters(tune, tmp_path, device):
    save_family("deepseek_v3", tmp_path)
    tune("--steps 1 --micro-batch 8")
    trained = sum(tensor.numel() for tensor in load_file(tmp_path / "out/final/adapter_model.safetensors").values())
    job = "--gpus 1 --seq 8 --global-batch 1 --framework caravan --method lora --lora-rank 3"
    plan = answer("estimate", tmp_path / "model", job, "--precision fp32 --cluster", device.cluster())
    frozen = answer("model", tmp_path / "model")["parameters"]
    assert plan["stages"][0]["state_bytes"] == pytest.approx(4 * frozen + 16 * trained, rel=1e-3)
    assert json.loads((tmp_path / "out/final/adapter_config.json").read_text())["r"] == 3


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--method lora --lora-targets gate_proj", "name those as experts"),
        ("--method lora --bias-rate 0.1", "which an adapter cannot hold"),
        ("--lora-alpha 4", "needs --method lora"),
        ("--method qlora", "one of: full, lora"),
    ],
)
def test_what_an_adapter_cannot_do_is_refused(tmp_path, flags, cause):
    save_family("olmoe", tmp_path)
    files = ["--data", TEXT, "--out", tmp_path / "out"]
    assert cause in refusal("train", tmp_path / "model", *files, oracle.FLAGS, flags)


def test_an_adapter_is_no_model_and_cannot_replace_its_base(tune, tmp_path):
    save_family("llama", tmp_path)
    tune("--steps 1")
    flags = ["--data", TEXT, "--out", tmp_path, oracle.FLAGS, RANK]
    assert "is an adapter" in refusal("train", tmp_path / "out/final", *flags)
    assert "which is its base" in refusal("train", (tmp_path / "model").rename(tmp_path / "final"), *flags)


def test_there_must_be_weights_to_adapt(tmp_path):
    assert "stored weights" in refusal("train tiny-moe --data", TEXT, "--out", tmp_path, oracle.FLAGS, RANK)
