"""Fits the constants of presets/ to the published runs, and again without each source for left_out.csv."""

import argparse
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # each core has a fit of its own

from fit import Fit
from left_out import ALL, write_left_out

from presets import read_presets, texts_with, write_presets
from runs import HERE, Prediction, Run, read_runs, score, show

Pairs = list[tuple[Run, Prediction]]


def without(program: Path, runs: list[Run], with_notes: bool, held: set[str]) -> tuple[dict[str, float], Pairs]:
    """The constants of a fit without the runs of these ids, and its predictions for them."""
    fit = Fit(program, runs)
    logs = fit.solve([index for index, case in enumerate(fit.cases) if case.run["id"] not in held])
    cases = fit.cases if with_notes else fit.cases[: len(runs)]
    chosen = list({case.run["id"]: index for index, case in enumerate(cases) if case.run["id"] in held}.values())
    held_runs = [cases[index].run for index in chosen]
    return fit.values(logs), list(zip(held_runs, fit.predict(logs, chosen, True), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=HERE.parents[1] / "build/bin/predict-runs")
    parser.add_argument("--sweeps", action="store_true", help="write nothing; score each fifth of the sweeps left out")
    parser.add_argument("--with-notes", action="store_true", help="score the runs with their further settings")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor() as pool:
        runs = read_runs(Path(scratch))
        groups = {run["id"]: (run["sweep"] or run["id"]) if options.sweeps else run["source"] for run in runs}
        names = sorted(set(groups.values()))
        folds = [names[start::5] for start in range(5)] if options.sweeps else [[name] for name in [ALL, *names]]
        held = [{run for run, group in groups.items() if group in fold} for fold in folds]
        fits = list(pool.map(partial(without, options.program, runs, options.with_notes), held))
    pairs = [pair for _, predicted in fits for pair in predicted]
    for table in ("studies", "field"):
        show(table, score([pair for pair in pairs if pair[0]["table"] == table]))
    show("both", score(pairs))
    if options.sweeps:
        return
    write_left_out({fold[0]: values for fold, (values, _) in zip(folds, fits, strict=True)})
    write_presets(texts_with(read_presets(), fits[0][0], digits=3))


if __name__ == "__main__":
    main()
