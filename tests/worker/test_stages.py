"""Pretraining in stages: blends, runs that go on from another's checkpoint, milestones, and what is done with one."""

import json
import shutil

import pytest
import recent
import torch
from driver import answer, read_lines, refusal, run
from jobs import TEXT
from recent import assert_same_run
from test_prediction import stored

JOB = "--seq 24 --global-batch 8 --lr 2e-3 --warmup 2 --lr-schedule constant"


@pytest.fixture
def go(tmp_path, any_cpu):
    def go(model, out, *flags, data=(TEXT,)):
        run("train", model, "--data", *data, "--out", tmp_path / out, "--cluster", any_cpu, *flags)
        return read_lines(tmp_path / out / "metrics.jsonl")

    return go


def checkpoint(folder, step):
    return folder / f"checkpoints/step-{step:010}"


@pytest.fixture
def sources(tmp_path):
    text = TEXT.read_text()
    for name, part in {"a": text[:6000], "b": text[6000:9000].upper(), "c": "0123456789" * 30}.items():
        (tmp_path / f"{name}.txt").write_text(part)
    return [tmp_path / f"{name}.txt" for name in "abc"]


def consumed(folder, step):
    corpora = json.loads((checkpoint(folder, step) / "checkpoint.json").read_text())["run"]["consumed"]
    return sorted(corpus["tokens"] for corpus in corpora)


def test_a_blend_is_the_same_under_every_layout_and_across_a_resume(go, tmp_path, sources):
    alone = go("tiny-moe", "alone", JOB, "--blend 7,2,1 --steps 10 --validation 10%", data=sources)
    go("tiny-moe", "spread", JOB, "--blend 7,2,1 --steps 3 --validation 10% --ranks 2 --ep 2", data=sources)
    assert_same_run(go("tiny-moe", "spread", "--steps 10 --ranks 2 --pp 2", data=sources), alone, rel=1e-4)
    assert consumed(tmp_path / "spread", 10) == [8 * 24, 16 * 24, 56 * 24]
    words = ["train tiny-moe --data", *sources, "--out", tmp_path / "alone"]
    assert "--blend" in refusal(*words, "--blend 1,1,1 --steps 12")
    assert "--blend has 2 weights, but --data has 3 paths" in refusal(*words, "--blend 1,1")
    assert "--epochs cannot go with --blend" in refusal(*words, "--epochs 1")


@pytest.mark.parametrize("more", ["", "--optimizer muon --z-loss 0.01 --seed 5"])
def test_a_branch_goes_on_as_its_parent_did(go, tmp_path, sources, more):
    parent = go(
        "tiny-moe", "parent", JOB, more, "--blend 7,2,1 --steps 9 --milestone-every 5 --micro-batch 8", data=sources
    )
    flags = "--blend 7,2,1 --lr-schedule constant"
    start = checkpoint(tmp_path / "parent", 5)
    go(start, "branch", flags, "--steps 2 --ranks 2 --tp 2 --ep 2", data=sources)
    assert_same_run(go(start, "branch", "--steps 4", data=sources), parent[5:], rel=1e-4)


def test_a_stage_takes_other_data_another_batch_and_another_length(tmp_path, go):
    """The reference keeps one optimizer throughout."""
    model = recent.save(tmp_path / "model", "qwen3")
    optimizers = recent.adamw(list(model.parameters()))
    recent.train(model, optimizers=optimizers)
    other = tmp_path / "other.txt"
    other.write_bytes(TEXT.read_bytes()[::-1])
    expected = []
    for batch in torch.tensor(list(other.read_bytes())).unfold(0, 41, 40).split(2)[:4]:
        model.zero_grad()
        loss, _ = recent.plain_loss(model, batch)
        loss.backward()
        expected.append(
            {"loss": loss.item(), "grad_norm": torch.nn.utils.clip_grad_norm_(model.parameters(), 1).item()}
        )
        optimizers[0].step()
    go(tmp_path / "model", "first", recent.FLAGS)
    flags = "--seq 40 --global-batch 2 --steps 4 --lr-schedule constant"
    recent.assert_follows(go(checkpoint(tmp_path / "first", 8), "second", flags, data=[other]), expected)


def test_milestones_and_parents_are_never_removed(go, tmp_path):
    def saved():
        return sorted(int(path.name[5:]) for path in (tmp_path / "run/checkpoints").iterdir())

    go("tiny-moe", "run", JOB, "--steps 7 --checkpoint-every 2 --keep-checkpoints 1 --milestone-every 3")
    assert saved() == [3, 6, 7]
    go(checkpoint(tmp_path / "run", 7), "branch", "--steps 1")
    go("tiny-moe", "run", "--steps 11 --reset milestone-every")
    assert saved() == [3, 6, 7, 11]


def test_any_checkpoint_is_exported_and_evaluated(go, tmp_path, device):
    folder = tmp_path / "model"
    recent.save(folder, "granitemoe")
    go(folder, "short", recent.FLAGS, "--steps 3")
    go(folder, "run", recent.FLAGS, "--milestone-every 3 --ranks 2 --tp 2 --ep 2 --zero 1")
    start = checkpoint(tmp_path / "run", 3)
    written = answer("checkpoint export", start, "--out", tmp_path / "exported")
    assert written["parameters"] == answer("model", folder)["parameters"]
    torch.testing.assert_close(stored(tmp_path / "exported"), stored(tmp_path / "short/final"), rtol=0, atol=1e-4)
    assert "is there already" in refusal("checkpoint export", start, "--out", tmp_path / "exported")

    text = tmp_path / "held-out.txt"
    text.write_bytes(TEXT.read_bytes()[-(7 * 24 + 1) :])
    rows = torch.tensor(list(text.read_bytes())).unfold(0, 25, 24)
    expected = recent.plain_loss(recent.load(tmp_path / "exported"), rows)[0].item()
    for model, flags in [(start, "--ranks 4 --pp 2 --ep 2 --zero 3"), (tmp_path / "exported", "--seq 24")]:
        result = answer("evaluate", model, "--data", text, flags, *device.flags())
        assert (result["loss"], result["tokens"]) == (pytest.approx(expected, rel=1e-5), 7 * 24)


def test_what_cannot_be_gone_on_from_is_refused(go, tmp_path):
    go("tiny-moe", "run", JOB, "--steps 2")
    start = checkpoint(tmp_path / "run", 2)
    words = ["--data", TEXT, "--steps 2 --out"]
    assert "is a run, not a model" in refusal("train", tmp_path / "run", *words, tmp_path / "next", JOB)
    assert "checkpoint export" in refusal("train", start, *words, tmp_path / "next", "--method lora")
    assert "Name another --out" in refusal("train", start, *words, tmp_path / "run", "--fresh")
    assert "has no weights" in refusal("evaluate tiny-moe --data", TEXT)
    damaged = shutil.copytree(start, tmp_path / "damaged")
    part = damaged / "rank-00000.safetensors"
    part.write_bytes(part.read_bytes()[:-4] + b"oops")
    assert "checksum" in refusal("train", damaged, *words, tmp_path / "next")
    assert "checksum" in refusal("checkpoint export", damaged, "--out", tmp_path / "exported")
    assert not (tmp_path / "exported").exists()


def test_a_branch_keeps_its_parents_held_out_data_and_teacher(go, tmp_path):
    go("tiny-moe", "teacher", JOB, "--steps 2")
    whole = go(
        "tiny-moe", "whole", JOB, "--steps 4 --milestone-every 2 --validation 20% --teacher", tmp_path / "teacher/final"
    )
    branch = go(checkpoint(tmp_path / "whole", 2), "branch", "--steps 2 --lr-schedule constant")
    for key in ("loss", "grad_norm", "validation_loss"):
        assert branch[-1][key] == pytest.approx(whole[-1][key], rel=1e-5)
    alone = go(checkpoint(tmp_path / "whole", 2), "alone", "--steps 2 --lr-schedule constant --distill-weight 0")
    assert alone[0]["grad_norm"] != pytest.approx(branch[0]["grad_norm"], rel=1e-2)
    go("tiny-moe", "teacher", "--steps 3")
    assert "other weights in it" in refusal("train tiny-moe --steps 5 --data", TEXT, "--out", tmp_path / "whole")


def test_an_adapters_checkpoint_is_refused_once_its_base_has_changed(go, tmp_path):
    go("tiny-moe", "base", JOB, "--steps 2")
    go(tmp_path / "base/final", "lora", JOB, "--steps 2 --method lora")
    go("tiny-moe", "base", "--steps 3")
    assert "other weights now" in refusal("evaluate", checkpoint(tmp_path / "lora", 2), "--data", TEXT)
