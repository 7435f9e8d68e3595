"""Muon, Adam's settings, the rate's schedule and the further terms of the loss, against PyTorch."""

import json
import math

import oracle
import pytest
import recent
import torch
from driver import answer, read_lines, refusal, run
from jobs import TEXT, running_job
from recent import assert_follows, assert_same_run, caravan


def with_muon(model):
    is_matrix = {weight: "layers" in name and weight.dim() == 2 for name, weight in model.named_parameters()}
    muon = torch.optim.Muon(
        [w for w in is_matrix if is_matrix[w]], lr=1e-3, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"
    )
    return recent.train(model, optimizers=[muon, *recent.adamw([w for w in is_matrix if not is_matrix[w]])])


def test_muon_follows_pytorch(tmp_path, device):
    start = recent.save(tmp_path / "model", "qwen3").state_dict()
    expected, trained = recent.reference(tmp_path / "model", "qwen3", with_muon)
    steps = caravan(tmp_path / "model", tmp_path / "out", "--optimizer muon --ranks 2 --tp 2", *device.flags())
    assert_follows(steps, expected, rel=1e-3)
    # PyTorch orthogonalizes in bf16.
    for key, tensor in recent.load(tmp_path / "out/final").state_dict().items():
        assert (tensor - trained.state_dict()[key]).norm() < 0.05 * (tensor - start[key]).norm(), key


@pytest.fixture(scope="module")
def moe(tmp_path_factory, any_cpu):
    folder = tmp_path_factory.mktemp("moe")
    recent.save(folder / "model", "qwen3_next")
    return folder / "model", caravan(
        folder / "model", folder / "out", "--optimizer muon --micro-batch 8 --cluster", any_cpu
    )


@pytest.mark.parametrize(
    "layout",
    [
        "--ranks 4 --pp 2 --ep 2",
        "--ranks 4 --tp 2 --etp 2 --zero 1",
        "--ranks 4 --ep 2 --cp 2 --zero 2",
        "--ranks 3 --zero 3 --global-batch 8 --pp 3 --layers-per-chunk 1,1,0",
        "--ranks 4 --ep 2 --zero 3 --spare-slots 1",
    ],
)
def test_muon_is_the_same_under_every_layout(moe, tmp_path, device, layout):
    assert_same_run(caravan(moe[0], tmp_path, "--optimizer muon", layout, *device.flags()), moe[1], rel=1e-4)


def test_each_experts_matrix_is_orthogonalized(moe, tmp_path, any_cpu):
    caravan(moe[0], tmp_path, "--optimizer muon --steps 1 --weight-decay 0 --ranks 2 --etp 2 --cluster", any_cpu)
    key = "model.layers.0.mlp.experts.down_proj"
    moved = recent.load(tmp_path / "final").state_dict()[key] - recent.load(moe[0]).state_dict()[key]
    largest = torch.linalg.svdvals(moved / (1e-3 * 0.2 * math.sqrt(32)))[:, :4]
    assert 0.65 < largest.min() <= largest.max() < 1.25


def test_muons_state_survives_a_kill_a_new_layout_and_migrations(tmp_path, any_cpu):
    flags = (
        "--optimizer muon --seq 32 --global-batch 8 --steps 40 --lr 0.02 --aux-loss 0 --threads 1 --checkpoint-every 3"
    )

    def words(out, layout):
        return ["train tiny-moe --data", TEXT, "--out", tmp_path / out, flags, layout, "--cluster", any_cpu]

    def steps(out):
        return read_lines(tmp_path / out / "metrics.jsonl")

    layout = "--ranks 2 --ep 2 --zero 1"
    run(*words("unbroken", layout))
    assert sum(step["experts_moved"] for step in steps("unbroken")) > 0
    with running_job(words("killed", layout), tmp_path / "killed/saves.jsonl") as (job, _):
        job.kill()
    run(*words("killed", layout))
    assert [step["loss"] for step in steps("killed")] == [step["loss"] for step in steps("unbroken")]
    run(*words("in place", layout), "--balance off")
    assert_same_run(steps("in place")[:12], steps("unbroken")[:12], rel=1e-3)
    assert answer("checkpoint verify", tmp_path / "killed")["checkpoints"][0]["status"] == "pass"
    assert "other --optimizer: muon, not adamw" in refusal(*words("killed", layout), "--optimizer adamw")


@pytest.mark.parametrize("layout", ["--micro-batch 4", "--ranks 2 --tp 2", "--micro-batch 4 --kernels plain"])
def test_adams_settings_and_both_z_losses(tmp_path, device, layout):
    def loss_of(model, batch):
        output = model(batch[:, :-1], use_cache=False, output_router_logits=True)
        loss = recent.cross_entropy(output.logits, batch[:, 1:])
        routers = torch.cat(output.router_logits).logsumexp(-1).square().mean()
        return loss + 0.02 * output.logits.logsumexp(-1).square().mean() + 0.3 * routers, {"loss": loss}

    def trained(model):
        return recent.train(model, loss_of, recent.adamw(list(model.parameters()), betas=(0.7, 0.999), eps=1e-4))

    expected, _ = recent.reference(tmp_path / "model", "qwen3_moe", trained)
    flags = "--z-loss 0.02 --router-z-loss 0.3 --adam-beta1 0.7 --adam-beta2 0.999 --adam-eps 1e-4"
    assert_follows(caravan(tmp_path / "model", tmp_path / "out", flags, layout, *device.flags()), expected)


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [("cosine", [0.5, 1, 1, 0.6, 0.2, 0.2, 0.2]), ("wsd", [0.5, 1, 1, 1, 1 - 0.8 / 3, 1 - 1.6 / 3, 0.2])],
)
def test_the_decay_has_a_floor_and_a_length(train, tmp_path, schedule, rates):
    flags = "--tokens 800 --seq 32 --global-batch 4 --lr 1e-3 --warmup 2 --min-lr 2e-4 --decay-steps 3 --lr-schedule"
    run(*train("tiny-moe", flags, schedule))
    assert [step["lr"] * 1e3 for step in read_lines(tmp_path / "out/metrics.jsonl")] == pytest.approx(rates)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tokens 1M", "either --steps or"),
        ("--min-lr 0.1 --lr-schedule cosine", "above the peak rate"),
        ("--decay-steps 3", "an --lr-schedule that falls"),
        ("--muon-momentum 0.9", "needs --optimizer muon"),
        ("--mtp-loss 0.3", "needs multi-token-prediction layers"),
        ("--distill-weight 1", "needs --teacher"),
        ("--optimizer sgd", "adamw, muon"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(train, flags, cause):
    assert cause in refusal(*train("tiny-moe", oracle.FLAGS, flags))


def test_a_plans_optimizer_is_the_runs(train, tmp_path, any_cpu):
    run(
        "plan tiny-moe --gpus 1 --seq 32 --global-batch 4 --optimizer muon --cluster",
        any_cpu,
        "-o",
        tmp_path / "plan.json",
    )
    run(*train("tiny-moe", "--steps 1 --plan", tmp_path / "plan.json"))
    assert json.loads((tmp_path / "out/run.json").read_text())["starts"][0]["settings"]["optimizer"] == "muon"
