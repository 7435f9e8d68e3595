"""A job's figures, from run folders whose history is known."""

import json
import os
import time
from pathlib import Path
from typing import Any

import pytest
from driver import SHARED, answer, needs_shared, refusal

Line = dict[str, Any]


def write_run(folder: Path, steps: list[Line], starts: list[Line] | None = None, age: float = 0) -> None:
    usual = {"loss": 2.0, "step_time_s": 2.0, "tokens_per_s": 500, "mfu": 0.4}
    lines = [json.dumps({"step": number, **usual, **step}) + "\n" for number, step in enumerate(steps, 1)]
    (folder / "metrics.jsonl").write_text("".join(lines) + '{"step": ')
    os.utime(folder / "metrics.jsonl", (time.time() - age,) * 2)
    starts = starts or [{"started_unix_s": 1, "ready_unix_s": 2, "first_step": 1}]
    (folder / "run.json").write_text(json.dumps({"version": 1, "starts": starts}))


def start(began: int, ended: int, first: int, last: int, ending: str) -> Line:
    times = {"started_unix_s": began, "ready_unix_s": began + 10, "ended_unix_s": ended}
    return {**times, "first_step": first, "last_step": last, "ending": ending, "machine": {"nodes": 4}}


def kinds(*words: str | Path) -> list[str]:
    return [alert["kind"] for alert in answer("monitor --run", *words)["alerts"]]


def test_interruptions_are_accounted(tmp_path: Path) -> None:
    history = [
        start(0, 1000, 1, 25, "lost"),
        start(1100, 2100, 21, 40, "stopped"),
        start(2500, 3500, 41, 50, "finished"),
        start(9000, 10000, 51, 60, "finished"),
    ]
    write_run(tmp_path, [{}] * 60, history, age=9999)
    report = answer("monitor --run", tmp_path)
    expected = {
        "step": 60,
        "restarts": 3,
        "failures": 1,
        "lost_steps": 5,
        "downtime_s": 110 + 410,
        "recovery_time_s": 110 + 5 * 2,
        "mtbf_s": 4000,
        "failures_per_1000_node_days": 1000 / (4 * 4000 / 86400),
        "tokens_per_s": 500,
        "mfu": 0.4,
    }
    assert {key: report["job"][key] for key in expected} == pytest.approx(expected)
    assert report["alerts"] == []


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([], []),
        ([{"step_time_s": 90}, *[{}] * 30], []),
        ([{}] * 30 + [{"step_time_s": 3}] * 3000, ["slowdown"]),
        ([{}] * 30 + [{"step_time_s": 3, "predicted_step_time_s": 3}] * 30, []),
        ([{"slowest_rank": 5, "slowest_rank_lag_s": 0.6}] * 30, ["straggler"]),
        ([{"slowest_rank": 5, "slowest_rank_lag_s": 0.1}] * 30, []),
        ([{"slowest_rank": step % 3, "slowest_rank_lag_s": 0.6} for step in range(30)], []),
        ([{}, {"loss": None}], ["loss"]),
    ],
)
def test_alerts_of_steps(tmp_path: Path, steps: list[Line], expected: list[str]) -> None:
    write_run(tmp_path, steps)
    assert kinds(tmp_path) == expected


def test_a_silent_run_has_stalled_unless_its_pauses_are_that_long(tmp_path: Path) -> None:
    write_run(tmp_path, [{}] * 9, age=900)
    assert kinds(tmp_path) == ["stalled"]
    assert kinds(tmp_path, "--stall-after 1h") == []
    (tmp_path / "saves.jsonl").write_text('{"step": 5, "stall_s": 800}\n')
    assert kinds(tmp_path) == []


def test_failures_give_their_cause(tmp_path: Path) -> None:
    write_run(tmp_path, [{}] * 9, [{**start(0, 50, 1, 9, "failed"), "cause": "rank 3 died"}])
    (tmp_path / "saves.jsonl").write_text('{"step": 4}\n{"step": 8, "failure": "the disk is full"}\n')
    report = answer("monitor --run", tmp_path)
    assert [alert["cause"].split(": ")[1] for alert in report["alerts"]] == ["rank 3 died", "the disk is full"]
    assert report["job"]["saved_step"] == 4


@pytest.mark.parametrize(("busy", "mfu", "expected"), [(99, 0.05, ["unproductive"]), (99, 0.4, []), (20, 0.05, [])])
def test_busy_is_told_from_productive(tmp_path: Path, busy: int, mfu: float, expected: list[str]) -> None:
    write_run(tmp_path, [{"mfu": mfu}] * 9)
    (tmp_path / "gpus.csv").write_text(f"index, utilization.gpu [%]\n0, {busy} %\n")
    assert kinds(tmp_path, "--from", tmp_path / "gpus.csv") == expected


def test_what_is_no_run_is_refused(tmp_path: Path) -> None:
    assert "neither run.json nor metrics.jsonl" in refusal("monitor --run", tmp_path)
    (tmp_path / "metrics.jsonl").write_text('{"step": 1}\nnonsense\n')
    assert "metrics.jsonl, line 2" in refusal("monitor --run", tmp_path)


@needs_shared
def test_another_frameworks_log_gives_what_diagnose_measures() -> None:
    log = SHARED / "data/samples/train/megatron_mi325x.log"
    assert answer("monitor --run", log)["job"]["step_time_s"] == answer("diagnose", log)["measured"]["step_time_s"]


def megatron(step: int, loss: str = "2.5", norm: str = "0.8", scale: int = 1, skipped: int = 0, nans: int = 0) -> str:
    figures = f"lm loss: {loss} | " if loss else ""
    return (
        f" iteration {step}/ 900 | elapsed time per iteration (ms): 500.0 | global batch size: 8 | {figures}"
        f"loss scale: {scale}.0 | grad norm: {norm} | number of skipped iterations: {skipped} | "
        f"number of nan iterations: {nans} |\n"
    )


def torchtitan(step: int, loss: str = "2.5", norm: str = "0.8") -> str:
    return f"[titan] - INFO - step: {step}  loss: {loss}  grad_norm: {norm}  memory: 9.0GiB(11%)  tps: 900  mfu: 30%\n"


def metrics(step: int, loss: str = "2.5", norm: str = "0.8") -> str:
    return f'{{"step": {step}, "loss": {loss}, "grad_norm": {norm}, "step_time_s": 0.5}}\n'


def log_alerts(folder: Path, *lines: str) -> list[tuple[str, str]]:
    (folder / "log").write_text("".join(lines))
    return [(alert["severity"], alert["cause"]) for alert in answer("monitor --run", folder / "log")["alerts"]]


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        (megatron, {"loss": "", "norm": "nan"}),
        (megatron, {"loss": "NAN"}),
        (megatron, {"loss": "", "norm": "0.0", "scale": 4096, "skipped": 1, "nans": 1}),
        (megatron, {"norm": "inf", "skipped": 1}),
        (torchtitan, {"loss": "nan"}),
        (torchtitan, {"norm": "inf"}),
        (metrics, {"loss": "null"}),
        (metrics, {"norm": "-Infinity"}),
    ],
)
def test_a_nan_in_any_log(tmp_path: Path, line: Any, fault: dict[str, Any]) -> None:
    lines = [line(step) for step in range(1, 12)]
    assert log_alerts(tmp_path, *lines) == []
    lines += [line(step, **fault) for step in (12, 13, 14)]
    ((severity, cause),) = log_alerts(tmp_path, *lines)
    assert (severity, "from step 12 on" in cause) == ("critical", True)
    ((severity, cause),) = log_alerts(tmp_path, *lines, line(15))
    assert (severity, "from step 12 to 14" in cause) == ("warning", True)


def test_an_overflow_in_fp16_is_routine_but_a_rank_that_stops_on_a_nan_is_not(tmp_path: Path) -> None:
    assert log_alerts(tmp_path, megatron(1), megatron(2, loss="", norm="inf", scale=32768, skipped=1)) == []
    stop = "AssertionError: Rank 3: found NaN in local forward loss calculation. Device: 3, node: n1\n"
    assert [severity for severity, _ in log_alerts(tmp_path, megatron(1), stop)] == ["critical"]


@pytest.mark.parametrize("key", ["grad_norm", "aux_loss", "validation_loss"])
def test_a_runs_other_figures_count_too(tmp_path: Path, key: str) -> None:
    write_run(tmp_path, [{}, {key: None}])
    assert kinds(tmp_path) == ["loss"]


@pytest.mark.parametrize("line", [megatron, torchtitan, metrics])
@pytest.mark.parametrize(
    ("later", "alerted"),
    [([7] * 30, True), ([7] * 9 + [2] * 40, False), ([7, 2, 7, 7], False), ([7] * 4 + [2] * 3, False)],
)
def test_a_spike_in_a_log(tmp_path: Path, line: Any, later: list[int], alerted: bool) -> None:
    found = log_alerts(tmp_path, *(line(step, f"{loss}.0") for step, loss in enumerate([2] * 20 + later, 1)))
    assert found == [("critical", "the loss spiked at step 21, and has not come back to 2")] * alerted


def test_a_recorded_spike_outlasts_the_run(tmp_path: Path) -> None:
    spike = {"first_step": 31, "calm_loss": 1.25, "checkpoint_step": 28}
    spiked = {**start(0, 50, 1, 40, "finished"), "unrecovered_spikes": [spike]}
    write_run(tmp_path, [{}] * 40, [spiked])
    (alert,) = answer("monitor --run", tmp_path)["alerts"]
    assert (alert["severity"], alert["kind"]) == ("critical", "loss")
    assert all(figure in alert["cause"] for figure in ("31", "1.25", "28"))
    write_run(tmp_path, [{}] * 60, [spiked, {**start(60, 90, 41, 60, "finished"), "unrecovered_spikes": []}])
    assert kinds(tmp_path) == []


@pytest.mark.parametrize(
    ("loads", "expected"),
    [
        ([300, 40, 90, 120, 60, 20, 100, 70], []),
        ([300, 0, 90, 120, 60, 1, 100, 130], ["warning"]),
        ([400, 0, 0, 390, 0, 1, 9, 0], ["critical"]),
        ([3, 0, 0, 4, 0, 0, 1, 0], []),
    ],
)
def test_collapsed_experts(tmp_path: Path, loads: list[int], expected: list[str]) -> None:
    write_run(tmp_path, [{}] * 9)
    rows = [f"{layer},{i},{load}\n" for layer, own in ((1, [100] * 8), (2, loads)) for i, load in enumerate(own)]
    (tmp_path / "expert_loads.csv").write_text("layer,expert,tokens\n" + "".join(rows))
    alerts = answer("monitor --run", tmp_path)["alerts"]
    assert [alert["severity"] for alert in alerts] == expected
    assert all(alert["kind"] == "experts" and "in layer 2" in alert["cause"] for alert in alerts)
