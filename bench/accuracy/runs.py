"""The published runs, the planner's predictions for them, and the scores."""

import csv
import json
import statistics
import subprocess
from collections import defaultdict
from pathlib import Path

Run = dict[str, str]
Prediction = dict[str, float]

HERE = Path(__file__).resolve().parent
FLAGS = (
    "gpus framework precision seq global_batch micro_batch tp pp cp ep etp vpp zero recompute attention method routing"
)


def read_runs(scratch: Path) -> list[Run]:
    """Writes each model's config into `scratch`."""
    for line in (HERE / "shapes.jsonl").read_text().splitlines():
        (scratch / f"{json.loads(line)['name']}.json").write_text(line)
    with (HERE / "runs.csv").open() as file:
        return [run | {"config": str(scratch / f"{run['model']}.json")} for run in csv.DictReader(file)]


def is_open(run: Run) -> bool:
    """Its source leaves out part of the layout, which the planner then chooses as the authors did by tuning."""
    return not all(run[key] for key in ("micro_batch", "vpp", "zero", "recompute"))


def flags_of(run: Run) -> dict[str, str]:
    flags = {"--cluster": run["system"]} | {f"--{key.replace('_', '-')}": run[key] for key in FLAGS.split() if run[key]}
    for key in ("sequence_parallel", "overlap", "compile"):
        if run[key]:
            flags[("--" if run[key] == "true" else "--no-") + key.replace("_", "-")] = ""
    return flags


class Planner:
    """A running predict-runs that knows these runs."""

    def __init__(self, program: Path, runs: list[Run]) -> None:
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        for run in runs:
            self.ask(add={"MODEL": run["config"], **flags_of(run), **({"search": ""} if is_open(run) else {})})

    def ask(self, **request: object) -> list[Prediction]:
        assert self.process.stdin
        assert self.process.stdout
        print(json.dumps(request), file=self.process.stdin, flush=True)
        answer: list[Prediction] = json.loads(self.process.stdout.readline())
        return answer


def is_timed(run: Run) -> bool:
    return run["time_kind"] == "steady"


def time_error(run: Run, prediction: Prediction) -> float:
    return prediction["time"] / float(run["step_time_s"]) - 1


def memory_error(run: Run, prediction: Prediction) -> float:
    return prediction[run["mem_kind"]] / 2**30 / float(run["peak_mem_gib"]) - 1


def regrets(pairs: list[tuple[Run, Prediction]]) -> list[float]:
    """For each sweep of four or more: how much slower than its fastest run the planner's pick really was."""
    sweeps = defaultdict(list)
    for run, prediction in pairs:
        sweeps[run["sweep"]].append((run, prediction))
    found = []
    for sweep in (sweep for name, sweep in sweeps.items() if name and len(sweep) >= 4):
        pick, _ = min(sweep, key=lambda pair: (pair[1]["fullness"] > 1, pair[1]["time"]))
        best = min(float(run["step_time_s"]) for run, _ in sweep if run["step_time_s"])
        found.append(float(pick["step_time_s"]) / best - 1 if pick["step_time_s"] else 1.0)
    return found


def score(runs: list[Run], predictions: list[Prediction]) -> dict[str, float]:
    pairs = list(zip(runs, predictions, strict=True))
    timed = [pair for pair in pairs if is_timed(pair[0])]
    times = [abs(time_error(*pair)) for pair in timed]
    samples = {
        "time, median": times,
        "time, mean": times,
        "MoE time, mean": [abs(time_error(run, p)) for run, p in timed if run["routing"] or run["ep"] != "1"],
        "in range": [float(p["time"] ** 2 / p["slowest"] <= float(r["step_time_s"]) <= p["slowest"]) for r, p in timed],
        "allocated, median": [abs(memory_error(run, p)) for run, p in pairs if run["mem_kind"] == "allocated"],
        "reserved, median": [abs(memory_error(run, p)) for run, p in pairs if run["mem_kind"].startswith("reserved")],
        "OOM foreseen": [float(p["fullness"] > 1) for run, p in pairs if run["oom"] == "true"],
        "fit foreseen": [float(p["fullness"] <= 1) for run, p in pairs if run["oom"] == "false"],
        "regret, mean": regrets(pairs),
    }
    return {
        name: statistics.median(values) if name.endswith("median") else statistics.mean(values)
        for name, values in samples.items()
        if values
    }
