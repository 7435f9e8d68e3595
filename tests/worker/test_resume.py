"""What a resumed run inherits, what it refuses to change, and which checkpoints it leaves alone."""

import ctypes
import itertools
import json
import math
import shutil
from pathlib import Path

import pytest
from driver import ROOT, answer, read_lines, refusal, run
from jobs import TEXT
from test_checkpoints import MODEL, saved
from test_watching import column, starts

JOB = "--seq 16 --global-batch 4 --threads 1"
STORED = ROOT / "tests/stored/checkpoint"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def again(tmp_path, out):
    """The least that names the run."""
    config = tmp_path / "config.json"
    config.write_text(json.dumps(MODEL | {"vocab_size": 256, "num_hidden_layers": 1, "mlp_only_layers": []}))
    return lambda *flags: ["train", config, "--data", TEXT, "--out", out, *flags]


@pytest.fixture
def first(again, any_cpu):
    return lambda *flags: again(JOB, "--cluster", any_cpu, *flags)


def line(errors, opening):
    return next(each for each in errors.splitlines() if each.startswith(opening))


def test_a_resume_with_nothing_typed_equals_the_unbroken_run(first, again, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("held.txt").write_bytes(TEXT.read_bytes()[:200])
    flags = (
        "--lr 2e-4 --lr-schedule constant --warmup 3 --weight-decay 0.3 --clip 0.2 --seed 7 --no-shuffle --aux-loss 0.1"
        " --bias-rate 0.01 --capacity-factor 1.5 --precision bf16 --validation held.txt --eval-every 3 --ranks 2 --ep 2"
        " --checkpoint-every 1 --keep-checkpoints 100"
    )
    run(*first(flags, "--steps 6"))
    run(*first(flags, "--steps 9 --out", tmp_path / "whole"))
    monkeypatch.chdir(out)
    errors = run(*again("--steps 9")).stderr
    assert line(errors, "Changed:") == "Changed: --steps 9 (was 6)"
    assert "--precision bf16" in line(errors, "Inherited:")
    for key in ("loss", "lr", "validation_loss"):
        assert column(out, key) == column(tmp_path / "whole", key)
    assert len(saved(out)) == 9
    assert starts(out)[1]["settings"] == starts(tmp_path / "whole")[0]["settings"]
    stored = starts(out)[1]["inheritable"]
    assert [stored[key] for key in ("lr", "ranks", "shuffle", "precision")] == [2e-4, 2, False, "bf16"]
    assert not {"model", "data", "ep", "patience"} & set(stored)


def test_a_changed_layout_is_told(first, again):
    run(*first("--steps 1 --micro-batch 2"))
    errors = run(*again("--steps 2 --micro-batch 4 --recompute full")).stderr
    assert (
        line(errors, "Changed:") == "Changed: --steps 2 (was 1), --micro-batch 4 (was 2), --recompute full (was none)"
    )


def test_the_device_is_inherited(first, again, out, emulated):
    run(*again(JOB, "--steps 1 --device cpu --cluster", emulated.any_cpu))
    run(*again("--steps 2"))
    errors = run(*again("--steps 3 --device cuda --cluster", emulated.cluster())).stderr
    assert "--device cuda (was cpu)" in errors
    run(*again("--steps 4"))
    used = [(start["settings"]["device"], start["settings"]["precision"]) for start in starts(out)]
    assert used == [("cpu", "fp32")] * 2 + [("cuda", "fp32")] * 2


def test_a_run_of_the_first_release_keeps_the_defaults_of_its_time(tmp_path, any_cpu):
    shutil.copytree(STORED / "checkpoints", tmp_path / "checkpoints")
    run("train", STORED / "config.json", "--data", STORED / "text.txt", "--out", tmp_path, "--cluster", any_cpu)
    losses = {str(step): loss for step, loss in column(tmp_path).items()}
    assert losses == pytest.approx(json.loads((STORED / "losses.json").read_text()), rel=2e-5)
    assert saved(tmp_path) == ["2", "4", "6"]


def xxh3(data):
    digest = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    digest.restype = ctypes.c_uint64
    return f"{digest(data, ctypes.c_size_t(len(data))):016x}"


def test_an_old_command_stands_for_the_old_defaults(first, again, out, tmp_path):
    """The manifest is put back into the first release's form, which had the command alone."""
    run(*first("--steps 1 --out", tmp_path / "base"))
    job = ["train", tmp_path / "base/final", *first("--steps 40 --checkpoint-every 20")[2:]]
    run(*job, "--lr 1e-3 --warmup 2 --weight-decay 0.1")
    rates, losses = column(out, "lr"), column(out)
    shutil.rmtree(out / "checkpoints/step-0000000040")
    (out / "run.json").unlink()
    path = out / "checkpoints/step-0000000020/checkpoint.json"
    manifest = json.loads(path.read_text())
    for key in ("inheritable", "folder", "schedule", "kept"):
        del manifest["run"][key]
    del manifest["run"]["command"][-6:]
    path.write_text(json.dumps(manifest))
    path.with_suffix(".xxh3").write_text(xxh3(path.read_bytes()))
    assert "Changed: nothing" in run(*job).stderr
    assert (column(out, "lr"), column(out)) == (rates, losses)


@pytest.mark.parametrize("schedule", ["cosine", "wsd"])
def test_more_steps_never_make_the_rate_jump(first, again, out, schedule):
    run(*first("--steps 60 --lr-schedule", schedule))
    assert "--warmup 66 would bring it back" in run(*again("--steps 120")).stderr
    run(*again("--steps 200 --warmup 150"))
    rates = column(out, "lr")
    assert rates[61] == pytest.approx(rates[60]) == pytest.approx(rates[120])
    assert [rates[135], rates[150], rates[200]] == pytest.approx([5.5e-4, 1e-3, 1e-4])


def test_more_steps_in_the_middle_of_the_decay_stretch_the_rest_of_it(first, again, out):
    run(*first("--steps 40 --warmup 0 --checkpoint-every 20"))
    shutil.rmtree(out / "checkpoints/step-0000000040")
    run(*again("--steps 80"))
    rates = column(out, "lr")
    assert all(0 < before - after < 4e-5 for before, after in itertools.pairwise(rates.values()))
    left = [1 + math.cos(math.pi * (step - 1) / 79) for step in (20, 50)]
    assert rates[50] == pytest.approx(1e-4 + (rates[20] - 1e-4) * left[1] / left[0])
    shutil.rmtree(out / "checkpoints/step-0000000080")
    run(*again())
    assert column(out, "lr") == rates


def test_a_change_that_cannot_take_effect_is_refused(first, again, out):
    run(*first("--steps 4 --lr 2e-5 --warmup 2"))
    record = (out / "run.json").read_text()
    for flags in ("--lr 1e-4", "--weight-decay 0", "--precision bf16", "--validation 0.1", "--reset lr"):
        assert "--fresh" in refusal(*again(flags))
    assert "past its warm-up, so --warmup 3 (was 2)" in refusal(*again("--steps 8 --warmup 3"))
    for flags in ("", "--lr 0.00002 --steps 4e0 --on-spike warn --keep-checkpoints 3", "--timeout 1h --threads 2"):
        assert "already complete" in run(*again(flags)).stdout
    assert (out / "run.json").read_text() == record
    assert "--lr 0.0001 (was 2e-05)" in run(*again("--steps 5 --lr 1e-4")).stderr


def test_reset_drops_an_inherited_flag(first, again, out, tmp_path):
    held = Path(shutil.copy(TEXT, tmp_path / "held.txt"))
    assert answer(*first("--steps 9 --target-loss 100 --eval-every 2 --validation", held))["steps"] == 2
    assert "--reset target-loss" in refusal(*again("--steps 12"))
    held.unlink()
    assert "--reset validation" in refusal(*again("--reset target-loss"))
    assert "did you mean 'validation'" in refusal(*again("--reset validaton"))
    assert answer(*again("--reset target-loss,validation"))["steps"] == 9


def test_what_an_earlier_start_was_told_to_keep_stays(first, again, out):
    run(*first("--steps 4 --checkpoint-every 1 --keep-checkpoints 100"))
    assert "until you remove them: 4 checkpoints" in run(*again("--steps 7 --keep-checkpoints 1")).stderr
    run(*again("--steps 9"))
    assert saved(out) == ["1", "2", "3", "4", "9"]


def test_a_start_that_saved_nothing_is_remembered_unless_it_diverged(first, again, out):
    run(*first("--steps 2 --lr-schedule constant"))
    run(*again("--steps 3 --lr 5e-4 --checkpoint-every 0"))
    run(*again("--steps 900 --lr 1e6 --clip 0 --weight-decay 1000"), code=1)
    run(*again("--steps 4"))
    assert [step["lr"] for step in read_lines(out / "metrics.jsonl")] == [1e-3, 1e-3, 5e-4, 5e-4]


def test_other_validation_data_is_not_judged_by_the_earlier_best(first, again, out, tmp_path):
    other = tmp_path / "other.txt"
    other.write_bytes(bytes(range(1, 8)) * 20)
    run(*first("--steps 6 --lr 0.01 --eval-every 3 --on-worsening stop --patience 1 --validation", TEXT))
    result = answer(*again("--steps 30 --checkpoint-every 1 --validation", other))
    assert column(out, "validation_loss")[6] < result["best_validation"]["loss"]
    assert result["model_step"] >= 9
    assert "6" in saved(out)


def test_a_short_trial_that_becomes_a_long_run_warms_up_again(first, again, out):
    run(*first("--steps 10"))
    assert "--warmup 110" in line(run(*again("--steps 410")).stderr, "Changed:")
    rates = column(out, "lr")
    assert [rates[10], rates[110], rates[410]] == pytest.approx([1e-4, 1e-3, 1e-4])
    assert all(rates[step + 1] < 1.1 * rates[step] for step in range(10, 410))


def test_a_rollback_spares_what_an_earlier_start_was_told_to_keep(first, again, out):
    run(*first("--steps 30 --lr 1e-2 --lr-schedule constant --checkpoint-every 2 --keep-checkpoints 100"))
    last = (out / "checkpoints/step-0000000030/checkpoint.json").read_bytes()
    run(*again("--steps 60 --lr 3 --on-spike rollback --max-rollbacks 1"), code=1)
    assert (out / "checkpoints/step-0000000030.rolled-back/checkpoint.json").read_bytes() == last


def test_the_users_files_among_the_checkpoints_stay(first, again, out):
    run(*first("--steps 2 --checkpoint-every 1"))
    own = [out / "checkpoints/step-0000000001/NOTES.md", out / "checkpoints/step-best.partial/x"]
    for path in own:
        path.parent.mkdir(exist_ok=True)
        path.touch()
    run(*again("--steps 8"))
    assert all(path.exists() for path in own)
    assert saved(out) == ["1", "6", "7", "8", "best.partial"]


def test_checkpoints_may_lie_on_another_disk(first, out, tmp_path):
    (tmp_path / "big/step-0000000001.partial").mkdir(parents=True)
    out.mkdir()
    (out / "checkpoints").symlink_to(tmp_path / "big")
    run(*first("--steps 2"))
    assert saved(out) == ["2"]
    assert "Point it at an empty folder" in refusal(*first("--steps 2 --fresh"))


def test_no_output_replaces_an_inherited_input(first, again, tmp_path_factory):
    held = tmp_path_factory.mktemp("elsewhere") / "held.json"
    held.write_text(json.dumps({"text": "held out " * 20}))
    run(*first("--steps 1 --validation", held))
    assert "an input (--validation)" in refusal(*again("--steps 2 --trace", held))
