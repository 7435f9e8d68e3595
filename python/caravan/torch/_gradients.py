"""The norm of gradients that lie on several meshes, and the mean of those that FSDP does not know."""

import math

import torch
import torch.distributed as dist
from torch import nn


def _local(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def _holders(gradient: torch.Tensor) -> int:
    """How many ranks have the values that this one has."""
    if not hasattr(gradient, "placements"):
        return int(dist.get_world_size())
    return math.prod(gradient.device_mesh.size(i) for i, way in enumerate(gradient.placements) if way.is_replicate())


@torch.no_grad()
def clip_grad_norm_(model: nn.Module, max_norm: float) -> torch.Tensor:
    """Clips the gradients of a model from `parallelize` by their norm over all ranks, and returns that norm.

    All ranks call it. The norm is a scalar on the model's device, so the host does not wait for it.
    """
    parameters = list(model.parameters())
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    shards = list(map(_local, gradients))
    squares = torch.zeros((), device=parameters[0].device)
    for holders in set(map(_holders, gradients)):
        alike = [shard for shard, whole in zip(shards, gradients, strict=True) if _holders(whole) == holders]
        squares += torch.stack(torch._foreach_norm(alike, 2, dtype=torch.float32)).square().sum() / holders
    dist.all_reduce(squares)
    norm = squares.sqrt()
    if shards and max_norm != math.inf:
        torch._foreach_mul_(shards, (max_norm / (norm + 1e-6)).clamp(max=1))
    return norm


class Replicas:
    """Parameters that every rank holds whole. They start as rank 0's, and each backward pass ends with their mean."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._parameters: dict[nn.Parameter, None] = {}
        self._queued_in: int | None = None
        self.defers = False
        """While gradients accumulate, the last backward pass can do it for all."""

    def add(self, parameter: nn.Parameter) -> None:
        if parameter in self._parameters:
            return
        parameter.data = parameter.data.to(self._device)
        dist.broadcast(parameter.data, src=0)
        self._parameters[parameter] = None
        # One that is frozen now may be trained later.
        trains = parameter.requires_grad
        parameter.requires_grad_().register_post_accumulate_grad_hook(self._queue)
        parameter.requires_grad_(trains)

    def _queue(self, _: torch.Tensor) -> None:
        if not self.defers and self._queued_in != torch._C._current_graph_task_id():
            self._queued_in = torch._C._current_graph_task_id()
            torch.autograd.Variable._execution_engine.queue_callback(self._average)

    @torch.no_grad()
    def _average(self) -> None:
        """What earlier passes have added is equal on all ranks, so it stays as it is."""
        trained = [parameter for parameter in self._parameters if parameter.requires_grad]
        for parameter in trained:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        sums = torch.cat([parameter.grad.flatten().float() for parameter in trained])
        dist.all_reduce(sums)
        means = sums.div_(dist.get_world_size()).split([parameter.numel() for parameter in trained])
        for parameter, mean in zip(trained, means, strict=True):
            parameter.grad.copy_(mean.view_as(parameter))
