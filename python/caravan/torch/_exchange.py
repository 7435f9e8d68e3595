"""Moves rows, without autograd. Rows travel as bytes, so any dtype works on any backend.

For "auto" the native autotuner chooses the algorithm, and this times its trials.
"""

import functools
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch
import torch.distributed as dist

from caravan import _native
from caravan.torch._communicator import Team
from caravan.torch._relay_plan import Itinerary, Timetable, make_timetable

Parcels = Iterable[tuple[int, torch.Tensor]]
ALGORITHMS = ["auto", *_native.ALGORITHMS]


@dataclass(frozen=True)
class Traffic:
    sends: list[int]
    receives: list[int]
    matrix: torch.Tensor | None = None
    """By source and destination, on the host. Only relays and tuning need it."""
    equal: bool = False
    """All members know that all blocks have one size."""

    @staticmethod
    def uniform(rows: int, members: int) -> "Traffic":
        matrix = torch.tensor(rows, device="cpu").expand(members, members)
        return Traffic([rows] * members, [rows] * members, matrix, equal=True)

    @staticmethod
    def seen_by(member: int, matrix: torch.Tensor) -> "Traffic":
        return Traffic(matrix[member].tolist(), matrix[:, member].tolist(), matrix)

    def reversed(self) -> "Traffic":
        return Traffic(self.receives, self.sends, None if self.matrix is None else self.matrix.T, self.equal)

    def mean_block(self) -> float:
        """In rows. It is the same on all members."""
        assert self.matrix is not None
        return self.sends[0] if self.equal else int(self.matrix.sum()) / len(self.sends) ** 2


def row_bytes(tensor: torch.Tensor) -> int:
    return int(math.prod(tensor.shape[1:]) * tensor.element_size())


def plan_of(team: Team, algorithm: str) -> _native.HopPlan:
    return team.kept(("plan", algorithm), lambda: _native.HopPlan(algorithm, team.seats))


def itinerary_of(team: Team, algorithm: str) -> Itinerary:
    return team.kept(("itinerary", algorithm), lambda: Itinerary(plan_of(team, algorithm), team.rank))


def _as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    # `view(-1)` may keep a stride other than 1 for a tensor of no or one element.
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)


def _swap(team: Team, sends: Parcels, receives: Parcels) -> None:
    """One batch, which NCCL runs as one kernel. Waiting for it holds up the stream and not the host."""
    group = team.group
    operations = [
        dist.P2POp(operation, parcel, dist.get_global_rank(group, peer), group)
        for operation, parcels in ((dist.irecv, receives), (dist.isend, sends))
        for peer, parcel in parcels
        if parcel.numel()
    ]
    for work in dist.batch_isend_irecv(operations) if operations else ():
        work.wait()


def _straight(team: Team, algorithm: str, outgoing: list[torch.Tensor], incoming: list[torch.Tensor]) -> None:
    [(leaving, arriving)] = itinerary_of(team, algorithm).hops
    sends = [(peer, outgoing[peer]) for peer in leaving.peers]
    receives = [(peer, incoming[peer]) for peer in arriving.peers]
    incoming[team.rank].copy_(outgoing[team.rank])
    if algorithm == "pairwise":
        for send, receive in zip(sends, receives, strict=True):
            _swap(team, [send], [receive])
    else:
        _swap(team, sends, receives)


def _timetable(team: Team, algorithm: str, traffic: Traffic, width: int) -> Timetable:
    itinerary, members, device = itinerary_of(team, algorithm), team.size, team.device
    if not traffic.equal:
        assert traffic.matrix is not None
        return make_timetable(itinerary, traffic.matrix * width, device)

    def remembering() -> Callable[[int], Timetable]:
        return functools.lru_cache(maxsize=32)(
            lambda block: make_timetable(itinerary, torch.full((members, members), block, device="cpu"), device)
        )

    return team.kept(("timetables", algorithm, team.stream()), remembering)(traffic.sends[0] * width)


def _cut(units: torch.Tensor, messages: list[tuple[int, int]]) -> Parcels:
    sizes = [size for _, size in messages]
    return zip((peer for peer, _ in messages), units[: sum(sizes)].split(sizes), strict=True) if messages else ()


def _relayed(team: Team, timetable: Timetable, source: torch.Tensor, target: torch.Tensor) -> None:
    # Wide words gather faster. NCCL has no 16-bit integers.
    word = next(dtype for dtype in (torch.int64, torch.int32, torch.uint8) if timetable.unit % dtype.itemsize == 0)
    if source.data_ptr() % word.itemsize or source.storage_offset() % word.itemsize:
        source = source.clone()
    longest = max(len(step.from_input) + len(step.from_store) for step in timetable.steps)
    staging = team.staging((timetable.store_units + longest) * timetable.unit)
    source, target, staging = (
        flat.view(word).view(-1, timetable.unit // word.itemsize) for flat in (source, target, staging)
    )
    store, outbox = staging.split([timetable.store_units, longest])

    stored = len(timetable.staying)
    torch.index_select(source, 0, timetable.staying, out=store[:stored])
    for step in timetable.steps:
        first, second = len(step.from_input), len(step.from_store)
        if first:
            torch.index_select(source, 0, step.from_input, out=outbox[:first])
        if second:
            torch.index_select(store, 0, step.from_store, out=outbox[first : first + second])
        _swap(team, _cut(outbox, step.sends), _cut(store[stored:], step.receives))
        stored += sum(size for _, size in step.receives)
    torch.index_select(store, 0, timetable.result, out=target)


def exchange(team: Team, algorithm: str, rows: torch.Tensor, traffic: Traffic) -> torch.Tensor:
    output = rows.new_empty(sum(traffic.receives), *rows.shape[1:])
    source, target, width = _as_bytes(rows), _as_bytes(output), row_bytes(rows)
    sends, receives = ([count * width for count in counts] for counts in (traffic.sends, traffic.receives))
    if algorithm == "vendor":
        splits = () if traffic.equal else (receives, sends)
        dist.all_to_all_single(target, source, *splits, group=team.group)
    elif plan_of(team, algorithm).hops == 1:
        _straight(team, algorithm, source.split(sends), target.split(receives))
    else:
        _relayed(team, _timetable(team, algorithm, traffic, width), source, target)
    return output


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
        return slowest_seconds(team, functools.partial(exchange, team, candidate, rows, traffic), repeats)

    if team.autotuner.winner(*size) is None:
        team.autotuner.tune(*size, timer)
    return exchange(team, team.autotuner.winner(*size) or "vendor", rows, traffic)
