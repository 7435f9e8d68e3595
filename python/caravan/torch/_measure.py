"""The benchmark's measurements. Every rank makes the same calls, and gets the same numbers."""

import statistics
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch

from caravan import _native
from caravan.torch import Route, all_to_all, combine, dispatch
from caravan.torch._team import Team
from caravan.torch._tuner import slowest_seconds

Row = dict[str, Any]
CALLS_IN_A_ROUND = 3


def _median_seconds(team: Team, works: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The works take turns, so that a passing disturbance hits all alike."""
    times = [[slowest_seconds(team, work, CALLS_IN_A_ROUND) for work in works.values()] for _ in range(rounds)]
    medians = map(statistics.median, zip(*times, strict=True))
    return {name: seconds / CALLS_IN_A_ROUND for name, seconds in zip(works, medians, strict=True)}


def _require(team: Team, holds: bool, fault: str) -> None:
    if not team.gather(team.upload([holds])).all():
        raise RuntimeError(fault)


def measure_all_to_all(team: Team, block: int, rounds: int, cluster: str | None) -> list[Row]:
    data = torch.randint(256, (team.size, block), dtype=torch.uint8, device=team.device)
    names = ["vendor", *_native.candidates(team.seats, block), "auto"]
    works = {name: partial(all_to_all, data, algorithm=name, cluster=cluster) for name in names}
    while team.nodes > 1 and team.autotuner.winner(block, True) is None:
        works["auto"]()
    expected = works["vendor"]()
    for name, work in works.items():
        _require(team, torch.equal(work(), expected), f"{name} differs from the vendor at {block} bytes a peer")
    chosen = team.autotuner.winner(block, True) or "vendor"
    times = _median_seconds(team, works, rounds)
    return [
        {
            "bytes_per_peer": block,
            "algorithm": name,
            "ran": chosen if name == "auto" else name,
            "seconds": seconds,
            # As in nccl-tests: one rank's bytes over the time, times (ranks - 1) / ranks.
            "bus_bytes_per_second": block * (team.size - 1) / seconds,
            "speed_up": times["vendor"] / seconds,
        }
        for name, seconds in times.items()
    ]


def _rows_between_nodes(team: Team, route: Route) -> int:
    remote = [seat.node != team.seats[team.rank].node for seat in team.seats]
    sends = [leg.traffic.sends for leg in route._way.legs if leg.traffic]
    own = sum(rows for counts in sends for rows, crosses in zip(counts, remote, strict=True) if crosses)
    return int(team.gather(team.upload([own])).sum())


def measure_dispatch(
    team: Team, tokens: torch.Tensor, experts: int, top_k: int, rounds: int, cluster: str | None
) -> list[Row]:
    """A dispatch and a combine, forward, with uniform routing. The flat one uses the vendor's all-to-all."""
    scores, ids = torch.rand(len(tokens), experts, device=team.device).topk(top_k)
    weights = scores.softmax(1)

    def there_and_back(**options: Any) -> tuple[torch.Tensor, Route]:
        rows, _, route = dispatch(tokens, ids, weights, experts, cluster=cluster, **options)
        return combine(rows, route), route

    works: dict[str, Callable[[], tuple[torch.Tensor, Route]]] = {
        "flat": partial(there_and_back, deduplicate=False, algorithm="vendor"),
        "deduplicated": there_and_back,
    }
    crossing = {}
    for name, work in works.items():
        result, route = work()
        _require(team, torch.allclose(result, tokens, rtol=0.05, atol=1e-3), f"the {name} dispatch changed the tokens")
        crossing[name] = _rows_between_nodes(team, route)
    times = _median_seconds(team, works, rounds)
    return [
        {
            "dispatch": name,
            "rows_between_nodes": crossing[name],
            "seconds": seconds,
            "speed_up": times["flat"] / seconds,
        }
        for name, seconds in times.items()
    ]
