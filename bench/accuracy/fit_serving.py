"""Fits the constants of presets/engines/ to published measurements of servers, and scores the fit.

    .venv/bin/python bench/accuracy/fit_serving.py [--write] [--leave-out model cluster source] [--rows]

Each constant is pulled towards its prior, and a row that is far off counts less. With --leave-out, every row is
predicted by a fit that has seen nothing of its model, its cluster or its source.
"""

import argparse
import csv
import json
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from presets import FOLDER, find_unknowns, read_presets, with_values, write_presets
from runs import HERE, write_configs

Array = NDArray[np.float64]
Row = dict[str, str]

#: The scatter that each figure is expected to have, as a logarithm.
FIGURES = {"time_per_token_s": 0.1, "time_to_first_token_s": 0.3, "output_tokens_per_s": 0.1}
#: The same of the priors: of speeds and shares, and of overheads.
SPEED_SPREAD, OVERHEAD_SPREAD = 0.2, 0.6
PROGRAM = HERE.parents[1] / "build/bin/caravan-with-presets"


def read_rows(scratch: Path) -> list[Row]:
    write_configs(scratch)
    rows = list(csv.DictReader((HERE / "serving.csv").read_text().splitlines()))
    for row in rows:
        is_preset = (FOLDER / "models" / f"{row['model']}.json").exists()
        row["config"] = row["model"] if is_preset else str(scratch / f"{row['model']}.json")
    return rows


def errors_of(row: Row, program: Path, environment: dict[str, str] | None = None) -> list[float]:
    """The logarithm of each prediction over its measurement; NaN where there is none."""
    flags = {
        key.replace("_", "-"): row[key] for key in ("cluster", "engine", "tp", "ep", "weights", "kv_cache", "max_batch")
    }
    flags |= {"context": str(int(row["prompt"]) + int(row["output"])), "output-tokens": row["output"]}
    command = [
        str(program),
        "inference",
        row["config"],
        "--json",
        *(f"--{flag}={value}" for flag, value in flags.items()),
    ]
    answer = json.loads(subprocess.run(command, env=environment, capture_output=True, check=True).stdout)
    return [np.log(answer[key] / float(row[key] or "nan")) for key in FIGURES]


class Fit:
    def __init__(self, scratch: Path) -> None:
        self.rows = read_rows(scratch)
        self.folder = scratch / "presets"
        (self.folder / "engines").mkdir(parents=True)
        self.texts = read_presets()
        self.unknowns = find_unknowns(self.texts, "from servers")
        self.priors = np.log([each.prior for each in self.unknowns])
        self.most = np.log([each.most for each in self.unknowns])
        self.pull = np.array([SPEED_SPREAD if each.is_speed else OVERHEAD_SPREAD for each in self.unknowns]) ** -2.0
        self.scatter = np.array(list(FIGURES.values()))

    def texts_with(self, logs: Array, digits: int) -> dict[str, str]:
        values = {each.constants[0]: value for each, value in zip(self.unknowns, np.exp(logs), strict=True)}
        return with_values(self.texts, values, digits)

    def errors(self, logs: Array) -> Array:
        for name, text in self.texts_with(logs, 9).items():
            (self.folder / f"{name}.toml").write_text(text)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            return np.array(
                list(pool.map(lambda row: errors_of(row, PROGRAM, {"PRESETS": str(self.folder)}), self.rows))
            )

    def slopes(self, logs: Array) -> Array:
        step, here = -0.03, self.errors(logs)
        return np.stack([(self.errors(logs + step * unit) - here) / step for unit in np.eye(len(logs))], -1)

    def descend(self, logs: Array, slopes: Array, chosen: NDArray[np.bool_], steps: int) -> Array:
        """Gauss-Newton under Huber's loss, with the slopes held."""
        for _ in range(steps):
            errors = self.errors(logs) / self.scatter
            used = chosen[:, None] & ~np.isnan(errors)
            jacobian, residuals = (slopes / self.scatter[:, None])[used], errors[used]
            weighted = jacobian.T / np.maximum(1, np.abs(residuals))
            gradient = weighted @ residuals + self.pull * (logs - self.priors)
            free = np.flatnonzero((logs < self.most) | (gradient > 0))
            change = np.zeros_like(logs)
            change[free] = np.linalg.solve(
                (weighted @ jacobian + np.diag(self.pull))[np.ix_(free, free)], gradient[free]
            )
            logs = np.minimum(logs - change.clip(-0.4, 0.4), self.most)
        return logs


def summary(errors: Array) -> dict[str, tuple[float, float]]:
    """The median and the mean size of each figure's errors."""
    sizes = np.abs(np.expm1(errors))
    return {
        key: (float(np.nanmedian(each)), float(np.nanmean(each))) for key, each in zip(FIGURES, sizes.T, strict=True)
    }


def show(title: str, rows: list[Row], errors: Array, each_row: bool) -> None:
    for row, own in zip(rows, np.expm1(errors), strict=True) if each_row else ():
        print(*(f"{error:+5.0%}" if error == error else "     " for error in own), *list(row.values())[1:11])
    print(
        f"{title}:",
        "; ".join(f"{key} {median:.1%}, mean {mean:.1%}" for key, (median, mean) in summary(errors).items()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help="put the constants into presets/")
    parser.add_argument("--leave-out", nargs="+", default=[], choices=["model", "cluster", "source"])
    parser.add_argument("--rows", action="store_true", help="print each row's errors")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        fit = Fit(Path(scratch))
        logs = fit.priors
        show("Priors", fit.rows, fit.errors(logs), False)
        for _ in range(3):
            slopes = fit.slopes(logs)
            logs = fit.descend(logs, slopes, np.full(len(fit.rows), True), 3)
        show("All rows fitted", fit.rows, fit.errors(logs), options.rows)
        if options.write:
            write_presets(fit.texts_with(logs, 3))
        for key in options.leave_out:
            groups = np.array([row[key] for row in fit.rows])
            errors = np.empty((len(groups), len(FIGURES)))
            for group in set(groups):
                errors[groups == group] = fit.errors(fit.descend(logs, slopes, groups != group, 6))[groups == group]
            show(f"Each {key} left out", fit.rows, errors, False)


if __name__ == "__main__":
    main()
