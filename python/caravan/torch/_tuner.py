"""Chooses the algorithm for "auto", by races on the first calls of each size class."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import torch

from caravan import _native
from caravan.torch._exchange import exchange, row_bytes
from caravan.torch._team import Team
from caravan.torch._traffic import Traffic

ALGORITHMS = ["auto", *_native.ALGORITHMS]
# The first race does not count, because it opens connections and grows buffers.
RACES = 4
NEEDED_SPEED_UP = 1.1


@dataclass
class Contest:
    entrants: list[str]
    races: list[list[float]] = field(default_factory=list)
    winner: str | None = None


def check_algorithm(operation: str, algorithm: str) -> None:
    if algorithm not in ALGORITHMS:
        raise ValueError(f"{operation}: algorithm is {algorithm!r}, but must be one of: {', '.join(ALGORITHMS)}")


def resolve(team: Team, algorithm: str) -> str:
    return "vendor" if algorithm == "auto" and team.nodes == 1 else algorithm


def pick_winner(seconds: Mapping[str, float]) -> str:
    fastest = min(seconds, key=seconds.__getitem__)
    return fastest if seconds[fastest] * NEEDED_SPEED_UP <= seconds["vendor"] else "vendor"


def contest_for(team: Team, block_bytes: float, equal: bool) -> Contest:
    """Size classes are a factor of four wide. Equal splits race apart, since their timetables are remembered."""
    size_class = int(block_bytes).bit_length() // 2
    return team.kept(
        ("contest", size_class, equal), lambda: Contest(["vendor", *_native.candidates(team.seats, block_bytes)])
    )


def slowest_seconds(team: Team, work: Callable[[], object]) -> float:
    """How long `work` takes on the slowest member, from a common start. All members get the same number."""
    team.gather(team.upload([0]))
    start = time.perf_counter_ns()
    work()
    if team.device.type != "cpu":
        # Not the whole device, whose other streams may wait for ranks outside this group.
        torch.accelerator.current_stream(team.device).synchronize()
    return int(team.gather(team.upload([time.perf_counter_ns() - start])).max()) / 1e9


def tuned_exchange(team: Team, algorithm: str, rows: torch.Tensor, traffic: Traffic) -> torch.Tensor:
    algorithm = resolve(team, algorithm)
    if algorithm != "auto":
        return exchange(team, algorithm, rows, traffic)
    contest = contest_for(team, traffic.mean_block() * row_bytes(rows), traffic.equal)
    if contest.winner is None:
        # All entrants carry the same rows: calls of one class differ by more than the margin that decides.
        race = [slowest_seconds(team, partial(exchange, team, name, rows, traffic)) for name in contest.entrants]
        contest.races.append(race)
        if len(contest.races) == RACES:
            medians = map(statistics.median, zip(*contest.races[1:], strict=True))
            contest.winner = pick_winner(dict(zip(contest.entrants, medians, strict=True)))
    return exchange(team, contest.winner or "vendor", rows, traffic)
