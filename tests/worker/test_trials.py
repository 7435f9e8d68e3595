"""tune, with the real trainer."""

import shutil
import subprocess

import pytest
from driver import answer, command, run
from plans import cpu_cluster

JOB = "tiny-moe --seq 32 --global-batch 8"


def test_its_plan_trains(tmp_path):
    out = tmp_path / "tuned"
    tuned = answer("tune", JOB, "--ranks 2 --trials 2 --steps 4 --cluster", cpu_cluster(tmp_path), "--out", out)
    assert [trial["status"] for trial in tuned["trials"]] == ["ran", "ran"]
    assert not list(out.rglob("*.safetensors"))
    data = out / "random-words.jsonl"
    run("train tiny-moe --ranks 2 --steps 2 --plan", out / "plan.json", "--data", data, "--out", tmp_path / "run")


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs Open MPI")
def test_under_mpirun_it_starts_each_trial_on_the_same_ranks(tmp_path):
    words = command("tune", JOB, "--trials 2 --steps 4 --cluster", cpu_cluster(tmp_path), "--out", tmp_path / "tuned")
    subprocess.run(["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2", *words], check=True, timeout=300)
    assert (tmp_path / "tuned/runs.csv").read_text().count(",ran,") == 2
