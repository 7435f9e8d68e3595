"""Fine-tuning an MoE: adapters on its experts, quantised weights to start from, a frozen router, and the saved type."""

import json

import peft
import pytest
import recent
import torch
import transformers
from driver import answer, refusal, run
from jobs import TEXT
from recent import assert_follows, caravan
from safetensors.torch import load_file, save_file
from test_prediction import stored

LORA = "--method lora --lora-rank 3 --lora-alpha 7 --lora-targets"


@pytest.mark.parametrize(
    ("name", "targets", "layout"),
    [
        ("qwen3_moe", "gate_proj,up_proj,down_proj", "--ranks 4 --ep 2 --pp 2 --spare-slots 1"),
        ("mixtral", "q_proj,experts", "--ranks 2 --ep 2 --tp 2"),
        ("gpt_oss", "all,experts", "--ranks 4 --ep 2 --zero 3"),
        ("granitemoe", "experts", "--ranks 2 --ep 2"),
        ("qwen3_5_moe_text", "all,experts", "--ranks 2 --tp 2 --ep 2"),
    ],
)
def test_adapters_on_experts_follow_peft(tmp_path, device, name, targets, layout):
    base = tmp_path / "model"
    recent.save(base, name)
    # At a rate of zero the run saves its starting adapter, from which PEFT then trains.
    caravan(base, tmp_path / "start", LORA, targets, "--steps 1 --lr 0 --micro-batch 8", *device.flags())
    model = peft.PeftModel.from_pretrained(recent.load(base), tmp_path / "start/final", is_trainable=True)
    expected = recent.train(model.get_base_model())
    assert_follows(caravan(base, tmp_path / "out", LORA, targets, layout, *device.flags()), expected)
    saved = load_file(tmp_path / "out/final/adapter_model.safetensors")
    torch.testing.assert_close(saved, peft.get_peft_model_state_dict(model), rtol=0, atol=3e-4)
    assert all(tensor.abs().max() > 1e-3 for tensor in saved.values())
    assert any(".experts." in key for key in saved)


def test_the_planner_counts_the_experts_adapters_and_a_checkpoint_exports_them(tmp_path, any_cpu):
    base = tmp_path / "model"
    recent.save(base, "qwen3_moe")
    caravan(base, tmp_path / "out", LORA, "all,experts --steps 2 --cluster", any_cpu)
    adapter = load_file(tmp_path / "out/final/adapter_model.safetensors")
    job = "--gpus 1 --seq 8 --global-batch 1 --framework caravan --method lora --lora-rank 3 --lora-targets all,experts"
    plan = answer("estimate", base, job, "--cluster", any_cpu)
    state = 4 * answer("model", base)["parameters"] + 16 * sum(tensor.numel() for tensor in adapter.values())
    assert plan["stages"][0]["state_bytes"] == pytest.approx(state, rel=1e-3)
    run("checkpoint export", tmp_path / "out", "--out", tmp_path / "exported")
    torch.testing.assert_close(load_file(tmp_path / "exported/adapter_model.safetensors"), adapter, rtol=0, atol=0)


def quantise(folder, settings, change):
    tensors = {}
    for key, tensor in stored(folder).items():
        tensors |= change(key, tensor) or {key: tensor.bfloat16()}
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": settings, "dtype": "bfloat16"}
    (folder / "config.json").write_text(json.dumps(config))


def in_fp8(folder, block):
    def change(key, tensor):
        if "proj" not in key or tensor.dim() != 2:
            return None
        grid = [-(-size // side) for size, side in zip(tensor.shape, block, strict=True)]
        scales = torch.rand(grid) / 200 + 1e-3
        spread = scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[
            : tensor.size(0), : tensor.size(1)
        ]
        values = (tensor / spread).clamp(-448, 448).to(torch.float8_e4m3fn)
        meant[key] = values.float() * spread
        return {key: values, key + "_scale_inv": scales}

    meant = {}
    quantise(folder, {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": block}, change)
    return meant


def in_mxfp4(folder):
    def change(key, tensor):
        if not key.endswith(("experts.gate_up_proj", "experts.down_proj")):
            return None
        grid = [tensor.size(0), tensor.size(2), tensor.size(1) // 32]
        blocks, scales = torch.randint(256, [*grid, 16]), torch.randint(120, 124, grid)
        return {key + "_blocks": blocks.byte(), key + "_scales": scales.byte()}

    quantise(folder, {"quant_method": "mxfp4"}, change)


QUANTISED = {
    "fp8": ("qwen3_moe", {}, lambda folder: in_fp8(folder, [8, 4]), transformers.FineGrainedFP8Config),
    "mxfp4": ("gpt_oss", {"hidden_size": 64, "intermediate_size": 32}, in_mxfp4, transformers.Mxfp4Config),
}


@pytest.mark.parametrize("kind", QUANTISED)
def test_a_quantised_model_trains_as_transformers_dequantised_one_does(tmp_path, any_cpu, kind):
    name, keys, make, settings = QUANTISED[kind]

    def dequantised(folder):
        return recent.load(folder, quantization_config=settings(dequantize=True), dtype=torch.float32).float()

    recent.save(tmp_path / "model", name, **keys)
    make(tmp_path / "model")
    expected = recent.train(dequantised(tmp_path / "model"))[:2]
    steps = caravan(
        tmp_path / "model", tmp_path / "out", "--steps 2 --ranks 4 --tp 2 --ep 2 --zero 1 --cluster", any_cpu
    )
    assert steps[0]["loss"] == pytest.approx(expected[0]["loss"], rel=2e-6)
    assert_follows(steps, expected)
    assert recent.load(tmp_path / "out/final").dtype == torch.bfloat16
    assert "quantization_config" not in (tmp_path / "out/final/config.json").read_text()

    caravan(
        tmp_path / "model",
        tmp_path / "again",
        "--steps 1 --lr 0 --save-type quantised --ranks 2 --ep 2 --cluster",
        any_cpu,
    )
    before, after = stored(tmp_path / "model"), stored(tmp_path / "again/final")
    assert {key: (t.dtype, t.shape) for key, t in after.items()} == {
        key: (t.dtype, t.shape) for key, t in before.items()
    }
    # FP4's values stay on their grid; FP8's get new scales.
    error = {"fp8": 2**-4, "mxfp4": 0}[kind]
    torch.testing.assert_close(
        dequantised(tmp_path / "again/final").state_dict(),
        dequantised(tmp_path / "model").state_dict(),
        rtol=error,
        atol=1e-4 * error,
    )


def test_blocks_of_fp8_may_be_cut_short_as_in_deepseek_v3(tmp_path, any_cpu):
    recent.save(tmp_path / "model", "deepseek_v3")
    meant = in_fp8(tmp_path / "model", [16, 16])
    caravan(
        tmp_path / "model", tmp_path / "out", "--steps 1 --lr 0 --save-type fp32 --ranks 2 --tp 2 --cluster", any_cpu
    )
    saved = stored(tmp_path / "out/final")
    torch.testing.assert_close({key: saved[key] for key in meant}, meant, rtol=0, atol=0)

    config = tmp_path / "model/config.json"
    config.write_text(config.read_text().replace("[16, 16]", "[8, 8]"))
    assert "weight_block_size" in refusal(
        "train", tmp_path / "model", "--data", TEXT, "--out", tmp_path / "other", recent.FLAGS
    )


def test_a_frozen_router_stays_and_counts_in_no_norm(tmp_path, device):
    def trained(model):
        for name, weight in model.named_parameters():
            weight.requires_grad_(".router." not in name)
        return recent.train(model)

    expected, model = recent.reference(tmp_path / "model", "gpt_oss", trained)
    caravan(
        tmp_path / "model", tmp_path / "out", "--freeze-router --steps 3 --ranks 2 --ep 2 --zero 3", *device.flags()
    )
    assert_follows(caravan(tmp_path / "model", tmp_path / "out", "--ranks 2 --tp 2", *device.flags()), expected)
    saved = recent.load(tmp_path / "out/final").state_dict()
    assert all(saved[key].equal(tensor) for key, tensor in model.state_dict().items() if ".router." in key)


@pytest.mark.parametrize(
    ("came_in", "flags", "saved"),
    [
        (torch.bfloat16, "", torch.bfloat16),
        (torch.float16, "--precision bf16 --ranks 2 --zero 3", torch.float16),
        (torch.float32, "--precision bf16", torch.float32),
        (torch.bfloat16, "--save-type fp32", torch.float32),
    ],
)
def test_a_model_is_saved_in_the_type_that_it_came_in(tmp_path, any_cpu, came_in, flags, saved):
    recent.save(tmp_path / "model", "qwen3_moe").to(came_in).save_pretrained(tmp_path / "model")
    caravan(tmp_path / "model", tmp_path / "out", "--steps 1 --lr 0", flags, "--cluster", any_cpu)
    assert recent.load(tmp_path / "out/final").dtype == saved
    expected = {key: tensor.to(saved) for key, tensor in stored(tmp_path / "model").items()}
    torch.testing.assert_close(stored(tmp_path / "out/final"), expected, rtol=0, atol=0)
