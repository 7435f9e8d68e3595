"""Scores the program on each source's runs, with the constants of a fit that left that source out.

These are the figures that a new user should expect: at first, and after a few runs of their own.
"""

import argparse
import csv
import json
import os
import random
import statistics
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from presets import read_presets, texts_with
from runs import (
    HERE,
    SWITCHES,
    VALUES,
    Prediction,
    Run,
    Scores,
    flags_of,
    grouped,
    is_open,
    is_timed,
    pick,
    read_runs,
    regret,
    score,
    show,
)

TABLE = HERE / "left_out.csv"
#: The column of the fit that leaves nothing out.
ALL = "none"
PROGRAM = HERE.parents[1] / "build/bin/caravan-with-presets"


def write_left_out(fits: dict[str, dict[str, float]]) -> None:
    with TABLE.open("w") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["constant", *fits])
        writer.writerows([name, *(f"{values[name]:.3g}" for values in fits.values())] for name in fits[ALL])


def read_left_out() -> dict[str, dict[str, float]]:
    """The constants, by the source that their fit left out."""
    with TABLE.open() as file:
        rows = list(csv.DictReader(file))
    return {source: {row["constant"]: float(row[source]) for row in rows} for source in list(rows[0])[1:]}


class Planner:
    """One for each source, which has never seen its runs; or, `in_fit`, the planner as it is."""

    def __init__(self, scratch: Path, program: Path = PROGRAM, in_fit: bool = False) -> None:
        self.scratch, self.program = scratch, program
        texts, fits = read_presets(), read_left_out()
        for source in fits:
            (scratch / source).mkdir(exist_ok=True)
            for name, text in texts_with(texts, fits[ALL if in_fit else source], digits=3).items():
                if text != texts[name] or name.startswith("software/") or name.startswith("frameworks/"):
                    (scratch / source / name).parent.mkdir(exist_ok=True)
                    (scratch / source / f"{name}.toml").write_text(text)

    def predict(self, run: Run, known: list[Run]) -> Prediction:
        flags = flags_of(run)
        verb = ["plan", "--top", "1", "--headroom", "0"] if is_open(flags) else ["estimate"]
        words = [
            str(self.program),
            *verb,
            run["config"],
            "--json",
            *(word for pair in flags.items() for word in pair if word),
        ]
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as table:
            if known:
                write_measured(Path(table.name), known)
                words += ["--measured", table.name]
            environment = os.environ | {"PRESETS": str(self.scratch / run["source"])}
            done = subprocess.run(words, capture_output=True, text=True, env=environment, check=False)
        assert done.returncode in (0, 3), (run["id"], done.stderr)
        answer = json.loads(done.stdout)
        plan = answer["plans"][0] if "plans" in answer else answer
        return {
            "time": plan["step_time_s"],
            "slowest": plan["step_time_range_s"][1],
            "allocated": plan["peak_allocated_bytes"],
            "reserved": plan["peak_reserved_bytes"],
            "reserved-rank0": plan["stages"][0]["reserved_bytes"],
            "fullness": 0 if plan["fits"] else 2,
        }

    def predict_all(self, questions: list[tuple[Run, list[Run]]]) -> list[tuple[Run, Prediction]]:
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return list(pool.map(lambda question: (question[0], self.predict(*question)), questions))


def write_measured(path: Path, runs: list[Run]) -> None:
    columns = ["model", "cluster", *VALUES.split(), *SWITCHES.split(), "step_time_s", "oom"]
    with path.open("w") as file:
        writer = csv.DictWriter(file, [*columns, "peak_allocated_bytes", "peak_reserved_bytes"], extrasaction="ignore")
        writer.writeheader()
        for run in runs:
            memory = {f"peak_{run['mem_kind']}_bytes": round(float(run["peak_mem_gib"] or 0) * 2**30)}
            writer.writerow({**run, "model": run["config"], "cluster": run["system"], **memory})


def at_first(planner: Planner, runs: list[Run]) -> list[tuple[Run, Prediction]]:
    return planner.predict_all([(run, []) for run in runs])


def after(planner: Planner, runs: list[Run], count: int) -> Scores:
    """For each source, three draws of `count` runs teach it, and it predicts the others."""
    questions = []
    for rows in grouped(list(filter(is_timed, runs)), "source"):
        for seed in range(3 if len(rows) >= count + 2 else 0):
            known = random.Random(seed).sample(rows, count)
            questions += [(run, known) for run in rows if run not in known]
    return score(planner.predict_all(questions), ranks=False)


def regret_of_trials(planner: Planner, runs: list[Run], count: int) -> float:
    """The mean regret of the best of `count` picks in each sweep, each made with the results of those before."""
    regrets = []
    for sweep in (sweep for sweep in grouped(runs, "sweep") if len(sweep) >= count + 2):
        tried: list[Run] = []
        for _ in range(count):
            tried.append(pick(planner.predict_all([(run, tried) for run in sweep if run not in tried])))
        regrets.append(regret(tried, sweep))
    return statistics.mean(regrets)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=PROGRAM)
    parser.add_argument("--in-fit", action="store_true", help="leave nothing out")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = read_runs(Path(scratch))
        planner = Planner(Path(scratch), options.program, options.in_fit)
        pairs = at_first(planner, runs)
        for rows in grouped(runs, "source"):
            show(rows[0]["source"], score([pair for pair in pairs if pair[0] in rows]))
        for table in ("studies", "field"):
            show(table, score([pair for pair in pairs if pair[0]["table"] == table]))
        show("at first", score(pairs))
        show("after three runs", after(planner, runs, 3))
        show("the best of two trials", {"regret, mean": regret_of_trials(planner, runs, 2)})


if __name__ == "__main__":
    main()
