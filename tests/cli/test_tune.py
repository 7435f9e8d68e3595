"""tune, with a stand-in for the trainer that takes as long as the planner says on the true cluster."""

import csv
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from driver import CARAVAN, answer, command, refusal, run

JOB = "olmoe-1b-7b --gpus 16 --seq 4096 --global-batch 64 --framework caravan"
# Each line of `faults` is for one start.
TRAINER = """#!{python}
import json, os, pathlib, subprocess, sys, time
here = pathlib.Path(__file__).parent
flag = lambda name: sys.argv[sys.argv.index(name) + 1]
with (here / "starts").open("a") as starts:
    print(os.getpid(), file=starts)
count = len((here / "starts").read_text().split())
fault = ((here / "faults").read_text().split() + 99 * ["none"])[count - 1]
if fault == "crash":
    sys.exit("RuntimeError: a rank died")
if fault == "oom":
    sys.exit("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB")
if fault == "hang":
    time.sleep(60)
plan = json.loads(pathlib.Path(flag("--plan")).read_text())
plan["cluster"] = (here / "true.toml").read_text()
plan.pop("learnt", None)
(here / "true.json").write_text(json.dumps(plan))
estimate = ["{caravan}", "estimate", "--plan", here / "true.json", "--json"]
true = json.loads(subprocess.run(estimate, capture_output=True).stdout)
os.makedirs(flag("--out"))
with open(flag("--out") + "/metrics.jsonl", "w") as log:
    for step in range(1, 4 if fault == "late-crash" else int(flag("--steps")) + 1):
        print(json.dumps(dict(step=step, step_time_s=true["step_time_s"] * (9 if step == 1 else 1))), file=log)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "a b'c"
    folder.mkdir()
    (folder / "trainer").write_text(TRAINER.format(python=sys.executable, caravan=CARAVAN))
    (folder / "trainer").chmod(0o755)
    (folder / "faults").touch()
    (folder / "true.toml").write_text('version = 1\nbase = "dgx-h100"\nlinks.network.bandwidth = "10 Gb/s"\n')
    (folder / "told.toml").write_text('version = 1\nbase = "dgx-h100"\nlinks.network.bandwidth = "100 Gb/s"\n')
    monkeypatch.setenv("CARAVAN", str(folder / "trainer"))
    return folder


def words(folder, *more):
    return ("tune", JOB, "--cluster", folder / "told.toml", "--launcher env --out", folder / "out", *more)


def statuses(folder):
    with (folder / "out/runs.csv").open() as file:
        return [row["status"] for row in csv.DictReader(file)]


def starts(folder):
    return [int(word) for word in (folder / "starts").read_text().split()] if (folder / "starts").exists() else []


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_alive(process):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{process}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    return False


def test_it_finds_the_true_clusters_best_layout(folder):
    done = run(*words(folder, "--trials 4 --gpu-price 2 --json"))
    tuned = json.loads(done.stdout)
    best = min(trial["step_time_s"] for trial in tuned["trials"])
    fastest = min(plan["step_time_s"] for plan in answer("plan", JOB, "--cluster", folder / "true.toml")["plans"])
    assert best <= 1.05 * fastest < tuned["trials"][0]["step_time_s"]
    assert done.stderr.index("GPU-hours, or $") < done.stderr.index("trial 1")
    assert tuned["cost"]["cost_usd"] == pytest.approx(2 * tuned["cost"]["gpu_hours"])
    assert answer("estimate --plan", folder / "out/plan.json")["step_time_s"] == pytest.approx(best, rel=0.03)
    learnt = answer("plan", JOB, "--cluster", folder / "told.toml", "--measured", folder / "out/runs.csv")["learnt"]
    assert learnt["factors"]["network"] == pytest.approx(10, rel=0.3)


def test_it_survives_trials_that_crash_hang_and_run_out_of_memory(folder):
    (folder / "faults").write_text("crash oom hang late-crash")
    tuned = answer(*words(folder, "--trials 5 --trial-time 4s"))
    assert statuses(folder) == ["crashed", "out of memory", "hung", "crashed", "ran"]
    assert tuned["best_trial"] == 5
    assert len({trial["flags"] for trial in tuned["trials"]}) == 5
    assert not any(map(is_alive, starts(folder)))


def test_a_broken_installation_ends_it_early_and_costs_no_trials(folder):
    (folder / "faults").write_text(3 * "crash ")
    assert "RuntimeError: a rank died" in run(*words(folder, "--trials 6"), code=1).stderr
    assert len(starts(folder)) == 3
    assert not (folder / "out/plan.json").exists()
    run(*words(folder, "--trials 2"))
    assert statuses(folder) == ["ran", "ran"]
    (folder / "faults").write_text(5 * "none " + 3 * "crash ")
    run(*words(folder, "--trials 9"), code=1)
    run(*words(folder, "--trials 3"))
    assert (statuses(folder), len(starts(folder))) == (3 * ["ran"], 9)


def test_its_folder_can_move(folder):
    run(*words(folder, "--trials 1"))
    moved = folder.rename(folder.with_name("moved"))
    assert answer(*words(moved, "--trials 1"))["best_trial"] == 1


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_it_resumes_after_an_interrupt_and_leaves_no_trial_running(folder, number):
    (folder / "faults").write_text("none hang")
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command(*words(folder, "--trials 3")), preexec_fn=default) as tuning:
        wait_until(lambda: len(starts(folder)) == 2)
        os.kill(tuning.pid, number)
    assert tuning.returncode == -number
    wait_until(lambda: not is_alive(starts(folder)[1]))
    resumed = answer(*words(folder, "--trials 3"))
    assert (statuses(folder), len(starts(folder))) == (3 * ["ran"], 4)
    unbroken = answer(*words(folder, "--trials 3 --out", folder / "unbroken"))
    assert [trial["flags"] for trial in resumed["trials"]] == [trial["flags"] for trial in unbroken["trials"]]


def test_it_stops_when_the_gain_runs_out(folder):
    tuned = answer(*words(folder, "--trials 60 --tp 1 --etp 1 --pp 1 --recompute none"))
    assert tuned["ended_by"] == "gain"
    assert len(starts(folder)) < 30


def test_a_shortlist_runs_nothing_and_its_logs_are_learnt_from(folder):
    listed = answer(*words(folder, "--trials 4 --shortlist"))["trials"]
    assert starts(folder) == []
    assert len({trial["layout"].split(",")[0] for trial in listed}) >= 3
    subprocess.run(["bash", listed[2]["script"]], check=True)
    (folder / "faults").write_text("none crash hang")
    subprocess.run(["bash", listed[0]["script"]], check=False)
    with subprocess.Popen(["bash", listed[1]["script"]]) as running:
        wait_until(lambda: len(starts(folder)) == 3)
        assert "trial 2" in refusal(*words(folder, "--trials 4 --shortlist"))
        running.kill()
    again = answer(*words(folder, "--trials 4 --shortlist --steps 20"))
    assert [trial["status"] for trial in again["trials"]] == ["crashed", "crashed", "ran", "planned"]
    assert again["best_trial"] == 3


def test_a_megatron_trial_is_its_export_on_mock_data(tmp_path):
    listed = answer("tune qwen3-30b-a3b --cluster dgx-h100 --gpus 32 --trials 2 --shortlist --slurm --out", tmp_path)
    job = Path(listed["trials"][0]["script"]).with_name("job.sh").read_text()
    assert run("export", tmp_path / "trial-1/plan.json", "--to megatron").stdout in job
    assert "set -- --mock-data --tokenizer-type NullTokenizer --train-iters 10 " in job
    assert "restarts=0\nrequeues=0" in job


def test_what_it_cannot_do_is_refused_before_any_trial(folder):
    assert "--slurm" in refusal("tune", JOB, "--cluster dgx-h100 --out", folder / "out")
    assert "cannot run generic" in refusal(*words(folder, "--framework generic"))
    assert "trained weights" in refusal(*words(folder, "--framework trl"))
    (folder / "mine").mkdir()
    (folder / "mine/plan.json").write_text("mine")
    assert "did not write" in refusal(*words(folder, "--out", folder / "mine"))
    assert "no such file" in refusal(*words(folder, "--data", folder / "none.txt"))
    assert starts(folder) == []
    run(*words(folder, "--trials 1"))
    assert "another --out" in refusal(*words(folder, "--pp 2"))
    assert "another job" in refusal(*words(folder, "--seq 2048"))


def test_a_planned_trial_that_was_changed_is_set_aside(folder):
    trial = Path(answer(*words(folder, "--trials 2 --shortlist"))["trials"][0]["script"]).parent
    (trial / "notes.txt").write_text("mine")
    run(*words(folder, "--trials 2 --shortlist"))
    assert [file.parent.name for file in trial.parent.glob("*/notes.txt")] == ["trial-1.changed"]
