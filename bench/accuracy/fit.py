"""Fits the constants of presets/ that are marked "fitted" to published runs.

It minimises a robust sum of the log errors of step time and memory, of wrong verdicts on fitting, and of each
constant's distance from its prior.
"""

import json
import math
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from presets import Unknown, find_unknowns, read_presets, with_values
from runs import Prediction, Run, flags_of, is_open, is_timed, memory_error, time_error

Array = NDArray[np.float64]

# Errors beyond this count by their size, not by its square.
ROBUST = 0.03
# The pulls towards the priors. Speeds of kernels are known within tens of percent, and overheads within a few times.
SPEED_PULL, OVERHEAD_PULL = 0.2, 0.05
# A run whose notes say more is fitted with those. It also counts this much without them, since users leave flags out.
BARE_WEIGHT = 0.5
# Without their date these runs would be taken for a release that saves and computes other things.
ONLY_WITH_NOTES = {"torchtitan"}
DOUBTFUL_WEIGHT = 0.2
# A memory that is further off than this is not of the state that was described.
MOST_MEMORY_ERROR = 0.3


@dataclass
class Case:
    """A run, with its notes or without."""

    run: Run
    flags: dict[str, str]
    #: Of each of `errors_of`.
    weights: list[float]


def cases_of(runs: list[Run]) -> list[Case]:
    """First each run without its notes, in their order."""

    def case(run: Run, with_notes: bool) -> Case:
        # Notes that name another framework leave the run as full evidence for the first.
        is_whole = with_notes or not run["from_notes"] or "--framework" in run["from_notes"]
        time = 1 if is_whole else 0 if run["source"] in ONLY_WITH_NOTES else BARE_WEIGHT
        weights = [time * (1 if is_timed(run) else DOUBTFUL_WEIGHT), is_whole, is_whole]
        return Case(run, flags_of(run, with_notes), weights)

    return [case(run, False) for run in runs] + [case(run, True) for run in runs if run["from_notes"]]


def errors_of(run: Run, prediction: Prediction) -> list[float]:
    over = math.log(prediction["fullness"])
    memory = math.log1p(memory_error(run, prediction)) if run["mem_kind"] else 0
    return [
        math.log1p(time_error(run, prediction)) if run["step_time_s"] else 0,
        min(memory, MOST_MEMORY_ERROR),
        2 * min(over - 0.02, 0) if run["oom"] == "true" else min(max(over + 0.02, 0), 0.15),
    ]


class Fit:
    """Unknowns are held as logarithms. Cases are chosen by their places in `cases`."""

    def __init__(self, program: Path, runs: list[Run]) -> None:
        self.texts, self.cases = read_presets(), cases_of(runs)
        self.unknowns = find_unknowns(self.texts)
        self.priors: Array = np.log([unknown.prior for unknown in self.unknowns])
        self.sent: dict[str, str] = {}
        self.planner = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.predict(self.priors, [])
        for case in self.cases:
            self.ask(add={"MODEL": case.run["config"], **case.flags, **({"search": ""} if is_open(case.flags) else {})})
        self.touched = [self.cases_under(unknown) for unknown in self.unknowns]

    def ask(self, **request: object) -> list[Prediction]:
        assert self.planner.stdin
        assert self.planner.stdout
        print(json.dumps(request), file=self.planner.stdin, flush=True)
        answer: list[Prediction] = json.loads(self.planner.stdout.readline())
        return answer

    def cases_under(self, unknown: Unknown) -> set[int]:
        presets = {constant.preset for constant in unknown.constants}

        def leads_there(name: str) -> bool:
            bases = re.findall(r'(accelerator = \{ )?base = "([^"]+)"', self.texts[name])
            kinds = [f"{'accelerators' if nested else name.split('/')[0]}/{base}" for nested, base in bases]
            return name in presets or any(map(leads_there, kinds))

        def uses(case: Case) -> list[str]:
            return [
                f"clusters/{case.flags['--cluster']}",
                f"frameworks/{case.flags['--framework']}",
                "software/libraries",
            ]

        names = {name for name in self.texts if leads_there(name)}
        return {index for index, case in enumerate(self.cases) if names.intersection(uses(case))}

    def values(self, logs: Array) -> dict[str, float]:
        return {unknown.name: math.exp(log) for unknown, log in zip(self.unknowns, logs, strict=True)}

    def predict(self, logs: Array, chosen: list[int], search: bool = False) -> list[Prediction]:
        values = {c: math.exp(log) for each, log in zip(self.unknowns, logs, strict=True) for c in each.constants}
        texts = self.texts | with_values(self.texts, values, 12)
        changed = {name: text for name, text in texts.items() if self.sent.get(name) != text}
        self.sent = texts
        return self.ask(presets=changed, runs=chosen, search=search)

    def errors(self, logs: Array, chosen: list[int]) -> Array:
        pairs = zip(chosen, self.predict(logs, chosen), strict=True)
        return np.array([errors_of(self.cases[index].run, prediction) for index, prediction in pairs]).reshape(-1, 3)

    def slopes(self, logs: Array, chosen: list[int]) -> Array:
        """By case, error and unknown."""
        step = 0.01
        base = self.errors(logs, chosen)
        slopes = np.zeros((*base.shape, len(logs)))
        for position, touched in enumerate(self.touched):
            rows = [row for row, index in enumerate(chosen) if index in touched]
            moved = logs - step * (np.arange(len(logs)) == position)
            slopes[rows, :, position] = (base[rows] - self.errors(moved, [chosen[row] for row in rows])) / step
        return slopes

    def descend(self, logs: Array, errors: Array, slopes: Array, chosen: list[int]) -> Array:
        """The best unknowns near `logs` if the errors were linear in them, by reweighted least squares."""
        matrix, target = slopes.reshape(errors.size, -1), errors.ravel()
        weights = np.ravel([self.cases[index].weights for index in chosen])
        pulls = np.array([SPEED_PULL if unknown.is_speed else OVERHEAD_PULL for unknown in self.unknowns]) ** 2
        least, most = np.log([(unknown.least, unknown.most) for unknown in self.unknowns]).T - logs
        damping = 0.1**2
        # An unknown that has passed a bound is held there.
        step, held = np.zeros_like(logs), np.zeros_like(logs)
        for _ in range(12):
            weighted = matrix.T * (weights / np.sqrt(1 + ((target + matrix @ step) / ROBUST) ** 2) / 2)
            downhill = held * np.clip(step, least, most) - weighted @ target - pulls * (logs - self.priors)
            step = np.linalg.solve(weighted @ matrix + np.diag(pulls + damping + held), downhill)
            held[(step < least) | (step > most)] = 1e3
        return np.asarray(logs + np.clip(step, least, most))

    def solve(self, chosen: list[int]) -> Array:
        logs = self.priors
        # The last steps are shorter, since a verdict's error has corners that whole steps would jump across.
        for round_, share in enumerate((1, 1, 1, 1, 0.7, 0.5, 0.5)):
            if round_ in (0, 3):
                self.predict(logs, chosen, search=True)
            best = self.descend(logs, self.errors(logs, chosen), self.slopes(logs, chosen), chosen)
            logs = logs + share * (best - logs)
        return logs
