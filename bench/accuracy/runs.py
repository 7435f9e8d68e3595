"""The published runs, and the scores of predictions for them."""

import csv
import json
import statistics
from collections import defaultdict
from pathlib import Path

Run = dict[str, str]
Prediction = dict[str, float]
Scores = dict[str, float]

HERE = Path(__file__).resolve().parent
VALUES = (
    "gpus framework precision seq global_batch micro_batch tp pp cp ep etp vpp zero recompute attention method routing"
)
VALUES += " dispatch released"
SWITCHES = "sequence_parallel overlap"


def write_configs(scratch: Path) -> None:
    for line in (HERE / "shapes.jsonl").read_text().splitlines():
        (scratch / f"{json.loads(line)['name']}.json").write_text(line)


def read_runs(scratch: Path) -> list[Run]:
    """Writes each model's config into `scratch`."""
    write_configs(scratch)
    with (HERE / "runs.csv").open() as file:
        return [run | {"config": str(scratch / f"{run['model']}.json")} for run in csv.DictReader(file)]


def flags_of(run: Run, with_notes: bool = False) -> dict[str, str]:
    """What a user who knows the layout would type; `with_notes`, also the rest of what the source tells."""
    flags = {"--cluster": run["system"]}
    flags |= {f"--{key.replace('_', '-')}": run[key] for key in VALUES.split() if run[key]}
    for key in filter(run.get, SWITCHES.split()):
        flags[("--" if run[key] == "true" else "--no-") + key.replace("_", "-")] = ""
    for words in f" {run['from_notes']}".split(" --")[1:] if with_notes else []:
        name, _, value = words.partition(" ")
        flags[f"--{name}"] = value
    return flags


def is_open(flags: dict[str, str]) -> bool:
    """Its source leaves out part of the layout, which the planner then chooses as the authors did by tuning."""
    return not {"--micro-batch", "--vpp", "--zero", "--recompute"} <= flags.keys()


def is_timed(run: Run) -> bool:
    return run["time_kind"] == "steady"


def time_error(run: Run, prediction: Prediction) -> float:
    return prediction["time"] / float(run["step_time_s"]) - 1


def memory_error(run: Run, prediction: Prediction) -> float:
    return prediction[run["mem_kind"]] / 2**30 / float(run["peak_mem_gib"]) - 1


def grouped(runs: list[Run], key: str) -> list[list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[run[key]].append(run)
    return [group for name, group in groups.items() if name]


def pick(pairs: list[tuple[Run, Prediction]]) -> Run:
    return min(pairs, key=lambda pair: (pair[1]["fullness"] > 1, pair[1]["time"]))[0]


def regret(tried: list[Run], sweep: list[Run]) -> float:
    """How much slower than the sweep's fastest run the best of those tried was; 100% if all ran out of memory."""
    best, fastest = (
        min((float(r["step_time_s"]) for r in runs if r["step_time_s"]), default=0) for runs in (tried, sweep)
    )
    return best / fastest - 1 if best else 1.0


def score(pairs: list[tuple[Run, Prediction]], ranks: bool = True) -> Scores:
    timed = [pair for pair in pairs if is_timed(pair[0])]
    times = [abs(time_error(*pair)) for pair in timed]
    predictions = {run["id"]: prediction for run, prediction in pairs}
    sweeps = [sweep for sweep in grouped([run for run, _ in pairs], "sweep") if ranks and len(sweep) >= 4]
    samples = {
        "time, median": times,
        "time, mean": times,
        "MoE time, mean": [abs(time_error(run, p)) for run, p in timed if run["routing"] or run["ep"] != "1"],
        "in range": [float(p["time"] ** 2 / p["slowest"] <= float(r["step_time_s"]) <= p["slowest"]) for r, p in timed],
        "allocated, median": [abs(memory_error(run, p)) for run, p in pairs if run["mem_kind"] == "allocated"],
        "reserved, median": [abs(memory_error(run, p)) for run, p in pairs if run["mem_kind"].startswith("reserved")],
        "OOM foreseen": [float(p["fullness"] > 1) for run, p in pairs if run["oom"] == "true"],
        "fit foreseen": [float(p["fullness"] <= 1) for run, p in pairs if run["oom"] == "false"],
        "regret, mean": [regret([pick([(run, predictions[run["id"]]) for run in sweep])], sweep) for sweep in sweeps],
    }
    return {
        name: statistics.median(values) if name.endswith("median") else statistics.mean(values)
        for name, values in samples.items()
        if values
    }


def show(title: str, scores: Scores) -> None:
    print(f"{title:22}", "; ".join(f"{name} {value:.1%}" for name, value in scores.items()), flush=True)
