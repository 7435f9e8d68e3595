"""Migration, copies, the routers' bias and the capacity factor, against PyTorch."""

import json

import oracle
import pytest
import torch
import transformers
from driver import ROOT, answer, read_lines, run
from test_equality import assert_same_steps

TEXT = ROOT / "LICENSE"
STEPS = 14


@pytest.fixture
def train(tmp_path, any_cpu, device):
    # Slow products make every move worth its cost, even for so small a model.
    slow = tmp_path / "slow.toml"
    slow.write_text(any_cpu.read_text().replace("5e10", "1e7"))

    def train(flags):
        files = [tmp_path, "--data", TEXT, "--out", tmp_path / "out", *device.flags(slow)]
        run("train", *files, oracle.FLAGS, f"--fresh --steps {STEPS}", flags)
        return read_lines(tmp_path / "out/metrics.jsonl")

    return train


def favouring(experts, folder):
    """Gives every token a common direction, which those experts' routers like."""

    def save(model):
        with torch.no_grad():
            model.model.embed_tokens.weight[:, 0] = 3
            for layer in model.model.layers:
                layer.mlp.gate.weight[experts, 0] += 0.5
        model.save_pretrained(folder)

    return save


@pytest.mark.slow
@pytest.mark.parametrize(
    ("experts", "top_k", "layout"),
    [
        ([0, 1, 2, 3], 2, "--ranks 2 --ep 2 --spare-slots 0"),
        ([0], 1, "--ranks 2 --ep 2 --no-overlap"),
        ([0], 1, "--ranks 6 --ep 2 --zero 1 --global-batch 6"),
        ([0], 1, "--ranks 4 --ep 2 --zero 3"),
        ([0, 1], 2, "--ranks 8 --ep 4 --etp 2 --tp 2 --spare-slots 2 --recompute full"),
    ],
)
def test_moving_and_copying_experts_changes_nothing_but_the_balance(train, tmp_path, experts, top_k, layout):
    keys = {"num_hidden_layers": 2, "num_experts_per_tok": top_k, "norm_topk_prob": False}
    batch = 6 if "--global-batch" in layout else oracle.BATCH
    expected, model = oracle.reference(favouring(experts, tmp_path), TEXT, oracle.Recipe(STEPS, batch), **keys)
    steps = train(layout)
    assert_same_steps(steps, expected)
    assert steps[0]["imbalance"] > 1.6
    assert steps[-1]["imbalance"] < 1.15
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out/final").state_dict()
    torch.testing.assert_close(saved, model.state_dict(), rtol=0, atol=2e-4)


def test_spare_slots_count_in_the_memory(tmp_path, any_cpu):
    def predicted(flags, code=0):
        files = ["--data", TEXT, "--out", tmp_path / flags.replace(" ", ""), "--cluster", any_cpu]
        return answer("train tiny-moe", *files, "--steps 1 --seq 8 --global-batch 2 --ranks 2 --ep 2", flags, code=code)

    shape = json.loads((ROOT / "presets/models/tiny-moe.json").read_text())
    slot = shape["num_hidden_layers"] * 3 * shape["hidden_size"] * shape["moe_intermediate_size"] * 8
    none, two = (predicted(f"--spare-slots {count}")["predicted"]["peak_allocated_bytes"] for count in (0, 2))
    assert two - none == 2 * slot


def test_even_loads_move_nothing_and_so_does_balance_off(train, tmp_path):
    oracle.make_model(num_hidden_layers=2, num_experts_per_tok=8).save_pretrained(tmp_path)
    assert {(step["imbalance"], step["experts_moved"]) for step in train("--ranks 2 --ep 2")} == {(1, 0)}

    favouring([0, 1, 2, 3], tmp_path)(oracle.make_model(num_hidden_layers=2))
    steps = train("--ranks 2 --ep 2 --balance off")
    assert all(step["imbalance"] > 1.6 and step["experts_moved"] == 0 for step in steps)
    for layer in answer("balance", tmp_path / "out/expert_loads.csv", "--ep 2")["layers"]:
        assert layer["imbalance_before"] > 1.6 > layer["imbalance_after"]


@pytest.mark.parametrize("layout", ["--ranks 4 --ep 2 --tp 2", "--ranks 6 --ep 2"])
def test_the_bias_steers_the_choice_and_not_the_weights(train, tmp_path, layout):
    recipe = oracle.Recipe(STEPS, 6, bias_rate=0.02)
    expected, _ = oracle.reference(favouring([0, 1, 2, 3], tmp_path), TEXT, recipe, num_hidden_layers=2)
    steps = train(f"{layout} --global-batch 6 --balance off --bias-rate 0.02")
    assert_same_steps(steps, expected)
    assert steps[-1]["imbalance"] < steps[0]["imbalance"] - 0.3


@pytest.mark.parametrize("layout", ["--micro-batch 8", "--ranks 2 --ep 2"])
def test_the_capacity_factor_drops_the_lightest_choices(train, tmp_path, layout):
    recipe = oracle.Recipe(3, capacity_factor=1.1)
    expected, _ = oracle.reference(lambda model: model.save_pretrained(tmp_path), TEXT, recipe, num_hidden_layers=1)
    assert_same_steps(train(f"{layout} --steps 3 --capacity-factor 1.1"), expected)
    assert train(f"{layout} --steps 1")[0]["grad_norm"] != pytest.approx(expected[0]["grad_norm"], rel=1e-3)
