"""Runs in bf16 beside runs in fp32."""

import json
import random

import oracle
import pytest
import torch
import transformers
from driver import read_lines, run
from jobs import TEXT
from test_families import config_of


@pytest.fixture
def losses(tmp_path, device):
    def losses(model, flags, out, data=TEXT):
        files = ["--data", data, "--out", tmp_path / out, *device.flags()]
        run("train", model, *files, oracle.FLAGS, flags)
        return [step["loss"] for step in read_lines(tmp_path / out / "metrics.jsonl")]

    return losses


@pytest.mark.slow
def test_bf16_follows_fp32_over_200_steps(losses, tmp_path):
    # Rows of whole 16 bytes, so that a GPU takes the kernels that real models do.
    keys = {"head_dim": 16, "moe_intermediate_size": 24}
    oracle.make_model(num_hidden_layers=2, initializer_range=0.02, **keys).save_pretrained(tmp_path)
    # A text that comes round again is learnt by heart, with spikes whose height any rounding changes.
    text = tmp_path / "words.txt"
    text.write_text(" ".join(random.Random(0).choices(TEXT.read_text().split(), k=20_000)))
    flags = "--steps 200 --micro-batch 8"
    wide = losses(tmp_path, flags, "wide", text)
    narrow = losses(tmp_path, f"{flags} --precision bf16", "narrow", text)
    assert wide[-1] < 0.6 * wide[0]
    assert narrow == pytest.approx(wide, rel=0.02)
    assert narrow != pytest.approx(wide, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("olmoe", "--ranks 4 --tp 2 --pp 2 --ep 2"),
        ("deepseek_v3", "--ranks 4 --ep 2 --zero 3 --kernels plain"),
        ("qwen3_moe", "--ranks 4 --pp 2 --ep 2 --dispatch dedup --schedule dualpipe-v --zero 1"),
        ("llama", "--ranks 2 --zero 2 --method lora"),
    ],
)
def test_layouts_in_bf16(losses, tmp_path, name, flags):
    oracle.make_model(base={}, **config_of(name)).save_pretrained(tmp_path)
    wide = losses(tmp_path, "--micro-batch 8" + (" --method lora" if "lora" in flags else ""), "wide")
    assert losses(tmp_path, f"{flags} --precision bf16", "narrow") == pytest.approx(wide, rel=5e-3)


def test_masters_keep_steps_that_bf16_would_round_away_also_across_a_resume(losses, tmp_path):
    # Beside a norm's weight of 1, bf16 has steps of 1/256 below and 1/128 above.
    oracle.make_model(num_hidden_layers=1).save_pretrained(tmp_path)
    flags = "--precision bf16 --save-type bf16 --micro-batch 8 --lr 5e-4 --deterministic"
    unbroken = losses(tmp_path, f"{flags} --steps 12", "unbroken")
    losses(tmp_path, f"{flags} --steps 3", "out")
    assert losses(tmp_path, f"{flags} --steps 12", "out") == unbroken
    assert json.loads((tmp_path / "out/final/config.json").read_text())["dtype"] == "bfloat16"
    norm = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out/final").model.norm.weight
    assert norm.dtype == torch.bfloat16
    assert (norm != 1).any()
