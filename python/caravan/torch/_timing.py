"""Short measurements of the devices and their links. All ranks take part, and get the slowest one's figure."""

from collections.abc import Callable, Sequence

import torch
import torch.distributed as dist

from caravan.torch._communicator import Communicator
from caravan.torch._exchange import slowest_seconds

_ROUNDS = 3


def _best_seconds(world: Communicator, work: Callable[[], object]) -> float:
    return min(slowest_seconds(world, work, 1) for _ in range(_ROUNDS))


def _size(world: Communicator, on_cpu: int) -> int:
    """Enough work to outlast its launch."""
    return on_cpu if world.device.type == "cpu" else 64 * on_cpu


def seconds_per_flop(world: Communicator, matrix: Sequence[int], dtype: torch.dtype) -> float:
    weights = torch.ones(*matrix, dtype=dtype, device=world.device)
    rows = weights.new_ones(max(256, _size(world, 1 << 27) // max(weights.numel(), 1 << 14)), matrix[0])
    return _best_seconds(world, lambda: rows @ weights) / int(2 * len(rows) * weights.numel())


def seconds_per_byte(world: Communicator, group: dist.ProcessGroup) -> float:
    """Of what a rank sends in an all-to-all of its group."""
    sent = torch.zeros(group.size(), _size(world, 1 << 21) // group.size(), dtype=torch.uint8, device=world.device)
    arrived = torch.empty_like(sent)
    return _best_seconds(world, lambda: dist.all_to_all_single(arrived, sent, group=group)) / int(sent[1:].numel())


def seconds_per_memory_byte(world: Communicator) -> float:
    values = torch.zeros(2, _size(world, 1 << 22), dtype=torch.uint8, device=world.device)
    return _best_seconds(world, lambda: values[0].copy_(values[1])) / int(values.numel())
