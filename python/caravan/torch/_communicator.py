"""What is kept about a process group between calls."""

import os
import weakref
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import torch
import torch.distributed as dist

from caravan import _native

T = TypeVar("T")
ClusterName = str | os.PathLike[str] | None


class RankLocation(NamedTuple):
    """Labels, of which only equality matters."""

    node: int
    switch: int
    rail: int


class Communicator:
    """A process group on one device, with its topology."""

    def __init__(self, group: dist.ProcessGroup, device: torch.device, cluster: str) -> None:
        # Weak, so that destroying the group frees its buffers too.
        self._group = weakref.ref(group)
        self._cluster = cluster
        self._kept: dict[Hashable, Any] = {}
        self.device = device
        self.rank: int = dist.get_rank(group)
        self.size: int = dist.get_world_size(group)

    @property
    def group(self) -> dist.ProcessGroup:
        group = self._group()
        if group is None:
            raise RuntimeError("the process group has been destroyed")
        return group

    @cached_property
    def topology(self) -> list[RankLocation]:
        """The first use is a collective on the device.

        Every hop plan needs the topology, so this also keeps NCCL's rule that all ranks join a group's first call.
        """
        found = _native.discover_topology(
            self.rank, dist.get_rank(), dist.get_world_size(), self._cluster, self.all_gather_bytes
        )
        return [RankLocation(*labels) for labels in found]

    @cached_property
    def autotuner(self) -> _native.Autotuner:
        return _native.Autotuner(self.topology)

    @cached_property
    def nodes(self) -> int:
        return len({location.node for location in self.topology})

    def kept(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._kept:
            # Tensors made in inference mode could not be used in a later training step.
            with torch.inference_mode(False):
                self._kept[key] = make()
        return cast(T, self._kept[key])

    def stream(self) -> Hashable:
        return torch.cuda.current_stream(self.device) if self.device.type == "cuda" else None

    def staging(self, size: int) -> torch.Tensor:
        """Bytes that are the caller's until the next call. Each stream has its own, since streams run unordered."""
        key = ("staging", self.stream())
        if key in self._kept and len(self._kept[key]) < size:
            del self._kept[key]
        # Room to spare, because an MoE layer's sizes change a little in every step.
        return self.kept(key, lambda: torch.empty(size + size // 4, dtype=torch.uint8, device=self.device))[:size]

    def upload(self, numbers: Sequence[int]) -> torch.Tensor:
        return torch.tensor(numbers, dtype=torch.int64, device="cpu").to(self.device, non_blocking=True)

    def all_gather(self, own: torch.Tensor) -> torch.Tensor:
        """Every member's vector, as rows on the host. This waits for the device."""
        rows = own.new_empty(self.size, len(own))
        dist.all_gather(list(rows.unbind()), own, group=self.group)
        return rows.cpu()

    def all_gather_bytes(self, own: bytes) -> list[bytes]:
        lengths = self.all_gather(self.upload([len(own)])).flatten().tolist()
        if not any(lengths):
            return [b""] * self.size
        rows = self.all_gather(self.upload(list(own.ljust(max(lengths)))).to(torch.uint8))
        return [bytes(row[:length]) for row, length in zip(rows.tolist(), lengths, strict=True)]


_communicators: weakref.WeakKeyDictionary[dist.ProcessGroup, dict[Hashable, Communicator]] = weakref.WeakKeyDictionary()


def communicator_of(group: dist.ProcessGroup | None, device: torch.device, cluster: ClusterName = None) -> Communicator:
    if not dist.is_initialized():
        raise RuntimeError("caravan.torch needs a process group: call torch.distributed.init_process_group first")
    if group is None:
        group = dist.group.WORLD
    if dist.get_rank(group) < 0:
        raise ValueError(f"rank {dist.get_rank()} is not a member of the process group that it passed")
    key = (device, os.fspath(cluster or ""))
    communicators = _communicators.setdefault(group, {})
    if key not in communicators:
        communicators[key] = Communicator(group, *key)
    return communicators[key]


def require_agreement(operation: str, subjects: Sequence[str], values: torch.Tensor) -> None:
    """`values` has a row for each member, and a column for each subject."""
    for rank, column in (values != values[0]).nonzero()[:1].tolist():
        raise ValueError(f"{operation}: ranks 0 and {rank} of the group differ in {subjects[column]}")
