"""Runs "auto": the native autotuner chooses, and this times its trials."""

import time
from collections.abc import Callable
from functools import partial

import torch

from caravan import _native
from caravan.torch._exchange import exchange, row_bytes
from caravan.torch._team import Team
from caravan.torch._traffic import Traffic

ALGORITHMS = ["auto", *_native.ALGORITHMS]


def check_algorithm(operation: str, algorithm: str) -> None:
    if algorithm not in ALGORITHMS:
        raise ValueError(f"{operation}: algorithm is {algorithm!r}, but must be one of: {', '.join(ALGORITHMS)}")


def resolve(team: Team, algorithm: str) -> str:
    return "vendor" if algorithm == "auto" and team.nodes == 1 else algorithm


def slowest_seconds(team: Team, work: Callable[[], object], repeats: int) -> float:
    """How long `repeats` calls take on the slowest member, from a common start. All members get the same number."""
    team.gather(team.upload([0]))
    start = time.perf_counter_ns()
    for _ in range(repeats):
        work()
    if team.device.type != "cpu":
        # Not the whole device, whose other streams may wait for ranks outside this group.
        torch.accelerator.current_stream(team.device).synchronize()
    return int(team.gather(team.upload([time.perf_counter_ns() - start])).max()) / 1e9


def tuned_exchange(team: Team, algorithm: str, rows: torch.Tensor, traffic: Traffic) -> torch.Tensor:
    algorithm = resolve(team, algorithm)
    if algorithm != "auto":
        return exchange(team, algorithm, rows, traffic)
    size = int(traffic.mean_block() * row_bytes(rows)), traffic.equal

    def timer(candidate: str, repeats: int) -> float:
        return slowest_seconds(team, partial(exchange, team, candidate, rows, traffic), repeats)

    if team.autotuner.winner(*size) is None:
        team.autotuner.tune(*size, timer)
    return exchange(team, team.autotuner.winner(*size) or "vendor", rows, traffic)
