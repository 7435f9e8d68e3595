"""Turns one member's send and receive plan and the blocks' sizes into steps of packing, sending and receiving.

Every block is cut into chunks, and step `t` carries hop `h` of chunk `t - h`, so that the links inside and between
nodes work at once. Whatever arrives is appended to a store, from which later hops and the result are gathered.
Sizes and offsets count units: the longest run of bytes that never needs to be split.
"""

import math
from dataclasses import dataclass

import torch

from caravan import _native

# Long enough to hide a step's launch, by a rough estimate. It has not been tuned on GPUs.
CHUNK_BYTES = 8 << 20
MAX_CHUNKS = 8
LONGEST_UNIT_OF_CHUNKS = 16 << 10


def _vector(numbers: list[int]) -> torch.Tensor:
    return torch.tensor(numbers, dtype=torch.int64, device="cpu")


class Messages:
    """One direction of one hop."""

    def __init__(self, messages: list[_native.Message]) -> None:
        self.peers = [message.peer for message in messages]
        self.blocks = _vector([block for message in messages for block in message.blocks])
        self._owners = _vector([index for index, message in enumerate(messages) for _ in message.blocks])

    def sizes(self, block_sizes: torch.Tensor) -> list[tuple[int, int]]:
        """Peers and sizes. Both ends leave out empty messages."""
        totals = block_sizes.new_zeros(len(self.peers)).index_add_(0, self._owners, block_sizes[self.blocks])
        return [(peer, size) for peer, size in zip(self.peers, totals.tolist(), strict=True) if size]


class SendRecvPlan:
    """The native plan as tensors, so that a call needs no loop over blocks."""

    def __init__(self, plan: _native.HopPlan, member: int) -> None:
        native = plan.send_recv_plan(member)
        self.sources = _vector([block.source for block in native.blocks])
        self.destinations = _vector([block.destination for block in native.blocks])
        self.hops = [(Messages(hop.sends), Messages(hop.receives)) for hop in native.hops]
        own = (self.sources == member).nonzero().flatten()
        self.starting = own[self.destinations[own].argsort()]
        self.staying = own[~torch.isin(own, self.hops[0][0].blocks)]
        ending = (self.destinations == member).nonzero().flatten()
        self.ending = ending[self.sources[ending].argsort()]


@dataclass
class Step:
    from_input: torch.Tensor
    from_store: torch.Tensor
    """These two list the units that make up the messages, one after the other."""
    sends: list[tuple[int, int]]
    receives: list[tuple[int, int]]


@dataclass
class RelayPlan:
    unit: int
    """In bytes."""
    staying: torch.Tensor
    """The units of the input that the first hop leaves here. The store begins with them."""
    steps: list[Step]
    result: torch.Tensor
    store_units: int


def _starts(sizes: torch.Tensor) -> torch.Tensor:
    return sizes.cumsum(0) - sizes


def _expand(runs: list[tuple[torch.Tensor, torch.Tensor]], device: torch.device) -> list[torch.Tensor]:
    """For each pair of starts and sizes, all the indices that they cover. The device is not waited for."""
    totals = [int(sizes.sum()) for _, sizes in runs]
    starts, sizes = (torch.cat(parts) for parts in zip(*runs, strict=True))
    shifts, sizes = torch.stack([starts - _starts(sizes), sizes]).to(device, non_blocking=True)
    indices = shifts.repeat_interleave(sizes, output_size=sum(totals)) + torch.arange(sum(totals), device=device)
    return list(indices.split(totals))


def _grain(matrix_bytes: torch.Tensor) -> tuple[int, int]:
    """The number of chunks and the unit. They follow from the whole matrix, so all members agree."""
    busiest = int(max(matrix_bytes.sum(0).max(), matrix_bytes.sum(1).max()))
    chunks = min(max(busiest // CHUNK_BYTES, 1), MAX_CHUNKS)
    unit = math.gcd(*matrix_bytes.unique().tolist()) or 1
    # Halving stops before it would break up 8-byte words.
    while chunks > 1 and unit > LONGEST_UNIT_OF_CHUNKS and unit % 16 == 0:
        unit //= 2
    return chunks, unit


def plan_relay(send_recv: SendRecvPlan, matrix_bytes: torch.Tensor, device: torch.device) -> RelayPlan:
    chunks, unit = _grain(matrix_bytes)
    whole = matrix_bytes[send_recv.sources, send_recv.destinations] // unit
    # From here on, tables have a row for each chunk and a column for each block.
    cuts = torch.arange(chunks + 1, device="cpu")[:, None] * whole // chunks
    sizes = cuts.diff(dim=0)
    in_input = cuts[:-1].clone()
    in_input[:, send_recv.starting] += _starts(whole[send_recv.starting])
    in_store = cuts[:-1].clone()
    in_store[:, send_recv.staying] += _starts(whole[send_recv.staying])
    stored = int(whole[send_recv.staying].sum())

    runs = [(in_input[0, send_recv.staying], whole[send_recv.staying])]
    messages = []
    for step in range(chunks + len(send_recv.hops) - 1):
        packed: list[list[tuple[torch.Tensor, torch.Tensor]]] = [[(whole[:0], whole[:0])] for _ in range(2)]
        sends, receives = [], []
        for hop, (leaving, arriving) in enumerate(send_recv.hops):
            chunk = step - hop
            if not 0 <= chunk < chunks:
                continue
            places = in_store if hop else in_input
            packed[bool(hop)].append((places[chunk, leaving.blocks], sizes[chunk, leaving.blocks]))
            sends += leaving.sizes(sizes[chunk])
            receives += arriving.sizes(sizes[chunk])
            arrived = sizes[chunk, arriving.blocks]
            in_store[chunk, arriving.blocks] = stored + _starts(arrived)
            stored += int(arrived.sum())
        runs += [(torch.cat([run[0] for run in part]), torch.cat([run[1] for run in part])) for part in packed]
        messages.append((sends, receives))
    runs.append((in_store[:, send_recv.ending].T.flatten(), sizes[:, send_recv.ending].T.flatten()))

    staying, *packing, result = _expand(runs, device)
    steps = [Step(packing[2 * index], packing[2 * index + 1], *lists) for index, lists in enumerate(messages)]
    return RelayPlan(unit, staying, steps, result, stored)
