# mypy: allow-subclassing-any
"""Counts the live bytes of fake tensors, and stands in for the GPU kernels that a CPU would replace by larger ones."""

import contextlib
import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._sharding_prop import ShardingPropagator
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves


@dataclass
class Block:
    size: int
    origin: str


class Tracker(TorchDispatchMode):
    """Follows each storage from the operator that makes it until it is freed, or resized as FSDP does."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks: dict[int, Block] = {}
        self.live = 0
        self.peak = 0
        self.at_peak: list[tuple[Block, int]] = []
        self.mode = FakeTensorMode(allow_non_fake_inputs=True)
        self.paused = False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(kind not in (FakeTensor, torch.Tensor, torch.nn.Parameter) for kind in types):
            return NotImplemented  # a DTensor comes back as its local part
        if func is torch.ops._c10d_functional.wait_tensor.default:
            return args[0]  # as for a real tensor; a fake one would be copied
        if func is torch.ops.aten._local_scalar_dense.default and getattr(args[0], "constant", 0) is None:
            return False if args[0].dtype == torch.bool else 1  # nothing is amiss, and every count is 1
        result = func(*args, **(kwargs or {}))
        if torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not self.mode or self.paused:
            return result
        for tensor in (result,) if isinstance(result, torch.Tensor) else tree_leaves(result):
            if isinstance(tensor, FakeTensor) and tensor.fake_device.type != "meta":
                self.add(tensor, func)
        return result

    def pause(self) -> contextlib.AbstractContextManager[Any]:
        return mock.patch.object(self, "paused", True)

    def add(self, tensor: torch.Tensor, func: Any) -> None:
        storage = tensor.untyped_storage()
        key = storage._cdata
        if key in self.blocks:
            return
        phase = "forward" if torch._C._current_graph_task_id() < 0 else "backward"
        self.blocks[key] = Block(
            0, f"{phase} {func.__name__.split('.')[0]} {str(tensor.dtype).removeprefix('torch.')} {list(tensor.shape)}"
        )
        weakref.finalize(storage, self.free, key)
        self.resize(key, storage.nbytes())

    def ignore(self, tensor: torch.Tensor) -> None:
        storage = tensor.untyped_storage()
        self.blocks[storage._cdata] = Block(0, "")
        weakref.finalize(storage, self.free, storage._cdata)

    def resize(self, key: int, size: int) -> None:
        if (block := self.blocks.get(key)) is None:
            return
        if size < block.size:
            self.note_peak()
        self.live += size - block.size
        block.size = size

    def free(self, key: int) -> None:
        self.resize(key, 0)
        del self.blocks[key]

    def note_peak(self) -> None:
        if self.live > self.peak:
            self.peak = self.live
            self.at_peak = [(block, block.size) for block in self.blocks.copy().values()]

    def label(self, tensors: Iterable[Any], origin: str) -> None:
        for tensor in tensors:
            local = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
            if isinstance(local, torch.Tensor) and (block := self.blocks.get(local.untyped_storage()._cdata)):
                block.origin = origin

    def start_step(self, parameters: Iterable[torch.Tensor], optimizers: Iterable[torch.optim.Optimizer]) -> None:
        """Forgets the peak so far, and names the state that earlier steps have made."""
        self.label(parameters, "weights")
        for optimizer in optimizers:
            self.label(tree_leaves(list(optimizer.state.values())), "optimizer")
        self.peak = 0

    def result(self) -> dict[str, Any]:
        self.note_peak()
        parts: Counter[str] = Counter()
        for block, size in self.at_peak:
            parts[block.origin] += size
        return {"peak": self.peak, "parts": {name: size for name, size in parts.most_common() if size >= 1 << 20}}


class Attention(torch.autograd.Function):
    """Keeps what FlashAttention does: its inputs, its output and a float for each query and head. Heads come second
    to last."""

    @staticmethod
    def forward(ctx: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        out = q.new_empty(*q.shape[:-1], v.shape[-1])
        log_sum = q.new_empty(q.shape[:-1], dtype=torch.float32)
        ctx.save_for_backward(q, k, v, out, log_sum)
        return out, log_sum

    @staticmethod
    def backward(ctx: Any, *_: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(torch.empty_like(tensor) for tensor in ctx.saved_tensors[:3])


class RmsNorm(torch.autograd.Function):
    """Keeps what PyTorch's CUDA kernel does: its input and a float for each row."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(x, weight, x.new_empty(x.shape[:-1], dtype=torch.float32))
        return x.new_empty(x.shape)

    @staticmethod
    def backward(ctx: Any, _: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(tensor.new_empty(tensor.shape) for tensor in ctx.saved_tensors[:2])


@contextlib.contextmanager
def fake_tensors() -> Iterator[Tracker]:
    tracker = Tracker()
    resize = torch.UntypedStorage.resize_
    propagate = ShardingPropagator._propagate_tensor_meta_non_cached

    def tracked_resize(storage: torch.UntypedStorage, size: int) -> Any:
        tracker.resize(storage._cdata, size)
        return resize(storage, size)

    def untracked_propagate(*args: Any) -> Any:
        # DTensor finds a result's shape by running the operator on whole tensors.
        with tracker.pause():
            return propagate(*args)

    with (
        mock.patch.object(torch.UntypedStorage, "resize_", tracked_resize),
        mock.patch.object(ShardingPropagator, "_propagate_tensor_meta_non_cached", untracked_propagate),
        mock.patch("torch.nn.functional.rms_norm", lambda x, _, weight, eps: RmsNorm.apply(x, weight)),
        tracker.mode,
        tracker,
    ):
        yield tracker
