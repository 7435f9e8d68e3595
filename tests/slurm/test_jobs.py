"""Exported jobs under a real Slurm."""

import os
import re
import signal
import sys
import tempfile
from pathlib import Path

import pytest
from driver import CARAVAN, ROOT, read_lines, run
from one_node import obstacle, running_slurm
from plans import HOSTILE, TWO_CPUS, cpu_cluster, save

STEPS = 24
ENDLESS = "trap 'exit 143' TERM USR1; touch ready.$SLURM_PROCID; while :; do sleep 0.1; done"
WORKER = """
[[ ! -e saved.$RANK ]] || exit 0
trap 'touch saved.$RANK; exit 0' TERM
touch ready.$RANK
while :; do sleep 0.1; done
"""


@pytest.fixture(scope="module")
def daemons():
    if reason := obstacle():
        pytest.skip(reason)
    # pytest's own folders are too long for a socket's name.
    with tempfile.TemporaryDirectory() as folder, running_slurm(Path(folder)) as slurm:
        yield slurm


@pytest.fixture
def slurm(daemons):
    yield daemons
    daemons.run("scancel", "--user=root")
    daemons.wait_until(lambda: daemons.run("squeue", "--noheader") == "")


def write_job(folder, *flags):
    plan = save(folder, "tiny-moe --ep 2 --cluster", cpu_cluster(folder), job=TWO_CPUS)
    (folder / "job.sh").write_text(run("export", plan, "--to slurm", *flags).stdout)


def submit_stand_in(slurm, folder, script, *flags):
    """A job whose ranks run `script` in place of the trainer."""
    write_job(folder, *flags)
    (folder / "stand-in").write_text(f"#!/bin/bash\n{script}\n")
    (folder / "stand-in").chmod(0o755)
    return slurm.submit("--export=ALL,CARAVAN=./stand-in", "job.sh", cwd=folder)


def wait_for_ranks(slurm, folder):
    slurm.wait_until(lambda: len(list(folder.glob("ready.*"))) == 2)


def log(folder, job):
    return (folder / f"slurm-{job}.out").read_text()


def losses(out):
    return [(line["step"], line["loss"]) for line in read_lines(out / "metrics.jsonl")]


def hold_after_a_step(slurm, out):
    """Stops the ranks, so that the run cannot end before Slurm acts. Slurm sends SIGCONT ahead of SIGTERM."""
    metrics = out / "metrics.jsonl"

    def made():
        return metrics.read_text().count("\n") if metrics.exists() else 0

    before = made()
    slurm.wait_until(lambda: made() > before, pause=0.005)
    slurm.signal("caravan-worker", signal.SIGSTOP)


@pytest.mark.slow
def test_a_run_that_is_cancelled_warned_and_preempted_ends_with_the_unbroken_runs_losses(slurm, tmp_path):
    write_job(tmp_path, "--data", ROOT / "LICENSE", f"--steps {STEPS}")
    out = tmp_path / "out"

    def submit(folder):
        flags = ["--cluster", cpu_cluster(tmp_path), "--threads", 1, "--checkpoint-every", 1000]
        return slurm.submit("job.sh", "--out", folder, *flags, cwd=tmp_path)

    cancelled = submit(out)
    hold_after_a_step(slurm, out)
    slurm.run("scancel", cancelled)
    assert slurm.outcome(cancelled) == ("CANCELLED", 0)

    job = submit(out)
    hold_after_a_step(slurm, out)
    slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=4")  # within the warning's five minutes
    slurm.wait_until(lambda: "the time limit is near" in log(tmp_path, job))
    slurm.run("scontrol", "update", f"JobId={job}", "TimeLimit=120")
    slurm.signal("caravan-worker", signal.SIGCONT)
    slurm.wait_until(lambda: "out of time; requeueing" in log(tmp_path, job))

    hold_after_a_step(slurm, out)
    urgent = slurm.submit("--partition=high", "--exclusive", "--wrap=true", cwd=tmp_path)
    assert slurm.outcome(urgent) == ("COMPLETED", 0)
    assert slurm.outcome(job) == ("COMPLETED", 2)

    # No step was made twice: each start took up the save of the stop before it.
    logs = log(tmp_path, cancelled) + log(tmp_path, job)
    stops = re.findall(r"stopped after step (\d+)", logs)
    assert len(stops) == 3, logs
    assert re.findall(r"from the checkpoint of step (\d+)", logs) == stops
    assert "DUE TO PREEMPTION" in logs
    assert slurm.outcome(submit(tmp_path / "unbroken")) == ("COMPLETED", 0)
    assert losses(out) == losses(tmp_path / "unbroken")
    assert len(losses(out)) == STEPS


def test_a_job_that_saves_within_its_grace_time_is_requeued(slurm, tmp_path):
    job = submit_stand_in(slurm, tmp_path, f"[[ -z $SLURM_RESTART_COUNT ]] || exit 0\n{ENDLESS}", "--partition grace")
    wait_for_ranks(slurm, tmp_path)
    slurm.submit("--partition=high", "--exclusive", "--wrap=true", cwd=tmp_path)
    assert slurm.outcome(job) == ("COMPLETED", 1)


def test_a_job_is_requeued_at_the_time_limit_only_as_often_as_allowed(slurm, tmp_path):
    job = submit_stand_in(slurm, tmp_path, ENDLESS, "--requeues 0")
    wait_for_ranks(slurm, tmp_path)
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    assert slurm.outcome(job) == ("FAILED", 0)
    assert "out of time; not requeued" in log(tmp_path, job)


def test_a_job_that_is_cancelled_after_its_warning_stays_cancelled(slurm, tmp_path):
    job = submit_stand_in(slurm, tmp_path, ENDLESS.replace("TERM USR1", "TERM; trap : USR1"))
    wait_for_ranks(slurm, tmp_path)
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    slurm.wait_until(lambda: "the time limit is near" in log(tmp_path, job))
    slurm.run("scancel", job)
    assert slurm.outcome(job) == ("CANCELLED", 0)


@pytest.mark.parametrize(("code", "requeues"), [(1, 1), (2, 0), (143, 0)])
def test_only_a_failure_is_tried_again_and_not_for_ever(slurm, tmp_path, code, requeues):
    job = submit_stand_in(slurm, tmp_path, f"exit {code}", "--restarts 1")
    assert slurm.outcome(job) == ("FAILED", requeues)


def test_torchruns_workers_get_sigterm_at_the_warning_and_start_again(slurm, tmp_path):
    write_job(tmp_path, "--framework generic")
    (tmp_path / "worker").write_text(WORKER)
    torch = f"--export=ALL,PATH={Path(sys.executable).parent}:{os.environ['PATH']}"
    job = slurm.submit(torch, "job.sh", "--no-python", "bash", "worker", cwd=tmp_path)
    wait_for_ranks(slurm, tmp_path)
    slurm.run("scancel", "--batch", "--signal=USR1", job)
    assert slurm.outcome(job) == ("COMPLETED", 1), log(tmp_path, job)


def test_sbatch_reads_users_text_as_it_was_typed(slurm, tmp_path):
    text = HOSTILE.replace("\n", " ")
    write_job(tmp_path, "--job-name", Path(text), "--account", Path(text.lower()))
    job = slurm.submit("--hold", "job.sh", cwd=tmp_path)
    assert (slurm.field(job, "Name"), slurm.field(job, "Account")) == (text, text.lower())
    assert slurm.field(job, "Partition") == "low"


def test_sbatch_takes_a_job_for_many_gpus(slurm, tmp_path):
    plan = save(tmp_path, "llama-3.1-8b --framework megatron --tp 2")
    (tmp_path / "job.sh").write_text(run("export", plan, "--to slurm --partition gpus --time 36h").stdout)
    job = slurm.submit("--hold", "job.sh", cwd=tmp_path)
    assert [slurm.field(job, name) for name in ("NumNodes", "TimeLimit", "ReqSwitch")] == ["8", "1-12:00:00", "1"]
    assert slurm.field(job, "tres-per-node").endswith("gpu:8")


def test_tune_submits_each_trial_and_learns_from_it(slurm, tmp_path):
    job = ["tiny-moe", "--cluster", cpu_cluster(tmp_path), *TWO_CPUS.split()]
    slurm.run(CARAVAN, "tune", *job, "--slurm", "--trials", 2, "--steps", 4, "--out", "tuned", cwd=tmp_path)
    assert (tmp_path / "tuned/runs.csv").read_text().count(",ran,") == 2
    assert (tmp_path / "tuned/plan.json").exists()
    assert not list(tmp_path.glob("slurm-*"))
