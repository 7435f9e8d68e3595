"""A checkpoint of version 1, as two ranks wrote it after step 2, must resume for ever. Never make it anew."""

import json
import shutil

import pytest
from driver import ROOT, answer, read_lines, run

STORED = ROOT / "tests/stored/checkpoint"
JOB = "--seq 8 --global-batch 4 --lr 0.03 --lr-schedule constant --warmup 0 --bias-rate 0.01 --threads 1"


@pytest.mark.parametrize("layout", ["--ranks 1", "--ranks 2 --ep 2 --zero 1"])
def test_version_1_resumes_with_the_losses_of_its_own_run(tmp_path, any_cpu, layout):
    shutil.copytree(STORED / "checkpoints", tmp_path / "checkpoints")
    assert answer("checkpoint verify", tmp_path)["checkpoints"][0]["status"] == "pass"
    files = [STORED / "config.json", "--data", STORED / "text.txt", "--out", tmp_path, "--cluster", any_cpu]
    run("train", *files, JOB, layout, "--steps 6")
    losses = {str(step["step"]): step["loss"] for step in read_lines(tmp_path / "metrics.jsonl")}
    assert losses == pytest.approx(json.loads((STORED / "losses.json").read_text()), rel=2e-5)
