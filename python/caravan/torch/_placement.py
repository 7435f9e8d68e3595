"""Which rank holds which experts. A slot is one expert's place on one rank; slots are numbered rank by rank.

Each rank has as many slots as the longest list has experts, so its last ones may be empty.
"""

import functools
import operator
import zlib
from collections.abc import Iterable, Sequence

import torch
import torch.distributed as dist

from caravan.torch._communicator import Communicator, communicator_of

PlacementArgument = int | Sequence[Sequence[int]]


def histogram(values: torch.Tensor, bins: int) -> torch.Tensor:
    """Like `bincount`, which would wait for the device to learn the largest value."""
    flat = values.flatten()
    return flat.new_zeros(bins).scatter_add_(0, flat, torch.ones_like(flat))


class Placement:
    def __init__(self, table: tuple[tuple[int, ...], ...], device: torch.device) -> None:
        self.table = table
        self.per_rank = max(map(len, table))
        self.digest = zlib.crc32(repr(table).encode())
        slots: dict[int, list[int]] = {}
        for rank, row in enumerate(table):
            for slot, expert in enumerate(row, rank * self.per_rank):
                slots.setdefault(expert, []).append(slot)
        self.experts = len(slots)
        if min(slots) < 0:
            raise ValueError(f"placement has the negative expert id {min(slots)}")
        if max(slots) >= self.experts:
            missing = min(set(range(self.experts)) - set(slots))
            raise ValueError(f"placement has expert {max(slots)}, but gives expert {missing} to no rank")
        by_expert = [slots[expert] for expert in range(self.experts)]
        self.copied = [expert for expert, copies in enumerate(by_expert) if len(copies) > 1]
        self._copies = torch.tensor([len(copies) for copies in by_expert], device=device)
        self._first = self._copies.cumsum(0) - self._copies
        self._slots = torch.tensor([slot for copies in by_expert for slot in copies], device=device)

    def slots_for(self, expert_ids: torch.Tensor, rank: int) -> torch.Tensor:
        """Deals each expert's tokens to its copies in turn. Ranks start at different copies, to spread remainders."""
        if not self.copied:
            return self._slots[expert_ids]
        experts, order = expert_ids.flatten().sort(stable=True)
        turn = torch.arange(len(experts), device=experts.device) - torch.searchsorted(experts, experts) + rank
        slots = self._slots[self._first[experts] + turn % self._copies[experts]]
        return torch.empty_like(slots).scatter_(0, order, slots).view(expert_ids.shape)


_remembered = functools.lru_cache(maxsize=256)(Placement)


def placement_of(placement: PlacementArgument, comm: Communicator) -> Placement:
    if isinstance(placement, int):
        if placement <= 0 or placement % comm.size:
            raise ValueError(f"placement: {placement} experts do not divide among {comm.size} ranks")
        each = placement // comm.size
        placement = [range(first, first + each) for first in range(0, placement, each)]
    try:
        table = tuple(tuple(map(operator.index, row)) for row in placement)
    except TypeError:
        raise TypeError("placement must be the number of experts, or a list of expert ids for each rank") from None
    if len(table) != comm.size:
        raise ValueError(f"placement has {len(table)} lists, but the group has {comm.size} ranks")
    if () in table:
        raise ValueError(f"placement gives rank {table.index(())} no expert, but each rank must hold one")
    return _remembered(table, comm.device)


@torch.no_grad()
def sum_copy_gradients(
    parameters: Iterable[torch.Tensor], placement: PlacementArgument, group: dist.ProcessGroup | None = None
) -> None:
    """Gives every copy of an expert the sum of all its copies' gradients, so that they stay equal.

    All ranks of the group call it, between the last backward pass and the optimizer's step. The first dimension of
    each parameter runs over the rank's experts, in the placement's order. A missing gradient counts as zero.
    """
    for parameter in parameters:
        comm = communicator_of(group, parameter.device)
        places = placement_of(placement, comm)
        own = places.table[comm.rank]
        if parameter.shape[:1] != (len(own),):
            raise ValueError(
                f"sum_copy_gradients: a parameter has the shape {tuple(parameter.shape)}, "
                f"but its first dimension must run over this rank's {len(own)} experts"
            )
        if not places.copied or not parameter.requires_grad:
            continue
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        here = comm.upload([index for index, expert in enumerate(own) if expert in places.copied])
        there = comm.upload([places.copied.index(expert) for expert in own if expert in places.copied])
        sums = parameter.grad.new_zeros(len(places.copied), *parameter.shape[1:])
        dist.all_reduce(sums.index_add_(0, there, parameter.grad[here]), group=comm.group)
        parameter.grad[here] = sums[there]
