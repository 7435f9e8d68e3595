"""`monitor` on the folder of a real run."""

import json
import statistics
from pathlib import Path

import pytest
from driver import answer, read_lines, run
from jobs import TEXT
from test_checkpoints import MODEL


def test_a_resumed_run_is_followed(tmp_path: Path, any_cpu: Path) -> None:
    config, out = tmp_path / "config.json", tmp_path / "out"
    config.write_text(json.dumps(MODEL | {"num_hidden_layers": 2}))
    job = [config, "--cluster", any_cpu, "--seq 16 --global-batch 4 --zero 1"]
    for steps in (3, 9):
        run("train", *job, "--data", TEXT, "--out", out, "--ranks 2 --threads 1 --steps", steps)
    lines = read_lines(out / "metrics.jsonl")
    assert all(
        line["slowest_rank"] in (0, 1) and 0 < line["slowest_rank_lag_s"] < line["step_time_s"] for line in lines
    )
    plan = answer("estimate", *job, "--gpus 2 --framework caravan --precision fp32")
    assert lines[-1]["mfu"] / lines[-1]["tokens_per_s"] == pytest.approx(plan["mfu"] / plan["tokens_per_s"])

    for source in (out, out / "metrics.jsonl"):
        assert "loss" not in [alert["kind"] for alert in answer("monitor --run", source)["alerts"]]
    seen = answer("monitor --run", out)["job"]
    assert [seen[key] for key in ("state", "step", "saved_step", "restarts", "failures")] == ["finished", 9, 9, 1, 0]
    assert seen["mfu"] == pytest.approx(statistics.median(line["mfu"] for line in lines[4:]))


def test_a_folders_name_cannot_steer_the_terminal(tmp_path: Path, any_cpu: Path) -> None:
    config, out = tmp_path / "config.json", tmp_path / "run\x1b[2J"
    config.write_text(json.dumps(MODEL | {"num_hidden_layers": 1}))
    job = [config, "--cluster", any_cpu, "--seq 16 --global-batch 4 --steps 1 --data", TEXT]
    for done in (run("train", *job, "--out", out), run("monitor --run", out)):
        assert "[2J" in done.stdout + done.stderr
        assert "\x1b" not in done.stdout + done.stderr
