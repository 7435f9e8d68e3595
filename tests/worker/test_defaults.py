"""What a run does when it is not told, and what it says before its first step."""

import ast
import collections
import csv
import json
import re

import oracle
import pytest
import torch
from driver import answer, read_lines, run
from jobs import TEXT
from plans import export
from test_watching import starts

JOB = "--seq 32 --global-batch 4 --threads 1"
DEEPSEEK = {
    "model_type": "deepseek_v3",
    "vocab_size": 256,
    "hidden_size": 48,
    "num_hidden_layers": 2,
    "first_k_dense_replace": 0,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "q_lora_rank": 12,
    "kv_lora_rank": 12,
    "qk_nope_head_dim": 8,
    "qk_rope_head_dim": 8,
    "v_head_dim": 8,
    "intermediate_size": 32,
    "moe_intermediate_size": 16,
    "n_routed_experts": 12,
    "n_shared_experts": 1,
    "num_experts_per_tok": 2,
    "n_group": 1,
    "topk_group": 1,
    "num_nextn_predict_layers": 0,
    "aux_loss_alpha": 0.0002,
}


def settings(tmp_path, *keys):
    return [starts(tmp_path / "out")[-1]["settings"][key] for key in keys]


def config_file(tmp_path, config):
    path = tmp_path / "shape.json"
    path.write_text(json.dumps(config))
    return path


@pytest.mark.parametrize(
    ("model", "flags", "expected"),
    [("", "", [1e-3, 5, 0.1]), ("model", "", [2e-5, 3, 0]), ("model", "--method lora", [2e-4, 3, 0])],
    ids=["seed", "full", "lora"],
)
def test_the_recipe_fits_the_job(train, tmp_path, model, flags, expected):
    oracle.make_model().save_pretrained(tmp_path / "model")
    run(*train(tmp_path / model if model else "tiny-moe", JOB, "--steps 100 --target-loss 100", flags))
    assert settings(tmp_path, "lr", "warmup", "weight_decay") == expected
    assert read_lines(tmp_path / "out/metrics.jsonl")[0]["lr"] == pytest.approx(expected[0] / expected[1])


def test_a_larger_model_from_a_seed_takes_a_lower_rate(train, tmp_path):
    shape = {"hidden_size": 1024, "intermediate_size": 4096, "num_hidden_layers": 2, "num_attention_heads": 8}
    config = config_file(tmp_path, shape | {"model_type": "llama", "vocab_size": 256})
    run(*train(config, "--seq 8 --global-batch 1 --steps 1e5 --target-loss 100 --checkpoint-every 0"))
    parameters = 2 * (4 * 1024**2 + 3 * 1024 * 4096) + 2 * 256 * 1024
    assert settings(tmp_path, "lr", "warmup") == [pytest.approx(0.3 / parameters ** (1 / 3), rel=0.01), 2000]


@pytest.mark.parametrize("flags", ["", "--failure-rate 400"])
def test_a_run_saves_at_the_interval_that_was_predicted(train, tmp_path, any_cpu, flags):
    job, steps = "--seq 32 --global-batch 4 --micro-batch 4", 10**9
    run(*train("tiny-moe", job, "--threads 1 --target-loss 100 --steps", steps, flags))
    (save,) = read_lines(tmp_path / "out/saves.jsonl")
    whole = f"--gpus 1 --tokens {steps * 32 * 4} --checkpoint-time {save['stall_s']}s"
    predicted = answer("estimate tiny-moe --cluster", any_cpu, job, whole, flags)["run"]
    assert save["interval_s"] == pytest.approx(predicted["checkpoint_interval_s"], rel=1e-3)


def busiest(out):
    layers = collections.defaultdict(list)
    for row in csv.DictReader((out / "expert_loads.csv").read_text().splitlines()):
        layers[row["layer"]].append(float(row["tokens"]))
    return max(max(loads) * len(loads) / sum(loads) for loads in layers.values())


def test_deepseek_from_a_seed_is_balanced_and_a_stored_one_keeps_its_bias(train, tmp_path):
    job = [config_file(tmp_path, DEEPSEEK), JOB, "--steps 300"]
    run(*train(*job, "--bias-rate 0 --aux-loss 0"))
    assert busiest(tmp_path / "out") > 3
    run(*train(*job))
    assert busiest(tmp_path / "out") < 1.5
    assert settings(tmp_path, "bias_rate", "aux_loss") == [0.001, 0.0002]
    run(*train(tmp_path / "out/final", JOB, "--steps 1"))
    assert settings(tmp_path, "bias_rate", "aux_loss") == [0, 0]


def test_a_config_without_a_balancing_loss_gets_one_from_a_seed(train, tmp_path):
    config = config_file(tmp_path, oracle.SMALL | {"model_type": "qwen3_moe", "router_aux_loss_coef": 0})
    run(*train(config, JOB, "--steps 1"))
    assert settings(tmp_path, "bias_rate", "aux_loss") == [0, 0.001]


@pytest.mark.parametrize(
    ("config", "weight"),
    [
        (DEEPSEEK, 0.0002),
        (DEEPSEEK | {"aux_loss_alpha": None}, 0.0001),
        (DEEPSEEK | {"aux_loss_alpha": 0}, 0),
        (oracle.SMALL | {"model_type": "qwen3_moe", "router_aux_loss_coef": 0}, 0.001),
    ],
)
def test_the_trainer_and_the_exports_agree_on_the_balancing_loss(train, tmp_path, config, weight):
    path = config_file(tmp_path, config)
    run(*train(path, JOB, "--steps 1"))
    assert settings(tmp_path, "aux_loss") == [weight]
    arguments = export(tmp_path, "megatron", path)["arguments"]
    assert float(arguments[arguments.index("--moe-aux-loss-coeff") + 1]) == weight
    module = export(tmp_path, "torchtitan", path, "--zero 3")["text"]
    assert ast.literal_eval(re.search(r"moe\.router\.aux_loss(?:\.coeff)? = (\S+)", module)[1]) == (weight or None)


def test_a_run_says_what_it_will_do_and_evaluates_first(train, tmp_path):
    model = oracle.make_model()
    model.save_pretrained(tmp_path / "model")
    held = tmp_path / "held.txt"
    held.write_bytes(b"Thirty-three bytes of other text.")
    done = run(*train(tmp_path / "model", JOB, "--steps 2 --lr 1 --json --validation", held))
    opening = done.stderr[: done.stderr.index("step 1/2")]
    size = TEXT.stat().st_size
    assert f"stored in {tmp_path / 'model'}, all trained in fp32" in opening
    assert f"Data: 1 file, 1 document, {size:,} tokens" in opening
    assert f"2 steps of 4 x 32 tokens, which is 256 tokens and {8 / ((size - 1) // 32):.3g} epochs" in opening
    assert "Learning rate: 1, cosine" in opening

    tokens = torch.tensor([list(held.read_bytes())])
    loss = torch.nn.functional.cross_entropy(model.eval()(tokens[:, :-1]).logits[0], tokens[0, 1:]).item()
    result = json.loads(done.stdout)
    assert result["initial_validation_loss"] == pytest.approx(loss, rel=1e-5)
    assert f"before the first step: {result['initial_validation_loss']:.4f}" in opening
    assert read_lines(tmp_path / "out/metrics.jsonl")[0]["initial_validation_loss"] == result["initial_validation_loss"]
    assert any("raised the validation loss" in warning for warning in result["warnings"])


def test_evaluating_first_changes_no_loss_under_zero_3(train, tmp_path):
    job = ["tiny-moe", JOB, "--steps 2 --ranks 2 --zero 3"]
    assert answer(*train(*job, "--validation", TEXT))["loss"] == answer(*train(*job))["loss"]


def test_a_lora_plan_for_another_framework_does_not_become_full_tuning(train, tmp_path):
    oracle.make_model().save_pretrained(tmp_path / "model")
    job = "--seq 32 --global-batch 4 --gpus 1 --cluster dgx-h100 --framework generic --method lora --lora-rank 4 -o"
    run("estimate", tmp_path / "model", job, tmp_path / "plan.json")
    run(*train(tmp_path / "model", "--steps 1 --plan", tmp_path / "plan.json"))
    assert json.loads((tmp_path / "out/final/adapter_config.json").read_text())["r"] == 4
