"""Fits the constants of presets/ that are marked "fitted" to the published runs, starting from their priors.

It minimises a robust sum of the log errors of step time and memory, of wrong verdicts on fitting, and of each
constant's distance from its prior. Then it sets each framework's "from errors" uncertainty.
"""

import argparse
import math
import re
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import least_squares

from presets import Constant, find_constants, read_presets, with_values, write_presets
from runs import HERE, Planner, Prediction, Run, is_timed, memory_error, read_runs, score, time_error

Array = NDArray[np.float64]

# Errors beyond this count by their size, not by its square.
ROBUST = 0.03
# The share of the fitted runs that a range should hold. Unseen runs fall outside it a little more often.
COVERAGE = 0.885
# torchtitan's profile has the defaults of its current release. Its published runs are fitted with those that they had.
DEFAULTS = ("selective_saves_gemms = true\nloss_chunks = 8", "selective_saves_gemms = false\nloss_chunks = 1")


def with_defaults(texts: dict[str, str], old: str, new: str) -> dict[str, str]:
    return {name: text.replace(old, new) for name, text in texts.items()}


def prior_of(constant: Constant) -> tuple[float, float, float]:
    """Its prior, the pull towards that, and its upper bound."""
    parts = re.fullmatch(r"fitted: prior ([\d.]+)(?:, at most ([\d.]+))?", constant.mark)
    assert parts, constant
    # Speeds of kernels are known within tens of percent; overheads only within a factor of a few.
    is_speed = parts[2] is not None and constant.section not in ("overlap", "footprint")
    return float(parts[1]), 0.2 if is_speed else 0.05, float(parts[2] or math.inf)


def residuals_of(run: Run, prediction: Prediction) -> list[float]:
    over = math.log(prediction["fullness"])
    return [
        math.log1p(time_error(run, prediction)) if is_timed(run) else 0,
        math.log1p(memory_error(run, prediction)) if run["mem_kind"] else 0,
        2 * min(over - 0.02, 0) if run["oom"] == "true" else min(max(over + 0.02, 0), 0.15),
    ]


class Fit:
    def __init__(self, planner: Planner, runs: list[Run]) -> None:
        self.planner, self.runs, self.texts = planner, runs, with_defaults(read_presets(), *DEFAULTS)
        self.constants = find_constants(self.texts, "fitted")
        priors, self.pull, most = np.array([prior_of(constant) for constant in self.constants]).T
        self.priors, self.most = np.log(priors), np.log(most)
        self.sent: Array = np.full_like(priors, np.nan)
        self.everything = list(range(len(runs)))
        self.touched = [self.runs_under(constant.preset) for constant in self.constants]

    def runs_under(self, preset: str) -> list[int]:
        def leads_to(name: str) -> bool:
            bases = re.findall(r'(accelerator = \{ )?base = "([^"]+)"', self.texts[name])
            kinds = [f"{'accelerators' if nested else name.split('/')[0]}/{base}" for nested, base in bases]
            return name == preset or any(map(leads_to, kinds))

        uses = [(f"clusters/{run['system']}", f"frameworks/{run['framework']}") for run in self.runs]
        return [index for index, names in enumerate(uses) if any(map(leads_to, names))]

    def predict(self, logs: Array, chosen: list[int], search: bool = False) -> list[Prediction]:
        moved = {self.constants[position].preset for position in np.flatnonzero(logs != self.sent)}
        values = {
            constant: math.exp(log)
            for constant, log in zip(self.constants, logs, strict=True)
            if constant.preset in moved
        }
        self.sent = logs.copy()
        return self.planner.ask(presets=with_values(self.texts, values, 12), runs=chosen, search=search)

    def residuals(self, logs: Array, chosen: list[int]) -> Array:
        table = np.zeros((len(self.runs), 3))
        for index, prediction in zip(chosen, self.predict(logs, chosen), strict=True):
            table[index] = residuals_of(self.runs[index], prediction)
        return table

    def solve(self, chosen: list[int], rounds: int) -> Array:
        def soften(errors: Array) -> Array:
            return np.asarray(errors / (1 + (errors / ROBUST) ** 2) ** 0.25)

        def objective(logs: Array) -> Array:
            return np.concatenate([soften(self.residuals(logs, chosen)).ravel(), self.pull * (logs - self.priors)])

        def jacobian(logs: Array) -> Array:
            base = soften(self.residuals(logs, chosen))
            columns = []
            for position, touched in enumerate(self.touched):
                rows, moved, column = sorted(set(touched) & set(chosen)), logs.copy(), np.zeros_like(base)
                moved[position] -= 1e-3
                column[rows] = (base[rows] - soften(self.residuals(moved, rows))[rows]) / 1e-3
                columns.append(column.ravel())
            return np.vstack([np.array(columns).T, np.diag(self.pull)])

        logs: Array = self.priors
        for _ in range(rounds):
            self.predict(logs, chosen, search=True)
            logs = least_squares(objective, logs, jacobian, bounds=(-np.inf, self.most), max_nfev=8, ftol=1e-3).x
        return logs


def uncertainties(texts: dict[str, str], runs: list[Run], predictions: list[Prediction]) -> dict[Constant, float]:
    """For each framework, the width that holds its runs; with few runs it leans towards a cautious one."""
    values = {}
    for constant in find_constants(texts, "from errors"):
        needed = [
            constant.value * abs(math.log1p(time_error(run, p))) / math.log(p["slowest"] / p["time"])
            for run, p in zip(runs, predictions, strict=True)
            if is_timed(run) and constant.preset == f"frameworks/{run['framework']}"
        ]
        values[constant] = (len(needed) * float(np.quantile(needed, COVERAGE)) + 5 * 0.12) / (len(needed) + 5)
    return values


def show(title: str, scores: dict[str, float]) -> None:
    print(f"{title:22}", "; ".join(f"{name} {value:.1%}" for name, value in scores.items()), flush=True)


def leave_out(fit: Fit, by: str) -> None:
    """Predicts each source from a fit to the others; or each fifth of the models or sweeps from the other four."""
    groups = [run[by] or run["id"] for run in fit.runs]
    names = sorted(set(groups))
    folds = [[name] for name in names] if by == "source" else [names[start::5] for start in range(5)]
    unseen: dict[int, Prediction] = {}
    for fold in folds:
        held = [index for index in fit.everything if groups[index] in fold]
        logs = fit.solve([index for index in fit.everything if index not in held], rounds=2)
        unseen.update(zip(held, fit.predict(logs, held, search=True), strict=True))
        if by == "source":
            show(fold[0], score([fit.runs[index] for index in held], [unseen[index] for index in held]))
    show("all, each left out", score(fit.runs, [unseen[index] for index in fit.everything]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=HERE.parents[1] / "build/bin/predict-runs")
    parser.add_argument(
        "--leave-out", choices=["source", "model", "sweep"], help="write nothing; score runs left out of the fit"
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        runs = read_runs(Path(scratch))
        fit = Fit(Planner(options.program, runs), runs)
    if options.leave_out:
        leave_out(fit, options.leave_out)
        return

    values = dict(zip(fit.constants, np.exp(fit.solve(fit.everything, rounds=3)), strict=True))
    texts = fit.texts | with_values(fit.texts, values, digits=3)
    predictions = fit.planner.ask(presets=texts, runs=fit.everything, search=True)
    texts |= with_values(texts, uncertainties(texts, runs, predictions), digits=2)
    texts = with_defaults(texts, *reversed(DEFAULTS))
    write_presets(texts)
    show(f"{len(fit.constants)} constants", score(runs, fit.planner.ask(presets=texts, runs=fit.everything)))


if __name__ == "__main__":
    main()
