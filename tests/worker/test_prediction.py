"""Multi-token prediction, against transformers' own MTP layers."""

import json

import pytest
import recent
import torch
from driver import answer, read_lines, run
from jobs import TEXT
from recent import assert_follows, caravan
from safetensors.torch import load_file, save_file
from transformers.modeling_layers import MtpModel

DEPTHS = {"deepseek_v3": 2, "glm4_moe": 1}


def stored(folder):
    return {key: tensor for path in folder.glob("*.safetensors") for key, tensor in load_file(path).items()}


def from_seed(tmp_path, any_cpu, name, **keys):
    """transformers saves no MTP layers, so a run at a rate of zero makes the model."""
    (tmp_path / "model.json").write_text(json.dumps(recent.config(name, **keys)))
    caravan(tmp_path / "model.json", tmp_path / "start", "--steps 1 --lr 0 --cluster", any_cpu)
    folder = (tmp_path / "start/final").rename(tmp_path / "model")
    torch.manual_seed(0)
    tensors = {key: tensor + 0.1 * torch.randn_like(tensor) * ("norm" in key) for key, tensor in stored(folder).items()}
    save_file(tensors, folder / "model.safetensors")
    return folder


def load_both(folder):
    model = recent.transformers.AutoModelForCausalLM.from_pretrained(folder)
    # transformers looks for them at the depth of the published model.
    depth = model.config.num_hidden_layers
    model._keys_to_ignore_on_load_unexpected = [rf"model\.layers\.{depth + more}\..*" for more in range(2)]
    model.ahead = MtpModel.from_pretrained(model)
    return model.train()


def loss_of(model, batch):
    """Equations 21 to 25 of DeepSeek-V3's report."""
    states = model.model(batch[:, :-1], use_cache=False).last_hidden_state
    loss, ahead = recent.cross_entropy(model.lm_head(states), batch[:, 1:]), 0
    for depth in range(1, len(model.ahead.layers) + 1):
        tokens = batch[:, depth:-1]
        positions = torch.arange(tokens.size(1)).unsqueeze(0)
        states = model.ahead.forward_layer(depth - 1, states[:, :-1], positions, None, input_ids=tokens)
        share = tokens.size(1) / (batch.size(1) - 1) / len(model.ahead.layers)
        ahead += share * recent.cross_entropy(model.lm_head(states), batch[:, depth + 1 :])
    return loss + 0.3 * ahead, {"loss": loss, "mtp_loss": ahead}


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("deepseek_v3", "--ranks 4 --pp 2 --ep 2 --zero 1"),
        ("glm4_moe", "--ranks 4 --tp 2 --ep 2 --zero 3 --recompute full"),
    ],
)
def test_mtp_layers_are_trained_and_saved(tmp_path, any_cpu, device, name, layout):
    folder = from_seed(tmp_path, any_cpu, name, num_nextn_predict_layers=DEPTHS[name], first_k_dense_replace=0)
    model = load_both(folder)
    expected = recent.train(model, loss_of)
    assert_follows(caravan(folder, tmp_path / "out", "--mtp-loss 0.3", layout, *device.flags()), expected)
    torch.testing.assert_close(load_both(tmp_path / "out/final").state_dict(), model.state_dict(), rtol=0, atol=3e-4)
    checked = answer("checkpoint verify", tmp_path / "out")["checkpoints"][0]
    counts = answer("model", folder)
    assert checked["parameters"] == counts["parameters"] + counts["predictor_parameters"]


def test_qwens_are_found_although_its_config_names_none(tmp_path, any_cpu):
    folder = from_seed(tmp_path, any_cpu, "qwen3_next", num_nextn_predict_layers=1)
    (folder / "config.json").write_text(json.dumps(recent.config("qwen3_next")))
    before = stored(folder)
    assert {
        "mtp.fc.weight",
        "mtp.pre_fc_norm_hidden.weight",
        "mtp.norm.weight",
        "mtp.layers.0.self_attn.q_proj.weight",
    } < set(before)
    assert "mtp_loss" in caravan(folder, tmp_path / "out", "--cluster", any_cpu)[0]
    after = stored(tmp_path / "out/final")
    assert after.keys() == before.keys()
    assert not after["mtp.fc.weight"].equal(before["mtp.fc.weight"])


@pytest.mark.parametrize("flag", ["--no-mtp", "--method lora"])
def test_a_run_can_do_without_them(tmp_path, any_cpu, flag):
    folder = from_seed(tmp_path, any_cpu, "deepseek_v3", num_nextn_predict_layers=1)
    assert "mtp_loss" not in caravan(folder, tmp_path / "out", flag, "--steps 1 --cluster", any_cpu)[0]
    assert not any("eh_proj" in key for key in stored(tmp_path / "out/final"))


def test_none_are_made_up_for_weights_that_lack_them(tmp_path, any_cpu):
    recent.save(tmp_path / "model", "deepseek_v3", num_nextn_predict_layers=1)
    done = run(
        "train", tmp_path / "model", "--data", TEXT, "--out", tmp_path / "out", recent.FLAGS, "--cluster", any_cpu
    )
    assert "the weights have none" in done.stderr
    assert json.loads((tmp_path / "out/final/config.json").read_text())["num_nextn_predict_layers"] == 0


def test_the_plan_prices_them(tmp_path, any_cpu):
    (tmp_path / "model.json").write_text(json.dumps(recent.config("deepseek_v3", num_nextn_predict_layers=1)))
    times = []
    for flag in ("--no-mtp", ""):
        caravan(tmp_path / "model.json", tmp_path / "out", flag, "--fresh --steps 1 --micro-batch 8 --cluster", any_cpu)
        job = "--gpus 1 --seq 24 --global-batch 8 --micro-batch 8 --framework caravan --cluster"
        times.append(answer("estimate", tmp_path / "model.json", flag, job, any_cpu)["step_time_s"])
        assert read_lines(tmp_path / "out/metrics.jsonl")[0]["predicted_step_time_s"] == pytest.approx(times[-1])
    assert times[0] < times[1]
