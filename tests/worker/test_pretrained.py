"""Fine-tuning a published model, which is downloaded from the Hugging Face Hub."""

import subprocess
import sys
from pathlib import Path

import peft
import pytest
import torch
import transformers
from driver import read_lines, run
from jobs import TEXT

SEQ = 48
UNAVAILABLE = 3
DOWNLOAD = f"""
import huggingface_hub
try:
    files = ["*.json", "*.safetensors", "*.txt"]
    print(huggingface_hub.snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))
except OSError as error:
    print(error)
    raise SystemExit({UNAVAILABLE})
"""


@pytest.fixture(scope="module")
def folder(users_environment):
    command = [sys.executable, "-c", DOWNLOAD]
    done = subprocess.run(command, env=users_environment, capture_output=True, text=True, check=False)
    if done.returncode == UNAVAILABLE:
        pytest.skip(f"the model cannot be had: {done.stdout}")
    assert done.returncode == 0, done.stderr
    return Path(done.stdout.splitlines()[-1])


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


@torch.no_grad()
def loss_of(model, samples):
    return torch.nn.functional.cross_entropy(model(samples[:, :-1]).logits.flatten(0, 1), samples[:, 1:].flatten())


@pytest.mark.slow
@pytest.mark.parametrize(
    "flags", ["--lr 5e-5 --ranks 2 --pp 2 --save-type fp32", "--lr 1e-3 --method lora", "--lr 5e-5"]
)
def test_transformers_gets_our_loss_before_and_after(folder, tmp_path, any_cpu, flags):
    cluster = tmp_path / "cluster.toml"
    cluster.write_text(any_cpu.read_text().replace("2GiB", "8GiB"))
    text = tmp_path / "text.txt"
    text.write_text(" ".join(TEXT.read_text().split()[100:180]))
    files = ["--data", text, "--validation", text, "--out", tmp_path / "out", "--cluster", cluster]
    run("train", folder, *files, f"--seq {SEQ} --global-batch 1 --steps 2 --no-shuffle --checkpoint-every 0", flags)
    steps = read_lines(tmp_path / "out/metrics.jsonl")

    final = tmp_path / "out/final"
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(final)(text.read_text()).input_ids)
    first = tokens[None, : SEQ + 1]
    before = loss_of(load(folder), first).item()
    assert steps[0]["loss"] == pytest.approx(before, rel=2e-4)

    tuned = peft.PeftModel.from_pretrained(load(folder), final) if "lora" in flags else load(final)
    # By default the whole model is saved in bf16, as it came, and must keep what it has learnt.
    after = loss_of(tuned, tokens.unfold(0, SEQ + 1, SEQ)).item()
    assert steps[-1]["validation_loss"] == pytest.approx(after, rel=0.02 if flags == "--lr 5e-5" else 2e-4)
    assert loss_of(tuned, first) < 0.98 * before
