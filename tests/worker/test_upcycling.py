"""From a dense model to an MoE, and from a teacher to a student."""

import oracle
import pytest
import recent
import torch
from driver import answer, refusal
from jobs import TEXT
from recent import assert_follows, caravan


@pytest.mark.parametrize(
    ("name", "keys", "flags"),
    [
        ("llama", {"attention_bias": False, "mlp_bias": False}, ""),
        ("mistral", {}, "--experts 12 --top-k 4 --granularity 2"),
        ("qwen2", {"layer_types": ["full_attention", "sliding_attention"]}, "--experts 4"),
        ("qwen3", {"use_sliding_window": False, "layer_types": None}, "--experts 16 --top-k 4 --granularity 4"),
        ("qwen3_5_text", {}, ""),
    ],
)
def test_an_upcycled_model_computes_what_the_dense_one_did(tmp_path, any_cpu, name, keys, flags):
    dense = recent.save(tmp_path / "dense", name, **keys)
    written = answer("upcycle", tmp_path / "dense", flags, "--out", tmp_path / "sparse")
    sparse = recent.load(tmp_path / "sparse", experts_implementation="eager")
    assert written["parameters"] == sparse.num_parameters() > 1.5 * dense.num_parameters()
    batch = recent.batches()[0]
    torch.testing.assert_close(sparse(batch).logits, dense(batch).logits, rtol=0, atol=2e-5)
    steps = caravan(tmp_path / "sparse", tmp_path / "out", "--steps 3 --ranks 2 --ep 2 --cluster", any_cpu)
    assert steps[0]["loss"] == pytest.approx(recent.plain_loss(dense, batch)[0].item(), rel=2e-6)
    experts = recent.load(tmp_path / "out/final").model.layers[0].mlp.experts.down_proj
    assert len(experts.flatten(1).unique(dim=0)) == len(experts)


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("llama", "", "biases or windows"),
        ("ministral", "", "biases or windows"),
        ("mixtral", "", "upcycle takes the dense"),
        ("mistral", "--granularity 3 --experts 6 --top-k 3", "does not divide the MLP's width of 44"),
        ("mistral", "--top-k 1", "no gradient"),
    ],
)
def test_what_would_compute_something_else_is_refused(tmp_path, name, flags, cause):
    recent.save(tmp_path / "dense", name)
    assert cause in refusal("upcycle", tmp_path / "dense", flags, "--out", tmp_path / "sparse")
    assert [path.name for path in tmp_path.iterdir()] == ["dense"]


@pytest.mark.parametrize("layout", ["", "--ranks 4 --tp 2 --pp 2", "--ranks 4 --cp 2 --ep 4 --zero 3 --micro-batch 2"])
def test_distilling_follows_pytorch(tmp_path, device, layout):
    teacher = recent.save(
        tmp_path / "teacher", "granitemoe", 7, hidden_size=48, num_hidden_layers=3, num_local_experts=6
    )

    def loss_of(model, batch):
        logits = model(batch[:, :-1], use_cache=False).logits
        with torch.no_grad():
            taught = teacher(batch[:, :-1]).logits
        softened = [(each.flatten(0, 1) / 2).log_softmax(-1) for each in (logits, taught)]
        divergence = 4 * torch.nn.functional.kl_div(*softened, log_target=True, reduction="batchmean")
        loss = recent.cross_entropy(logits, batch[:, 1:])
        return 0.2 * loss + 0.8 * divergence, {"loss": loss, "distill_loss": divergence}

    expected, _ = recent.reference(tmp_path / "model", "qwen3_moe", lambda model: recent.train(model, loss_of))
    flags = ["--distill-weight 0.8 --distill-temperature 2 --teacher", tmp_path / "teacher", layout, *device.flags()]
    caravan(tmp_path / "model", tmp_path / "out", *flags, "--steps 3")
    assert_follows(caravan(tmp_path / "model", tmp_path / "out", *flags), expected)


def test_a_teacher_is_sharded_if_it_has_to_be_and_counts_in_the_prediction(tmp_path, any_cpu):
    recent.save(
        tmp_path / "teacher", "qwen3", hidden_size=256, intermediate_size=2048, num_hidden_layers=8, layer_types=None
    )
    (small := tmp_path / "small.toml").write_text(any_cpu.read_text().replace("2GiB", "48MB"))
    flags = "--steps 2 --ranks 4 --zero 1 --micro-batch 1 --cluster"
    recent.save(tmp_path / "model", "qwen3")
    alone = caravan(tmp_path / "model", tmp_path / "alone", flags, any_cpu)
    whole = caravan(tmp_path / "model", tmp_path / "whole", flags, any_cpu, "--teacher", tmp_path / "teacher")
    sharded = caravan(tmp_path / "model", tmp_path / "sharded", flags, small, "--teacher", tmp_path / "teacher")
    recent.assert_same_run(sharded, whole)
    times = [steps[0]["predicted_step_time_s"] for steps in (alone, whole, sharded)]
    assert times[0] < times[1] < times[2]


@pytest.mark.parametrize(
    ("keys", "layout", "cause"),
    [
        ({"vocab_size": 300}, "", "a vocabulary of 300"),
        ({"num_key_value_heads": 1}, "--ranks 2 --tp 2", "cannot follow"),
    ],
)
def test_a_teacher_that_does_not_suit_is_refused(tmp_path, keys, layout, cause):
    recent.save(tmp_path / "teacher", "qwen3", **keys)
    recent.save(tmp_path / "model", "qwen3")
    words = ["train", tmp_path / "model", "--data", TEXT, "--out", tmp_path / "out", oracle.FLAGS, layout]
    assert cause in refusal(*words, "--teacher", tmp_path / "teacher")
