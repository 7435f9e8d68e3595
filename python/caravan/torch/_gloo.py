"""FSDP's collectives for Gloo, whose own use a link in one direction at a time, and reduce-scatter by an all-reduce."""

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule
from torch.distributed.fsdp._fully_shard._fsdp_collectives import DefaultAllGather, DefaultReduceScatter

from caravan.torch._communicator import communicator_of
from caravan.torch._exchange import swap


class _AllGather(DefaultAllGather):
    def __call__(
        self, output_tensor: torch.Tensor, input_tensor: torch.Tensor, group: dist.ProcessGroup, async_op: bool = False
    ) -> None:
        comm = communicator_of(group, input_tensor.device)
        parts = dict(enumerate(output_tensor.view(comm.size, -1)))
        parts.pop(comm.rank).copy_(input_tensor)
        swap(comm, [(peer, input_tensor) for peer in parts], parts.items())


class _ReduceScatter(DefaultReduceScatter):
    def __call__(
        self,
        output_tensor: torch.Tensor,
        input_tensor: torch.Tensor,
        group: dist.ProcessGroup,
        op: dist.ReduceOp,
        async_op: bool = False,
    ) -> dist.Work | None:
        if op not in (dist.ReduceOp.SUM, dist.ReduceOp.AVG):
            return super().__call__(output_tensor, input_tensor, group, op, async_op)
        comm = communicator_of(group, input_tensor.device)
        parts = dict(enumerate(input_tensor.view(comm.size, -1)))
        own = parts.pop(comm.rank)
        arrived = own.new_empty(len(parts), len(own))
        swap(comm, parts.items(), zip(parts, arrived, strict=True))
        total = arrived.sum(0, dtype=torch.promote_types(own.dtype, torch.float32)).add_(own)
        output_tensor.copy_(total.div_(comm.size) if op == dist.ReduceOp.AVG else total)
        return None


def use_both_directions(unit: FSDPModule) -> None:
    unit.set_custom_all_gather(_AllGather())
    unit.set_custom_reduce_scatter(_ReduceScatter())
