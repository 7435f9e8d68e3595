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
from caravan.torch._communicator import Communicator
from caravan.torch._relay_plan import RelayPlan, SendRecvPlan, plan_relay

PeerTensors = Iterable[tuple[int, torch.Tensor]]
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


def plan_of(comm: Communicator, algorithm: str) -> _native.HopPlan:
    return comm.kept(("plan", algorithm), lambda: _native.HopPlan(algorithm, comm.topology))


def send_recv_plan_of(comm: Communicator, algorithm: str) -> SendRecvPlan:
    return comm.kept(("send_recv", algorithm), lambda: SendRecvPlan(plan_of(comm, algorithm), comm.rank))


def _as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    dense = tensor.detach().resolve_conj().resolve_neg().contiguous()
    # `view(-1)` may keep a stride other than 1 for a tensor of no or one element.
    return dense.as_strided((dense.numel(),), (1,)).view(torch.uint8)


def swap(comm: Communicator, sends: PeerTensors, receives: PeerTensors) -> None:
    """One batch, which NCCL runs as one kernel. Waiting for it holds up the stream and not the host."""
    group = comm.group
    operations = [
        dist.P2POp(operation, tensor, dist.get_global_rank(group, peer), group)
        for operation, tensors in ((dist.irecv, receives), (dist.isend, sends))
        for peer, tensor in tensors
        if tensor.numel()
    ]
    for work in dist.batch_isend_irecv(operations) if operations else ():
        work.wait()


def _straight(comm: Communicator, algorithm: str, outgoing: list[torch.Tensor], incoming: list[torch.Tensor]) -> None:
    [(leaving, arriving)] = send_recv_plan_of(comm, algorithm).hops
    sends = [(peer, outgoing[peer]) for peer in leaving.peers]
    receives = [(peer, incoming[peer]) for peer in arriving.peers]
    incoming[comm.rank].copy_(outgoing[comm.rank])
    if algorithm == "pairwise":
        for send, receive in zip(sends, receives, strict=True):
            swap(comm, [send], [receive])
    else:
        swap(comm, sends, receives)


def _relay_plan(comm: Communicator, algorithm: str, traffic: Traffic, width: int) -> RelayPlan:
    send_recv, members, device = send_recv_plan_of(comm, algorithm), comm.size, comm.device
    if not traffic.equal:
        assert traffic.matrix is not None
        return plan_relay(send_recv, traffic.matrix * width, device)

    def remembering() -> Callable[[int], RelayPlan]:
        return functools.lru_cache(maxsize=32)(
            lambda block: plan_relay(send_recv, torch.full((members, members), block, device="cpu"), device)
        )

    return comm.kept(("relay plans", algorithm, comm.stream()), remembering)(traffic.sends[0] * width)


def _cut(units: torch.Tensor, messages: list[tuple[int, int]]) -> PeerTensors:
    sizes = [size for _, size in messages]
    return zip((peer for peer, _ in messages), units[: sum(sizes)].split(sizes), strict=True) if messages else ()


def _relayed(comm: Communicator, relay: RelayPlan, source: torch.Tensor, target: torch.Tensor) -> None:
    # Wide words gather faster. NCCL has no 16-bit integers.
    word = next(dtype for dtype in (torch.int64, torch.int32, torch.uint8) if relay.unit % dtype.itemsize == 0)
    if source.data_ptr() % word.itemsize or source.storage_offset() % word.itemsize:
        source = source.clone()
    longest = max(len(step.from_input) + len(step.from_store) for step in relay.steps)
    staging = comm.staging((relay.store_units + longest) * relay.unit)
    source, target, staging = (
        flat.view(word).view(-1, relay.unit // word.itemsize) for flat in (source, target, staging)
    )
    store, outbox = staging.split([relay.store_units, longest])

    stored = len(relay.staying)
    torch.index_select(source, 0, relay.staying, out=store[:stored])
    for step in relay.steps:
        first, second = len(step.from_input), len(step.from_store)
        if first:
            torch.index_select(source, 0, step.from_input, out=outbox[:first])
        if second:
            torch.index_select(store, 0, step.from_store, out=outbox[first : first + second])
        swap(comm, _cut(outbox, step.sends), _cut(store[stored:], step.receives))
        stored += sum(size for _, size in step.receives)
    torch.index_select(store, 0, relay.result, out=target)


def exchange(comm: Communicator, algorithm: str, rows: torch.Tensor, traffic: Traffic) -> torch.Tensor:
    output = rows.new_empty(sum(traffic.receives), *rows.shape[1:])
    source, target, width = _as_bytes(rows), _as_bytes(output), row_bytes(rows)
    sends, receives = ([count * width for count in counts] for counts in (traffic.sends, traffic.receives))
    if algorithm == "vendor":
        splits = () if traffic.equal else (receives, sends)
        dist.all_to_all_single(target, source, *splits, group=comm.group)
    elif plan_of(comm, algorithm).hops == 1:
        _straight(comm, algorithm, source.split(sends), target.split(receives))
    else:
        _relayed(comm, _relay_plan(comm, algorithm, traffic, width), source, target)
    return output


def check_algorithm(operation: str, algorithm: str) -> None:
    if algorithm not in ALGORITHMS:
        raise ValueError(f"{operation}: algorithm is {algorithm!r}, but must be one of: {', '.join(ALGORITHMS)}")


def resolve(comm: Communicator, algorithm: str) -> str:
    return "vendor" if algorithm == "auto" and comm.nodes == 1 else algorithm


def slowest_seconds(comm: Communicator, work: Callable[[], object], repeats: int) -> float:
    """How long `repeats` calls take on the slowest member, from a common start. All members get the same number."""
    comm.all_gather(comm.upload([0]))
    start = time.perf_counter_ns()
    for _ in range(repeats):
        work()
    if comm.device.type != "cpu":
        # Not the whole device, whose other streams may wait for ranks outside this group.
        torch.accelerator.current_stream(comm.device).synchronize()
    return int(comm.all_gather(comm.upload([time.perf_counter_ns() - start])).max()) / 1e9


def tuned_exchange(comm: Communicator, algorithm: str, rows: torch.Tensor, traffic: Traffic) -> torch.Tensor:
    algorithm = resolve(comm, algorithm)
    if algorithm != "auto":
        return exchange(comm, algorithm, rows, traffic)
    size = int(traffic.mean_block() * row_bytes(rows)), traffic.equal

    def timer(candidate: str, repeats: int) -> float:
        return slowest_seconds(comm, functools.partial(exchange, comm, candidate, rows, traffic), repeats)

    if comm.autotuner.winner(*size) is None:
        comm.autotuner.tune(*size, timer)
    return exchange(comm, comm.autotuner.winner(*size) or "vendor", rows, traffic)
