"""Evaluation, targets, spikes and the record of a run."""

import json
import os
import random
import signal
import statistics
import time

import pytest
from driver import answer, read_lines, refusal, run
from jobs import TEXT, running_job, wait_until
from pages import parse
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.event_file_loader import LegacyEventFileLoader
from test_checkpoints import MODEL, saved, weights

JOB = "--seq 16 --global-batch 4 --threads 1 --lr 0.01 --lr-schedule constant --warmup 0 --no-shuffle"
BATCH = 16 * 4
TWO_RANKS = "--ranks 2 --ep 2 --zero 1 --balance off"


def easy(steps):
    """Text that is soon learnt, and of which no two batches are alike."""
    draw = random.Random(0)
    return bytes(draw.choice(b"abc") for _ in range(steps * BATCH + 1))


def with_noise(text, *stretches):
    """Each stretch is the first and last step whose targets become random bytes."""
    data = bytearray(text)
    for first, last in stretches:
        data[(first - 1) * BATCH + 1 : last * BATCH] = random.Random(first).randbytes((last - first + 1) * BATCH - 1)
    return bytes(data)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def train(tmp_path, out, any_cpu):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(MODEL | {"num_hidden_layers": 2}))

    def train(text, *flags):
        data = tmp_path / f"{abs(hash(text))}.txt"
        data.write_bytes(text)
        return ["train", config, "--data", data, "--out", out, "--cluster", any_cpu, JOB, *flags]

    return train


@pytest.fixture
def other_text(tmp_path):
    """It has none of the easy text's letters, so its loss rises as that is learnt."""
    path = tmp_path / "other.txt"
    path.write_bytes(b"XYZ" * 100)
    return path


def column(out, key="loss"):
    return {step["step"]: step[key] for step in read_lines(out / "metrics.jsonl") if key in step}


def starts(out):
    record = json.loads((out / "run.json").read_text())
    assert record["version"] == 1
    return record["starts"]


def assert_tensorboard_agrees(board, out, tag="train/loss", key="loss"):
    expected = column(out, key)
    shown = board.Reload().Scalars(tag)
    assert [event.step for event in shown] == list(expected)
    assert [event.value for event in shown] == pytest.approx(list(expected.values()), rel=1e-6)
    events = [event for path in sorted(out.glob("tensorboard/*")) for event in LegacyEventFileLoader(str(path)).Load()]
    assert [event.step for event in events for value in event.summary.value if value.tag == tag] == list(expected)


def test_evaluation_is_reported_everywhere_and_changes_nothing(train, out, tmp_path):
    result = answer(*train(easy(30), "--steps 23 --validation", TEXT))
    validation = column(out, "validation_loss")
    assert list(validation) == list(column(out, "evaluation_time_s")) == [10, 20, 23]
    assert result["validation_loss"] == validation[23]
    assert result["best_validation"]["loss"] == min(validation.values())
    assert f"{validation[23]:.4f}" in parse((out / "report.html").read_text()).sections["summary"].text
    assert "validation" in parse((out / "report.html").read_text()).sections
    assert_tensorboard_agrees(EventAccumulator(str(out / "tensorboard")), out, "validation/loss", "validation_loss")
    run(*train(easy(30), "--steps 23 --out", tmp_path / "plain"))
    assert column(tmp_path / "plain") == column(out)


def test_the_target_is_found_across_a_resume_and_its_time_is_summed(train, out):
    assert answer(*train(easy(99), "--steps 12 --target-loss 2"))["time_to_target_s"] is None
    result = answer(*train(easy(99), "--steps 90 --target-loss 2"))
    losses = list(column(out).values())
    smoothed = [statistics.fmean(losses[:10])]
    for loss in losses[10:]:
        smoothed.append(0.9 * smoothed[-1] + 0.1 * loss)
    assert smoothed[-1] <= 2 < min(smoothed[:-1])
    assert (result["ending"], result["steps"]) == ("target", len(losses))
    first, second = starts(out)
    earlier = first["ended_unix_s"] - first["started_unix_s"]
    assert second["ready_unix_s"] < result["time_to_target_s"] - earlier + second["started_unix_s"]
    assert result["time_to_target_s"] - earlier + second["started_unix_s"] < second["ended_unix_s"]
    assert answer(*train(easy(99), "--steps 90 --target-loss 2"))["time_to_target_s"] == result["time_to_target_s"]
    assert len(starts(out)) == 2


def test_the_target_is_on_validation_if_there_is_any(train, out):
    result = answer(*train(easy(99), "--steps 80 --target-loss 2 --validation 0.1 --eval-every 4"))
    *before, last = column(out, "validation_loss").values()
    assert last <= 2 < min(before)
    assert result["model_step"] == 4 * (len(before) + 1)
    assert weights(out)


def test_a_spike_warns_or_stops_even_if_a_resume_falls_inside_it(train, out, tmp_path):
    text = with_noise(easy(60), (31, 34))
    assert "steps 31 to 33" in run(*train(text, "--steps 40 --out", tmp_path / "warned")).stderr
    run(*train(text, "--steps 32 --on-spike stop --checkpoint-every 1 --keep-checkpoints 1"))
    assert "steps 31 to 33" in run(*train(text, "--steps 40 --on-spike stop"), code=1).stderr
    assert starts(out)[-1]["ending"] == "spiked"
    assert sorted(map(int, saved(out))) == list(range(25, 33))


def test_a_checkpoint_from_before_a_spike_stays_until_the_loss_recovers(train, out):
    job = [with_noise(easy(140), (31, 60)), "--checkpoint-every 4 --keep-checkpoints 1"]
    run(*train(*job, "--steps 45"))
    result = answer(*train(*job, "--steps 60"))
    assert saved(out) == ["28", "60"]
    (spike,) = starts(out)[-1]["unrecovered_spikes"]
    assert (spike["first_step"], spike["checkpoint_step"]) == (31, 28)
    assert result["unrecovered_spikes"] == [spike]
    assert [(each["step"], "steps 31 to 33" in each["text"]) for each in starts(out)[0]["warnings"]] == [(33, True)]
    sections = parse((out / "report.html").read_text()).sections
    assert "The checkpoint of step 28 is kept" in sections["summary"].text
    assert "steps 31 to 33" in sections["warnings"].text

    assert answer(*train(*job, "--steps 140"))["unrecovered_spikes"] == []
    assert saved(out) == ["140"]
    assert "steps 31 to 33" in parse((out / "report.html").read_text()).sections["warnings"].text


def test_a_loss_that_creeps_up_keeps_a_checkpoint_too(train, out):
    draw = random.Random(1)
    noise = [0.1 + max(step - 60, 0) / 150 for step in range(170)]
    text = bytes(97 + draw.randrange(26) * (draw.random() < share) for share in noise for _ in range(4 * BATCH))
    flags = "--steps 168 --global-batch 16 --checkpoint-every 12 --keep-checkpoints 1 --spike-size 0.8"
    result = answer(*train(text, flags))
    assert ["has risen" in warning for warning in result["warnings"]] == [True]
    (spike,) = result["unrecovered_spikes"]
    assert str(spike["checkpoint_step"]) in saved(out)
    assert column(out)[spike["checkpoint_step"]] < column(out)[168] - 0.8


@pytest.mark.parametrize(("flags", "back_to"), [("--checkpoint-every 8", 24), (TWO_RANKS, 0)])
def test_a_rollback_equals_a_run_without_those_batches(train, out, tmp_path, flags, back_to):
    text = bytearray(with_noise(easy(99), (31, 33)))
    text[back_to * BATCH] = text[33 * BATCH]  # neighbouring batches share a token
    guarded = [bytes(text), flags, "--on-spike rollback --keep-checkpoints 1"]
    assert answer(*train(*guarded, "--steps 36"))["rollbacks"] == 1
    assert answer(*train(*guarded, "--steps 40"))["rollbacks"] == 1
    run(*train(bytes(text[: back_to * BATCH] + text[33 * BATCH :]), flags, "--steps 40 --out", tmp_path / "clean"))
    assert [step["step"] for step in read_lines(out / "metrics.jsonl")] == list(range(1, 41))
    assert column(out) == column(tmp_path / "clean")
    assert [step["step"] for step in read_lines(out / "rolled_back.jsonl")] == list(range(back_to + 1, 34))
    assert [(each["from_step"], each["to_step"]) for each in starts(out)[0]["rollbacks"]] == [(33, back_to)]
    assert_tensorboard_agrees(EventAccumulator(str(out / "tensorboard")), out)


def test_rollbacks_are_bounded_over_all_starts(train, out):
    guarded = [with_noise(easy(120), (31, 33), (61, 63)), "--checkpoint-every 8 --on-spike rollback --max-rollbacks 1"]
    run(*train(*guarded, "--steps 40"))
    assert "has had its 1 rollback" in run(*train(*guarded, "--steps 90"), code=1).stderr


def test_a_loss_that_is_not_finite_is_rolled_back_too(train, out):
    run(*train(easy(99), "--steps 12 --checkpoint-every 4"))
    wild = "--steps 90 --lr 1e6 --clip 0 --weight-decay 1000 --on-spike rollback --spike-size 1000 --max-rollbacks 2"
    assert "has had its 2 rollbacks" in run(*train(easy(99), wild, "--checkpoint-every 4"), code=1).stderr
    run("checkpoint verify", out)


@pytest.mark.parametrize(("action", "rollbacks"), [("stop", 0), ("rollback", 1)])
def test_worsening_validation_ends_with_the_best_model(train, out, tmp_path, other_text, action, rollbacks):
    flags = [f"--eval-every 2 --patience 4 --keep-checkpoints 1 --max-rollbacks 1 --on-worsening {action} --validation"]
    run(*train(easy(99), "--steps 4", *flags, other_text))
    result = answer(*train(easy(99), "--steps 60", *flags, other_text))
    validation = column(out, "validation_loss")
    best = min(validation, key=validation.get)
    assert (result["ending"], result["model_step"], result["steps"]) == ("worsened", best, best + 8)
    assert result["rollbacks"] == rollbacks
    run(*train(easy(99), "--steps", best, "--out", tmp_path / "best"))
    assert all(tensor.equal(weights(out)[name]) for name, tensor in weights(tmp_path / "best").items())
    assert "already complete" in run(*train(easy(99), "--steps 60", *flags, other_text)).stdout


def test_each_start_is_recorded_and_tensorboard_has_each_step_once(train, out):
    words = train(easy(99), "--steps 1e6 --checkpoint-every 50")
    board = EventAccumulator(str(out / "tensorboard"), size_guidance={"scalars": 0})
    began = time.time()
    with running_job(words, out / "saves.jsonl") as (job, _):
        job.kill()
    killed_at, last = time.time(), max(column(out))
    board.Reload()
    size = (out / "metrics.jsonl").stat().st_size
    with running_job(words, out / "metrics.jsonl") as (job, _):
        wait_until(lambda: (out / "metrics.jsonl").stat().st_size > size + 1000)
        os.kill(job.pid, signal.SIGTERM)
        job.wait()
    lost, stopped = starts(out)
    assert (lost["ending"], lost["first_step"], lost["last_step"]) == ("lost", 1, last)
    assert began < lost["started_unix_s"] < lost["ended_unix_s"] < killed_at < stopped["started_unix_s"]
    assert (stopped["ending"], stopped["first_step"] % 50, stopped["last_step"]) == ("stopped", 1, max(column(out)))
    assert stopped["caravan_version"] in run("--version").stdout
    assert stopped["data_fingerprint"] == lost["data_fingerprint"]
    assert (stopped["settings"]["lr"], stopped["machine"]["host"]) == (0.01, os.uname().nodename)
    assert_tensorboard_agrees(board, out)


@pytest.mark.parametrize("text", ["", "[1]", '{"version": 2}', '{"version": 1, "starts": [{"ending": 3}]}'])
def test_a_damaged_record_is_kept_and_stops_nothing(train, out, text):
    run(*train(easy(9), "--steps 1"))
    (out / "run.json").write_text(text)
    assert "run.json" in run(*train(easy(9), "--steps 2")).stderr
    assert (out / "run.json.damaged").read_text() == text
    assert [start["first_step"] for start in starts(out)] == [2]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--eval-every 5", "add --validation"),
        ("--on-worsening stop", "needs --validation"),
        ("--on-spike rollback --checkpoint-every 0", "needs checkpoints"),
        ("--on-spike retry", "warn, stop, rollback"),
        ("--target-loss nan", "--target-loss"),
    ],
)
def test_guards_that_could_not_work_are_refused(train, out, flags, cause):
    assert cause in refusal(*train(easy(9), "--steps 2", flags))
    assert not out.exists()
