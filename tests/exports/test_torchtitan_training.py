"""Real steps of small exports on the CPU. The first loss must be that of transformers, with the same weights.

What needs a GPU: attention's kernels, torch.compile, async TP, DeepEP, HybridEP, MXFP8, NVFP4, offloading to the host,
moments in bf16, and Qwen3.5's linear attention.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import transformers
from plans import export
from tokenizers import Tokenizer, models, pre_tokenizers

SEQ = 256
WORDS = 62
SMALL = {"vocab_size": 64, "hidden_size": 64, "num_hidden_layers": 4, "intermediate_size": 64, "initializer_range": 0.2}
SMALL |= {"num_attention_heads": 4, "num_key_value_heads": 2, "bos_token_id": 62, "eos_token_id": 63}
EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 32}
LATENT = {"num_key_value_heads": 4, "q_lora_rank": 32, "kv_lora_rank": 32, "qk_nope_head_dim": 16, "v_head_dim": 16}
LATENT |= {"qk_rope_head_dim": 16, "n_routed_experts": 8, "first_k_dense_replace": 1, "n_group": 2, "topk_group": 1}
FAMILIES = {
    "llama": {},
    "qwen3": {"head_dim": 32, "tie_word_embeddings": True},
    "qwen3_moe": EXPERTS | {"num_experts": 4, "head_dim": 16},
    "deepseek_v3": EXPERTS | LATENT | {"num_nextn_predict_layers": 0},
    "gpt_oss": {"num_attention_heads": 64, "num_key_value_heads": 8, "num_local_experts": 4, "num_experts_per_tok": 2}
    | {"num_hidden_layers": 2, "initializer_range": 0.05},
}
# These start from a seed.
SHAPES = {
    "mixtral": {"model_type": "mixtral", "num_local_experts": 4},
    "predictor": FAMILIES["deepseek_v3"] | {"model_type": "deepseek_v3", "num_nextn_predict_layers": 1},
}
TOKENS = [62, *(i * i % WORDS for i in range(SEQ - 1)), 63]
RUNS = [
    "llama --zero 3 --recompute full --loss-chunks 4",
    "llama --zero 0",
    "llama --tp 2 --no-tp-overlap",
    "llama --cp 2",
    "llama --cp 2 --cp-comm all-to-all",
    "llama --pp 2 --vpp 2",
    "llama --pp 2 --schedule zb-v",
    "llama --pp 2 --method lora --recompute full",
    "llama --tp 2 --no-tp-overlap --method lora",
    "llama --optimizer muon --pp 2",
    "llama --optimizer muon --cp 2",
    "qwen3 --method lora --lora-targets q_proj,k_proj,v_proj",
    "qwen3_moe --ep 2 --recompute selective",
    "qwen3_moe --ep 2 --method lora",
    "qwen3_moe --optimizer muon",
    "deepseek_v3 --ep 2 --optimizer muon",
    "deepseek_v3 --ep 2 --cp 2 --cp-comm all-to-all",
    "gpt_oss --ep 2 --method lora",
]


def save_model(folder, family):
    """Gives the loss of `TOKENS`, if the model has weights."""
    folder.mkdir()
    tokenizer = Tokenizer(models.WordLevel({f"w{i}": i for i in range(64)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"bos_token": "w62", "eos_token": "w63"}))
    if family in SHAPES:
        (folder / "config.json").write_text(json.dumps(SMALL | SHAPES[family]))
        return None
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(
        transformers.AutoConfig.for_model(family, **SMALL | FAMILIES[family])
    )
    model.save_pretrained(folder)
    with torch.no_grad():
        logits = model(torch.tensor([TOKENS[:-1]])).logits[0]
    return torch.nn.functional.cross_entropy(logits, torch.tensor(TOKENS[1:])).item()


@pytest.fixture(scope="module")
def trained(request, tmp_path_factory):
    """The folder and the expected first loss of each run that was asked for. One process imports for them all."""
    root = tmp_path_factory.mktemp("torchtitan")
    runs = [item.callspec.params["run"] for item in request.session.items if item.module is request.module]
    losses = {family: save_model(root / family, family) for family in {run.split()[0] for run in runs}}
    (root / "data.jsonl").write_text(8 * (json.dumps({"text": " ".join(f"w{i}" for i in TOKENS[1:-1])}) + "\n"))
    found = {}
    for i, run in enumerate(runs):
        family, flags = run.split(" ", 1)
        folder = root / str(i)
        folder.mkdir()
        job = f"--cluster dgx-h100 --gpus 2 --seq {SEQ} --global-batch 4 --framework torchtitan"
        (folder / "caravan_plan.py").write_text(export(folder, "torchtitan", root / family, flags, job=job)["text"])
        found[run] = folder, losses[family]
    subprocess.run(
        [sys.executable, Path(__file__).with_name("torchtitan_on_cpu.py"), *(folder for folder, _ in found.values())],
        env=os.environ | {"RUN_DATA": str(root / "data.jsonl"), "RUN_STEPS": "2"},
        check=True,
        timeout=1200,
    )
    return found


def losses_in(folder):
    assert not (folder / "error.txt").exists(), (folder / "error.txt").read_text()
    return json.loads(next(folder.glob("losses-*.json")).read_text())


@pytest.mark.parametrize("run", RUNS)
def test_it_starts_from_the_weights_and_learns(trained, run):
    folder, expected = trained[run]
    first, second = losses_in(folder)
    assert first == pytest.approx(expected, rel=0.005)
    assert second < first
    assert (folder / "checkpoint/step-2").is_dir()


@pytest.mark.parametrize("run", ["mixtral --tp 2 --ep 2 --no-tp-overlap", "predictor --ep 2 --loss-chunks 2"])
def test_it_learns_from_a_seed(trained, run):
    first, second = losses_in(trained[run][0])
    assert second < first
