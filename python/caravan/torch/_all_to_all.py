"""The differentiable all-to-all."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from caravan.torch._communicator import ClusterName, Communicator, communicator_of, require_agreement
from caravan.torch._exchange import ALGORITHMS, Traffic, check_algorithm, plan_of, resolve, row_bytes, tuned_exchange

_UNKNOWN = -1


class _AllToAll(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, comm: Communicator, algorithm: str, traffic: Traffic) -> torch.Tensor:
        ctx.way = comm, algorithm, traffic
        return tuned_exchange(comm, algorithm, rows, traffic)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None, None]:
        comm, algorithm, traffic = ctx.way
        return _AllToAll.apply(gradient, comm, algorithm, traffic.reversed()), None, None, None


def _checked_sizes(name: str, sizes: Sequence[int] | None, members: int) -> list[int] | None:
    if sizes is None or len(sizes) == 0:
        return None
    try:
        counts = [operator.index(size) for size in sizes]
    except TypeError:
        raise TypeError(f"all_to_all: {name} must hold integers, but is {sizes}") from None
    if len(counts) != members:
        raise ValueError(f"all_to_all: {name} has {len(counts)} entries, but the group has {members} ranks")
    if min(counts) < 0:
        raise ValueError(f"all_to_all: {name} has the negative entry {min(counts)}")
    return counts


def _compare_notes(
    comm: Communicator, algorithm: str, width: int, sends: list[int], receives: list[int] | None
) -> Traffic:
    """One all-gather tells relays what will pass, gives all one size class, and finds mismatches."""
    own = [width, ALGORITHMS.index(algorithm), *sends, *(receives or [_UNKNOWN] * comm.size)]
    header, matrix, expected = comm.all_gather(comm.upload(own)).split([2, comm.size, comm.size], dim=1)
    require_agreement("all_to_all", ["the bytes of a row", "the algorithm"], header)
    for source, destination in ((matrix != expected.T) & (expected.T != _UNKNOWN)).nonzero()[:1].tolist():
        raise ValueError(
            f"all_to_all: rank {source} sends {int(matrix[source, destination])} rows to rank {destination}, "
            f"which expects {int(expected[destination, source])}"
        )
    return Traffic.seen_by(comm.rank, matrix)


def all_to_all(
    input: torch.Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: dist.ProcessGroup | None = None,
    algorithm: str = "auto",
    *,
    cluster: ClusterName = None,
) -> torch.Tensor:
    """Returns what `torch.distributed.all_to_all_single` would write to its output, with autograd.

    All ranks of the group call it with the same algorithm, and leave out the same split sizes. If one of them runs
    the backward pass, all must.

    Args:
        input: The rows to send, in the order of their destinations.
        output_split_sizes: The rows that come from each rank. If left out, the senders say.
        input_split_sizes: The rows that go to each rank. If left out, all get equally many.
        group: The default group if left out.
        algorithm: "auto", "vendor", "direct", "pairwise", "two-level", "three-level" or "node-pairs".
        cluster: A cluster file or preset, in place of CARAVAN_CLUSTER.
    """
    check_algorithm("all_to_all", algorithm)
    if input.dim() == 0:
        raise ValueError("all_to_all: input is a scalar, but needs a first dimension to split")
    comm = communicator_of(group, input.device, cluster)
    receives = _checked_sizes("output_split_sizes", output_split_sizes, comm.size)
    sends = _checked_sizes("input_split_sizes", input_split_sizes, comm.size)
    if sends is None and len(input) % comm.size:
        raise ValueError(f"all_to_all: {len(input)} rows do not divide among {comm.size} ranks; give split sizes")
    if sends is not None and sum(sends) != len(input):
        raise ValueError(f"all_to_all: input_split_sizes add up to {sum(sends)}, but input has {len(input)} rows")

    algorithm = resolve(comm, algorithm)
    if sends is None and receives is None:
        traffic = Traffic.uniform(len(input) // comm.size, comm.size)
    else:
        sends = sends or [len(input) // comm.size] * comm.size
        if receives and (algorithm == "vendor" or (algorithm != "auto" and plan_of(comm, algorithm).hops == 1)):
            traffic = Traffic(sends, receives)
        else:
            traffic = _compare_notes(comm, algorithm, row_bytes(input), sends, receives)
    return _AllToAll.apply(input, comm, algorithm, traffic)
