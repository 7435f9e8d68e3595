"""Lays a model out on the ranks: experts over groups of `ep`, and all that is held more than once under FSDP2."""

import itertools
import math
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Shard

from caravan.torch._experts import is_experts, stacks_of
from caravan.torch._gloo import use_both_directions


def with_values(stack: torch.Tensor, local: torch.Tensor, mesh: DeviceMesh, placements: Any) -> nn.Parameter:
    """A parameter like `stack`, of which this rank holds `local`."""
    spread = DTensor.from_local(local, mesh, placements, run_check=False, shape=stack.shape, stride=stack.stride())
    return nn.Parameter(spread, stack.requires_grad)


class Sharding:
    def __init__(self, model: nn.Module, ep: int, device: torch.device, **fsdp: Any) -> None:
        self.experts = [module for module in model.modules() if is_experts(module)]
        self.device, self._fsdp = device, fsdp
        ranks = dist.get_world_size()
        # FSDP cuts each expert's second dimension, evenly. So there can be more ranks than experts, and a migration
        # moves slots between ranks that hold the same slice.
        shards = math.gcd(
            ranks // ep, *(each.size(1) for module in self.experts for each in stacks_of(module).values())
        )
        sizes = {"replicate": ranks // ep // shards, "shard": shards, "ep": ep}
        if sizes["replicate"] == 1:
            del sizes["replicate"]
        self.dense_mesh = init_device_mesh(device.type, (ranks,), mesh_dim_names=("dp",))
        self.expert_mesh = init_device_mesh(device.type, tuple(sizes.values()), mesh_dim_names=tuple(sizes))
        self.ep_mesh = self.expert_mesh["ep"]

    def _fully_shard(self, module: nn.Module, **options: Any) -> None:
        fully_shard(module, **{"mesh": self.dense_mesh} | self._fsdp | options)
        if self.device.type == "cpu":
            use_both_directions(module)

    def shard(self, module: nn.Module, ignored: set[nn.Parameter] | None = None) -> None:
        """Makes it a unit of FSDP over all ranks."""
        self._fully_shard(module, ignored_params=ignored)

    def _spread(self, experts: nn.Module) -> None:
        mesh = self.ep_mesh
        for name, stack in stacks_of(experts).items():
            own = stack.detach().chunk(mesh.size())[mesh.get_local_rank()]
            local = own.to(own.device if own.is_meta else self.device, copy=True, memory_format=torch.contiguous_format)
            setattr(experts, name, with_values(stack.contiguous(), local, mesh, [Shard(0)]))

    def _shard_experts(self, experts: nn.Module) -> None:
        policy = self._fsdp["mp_policy"]
        # With nothing to gather, FSDP still casts the weights for each pass, and frees the cast.
        if self.ep_mesh.size() == self.dense_mesh.size() and policy.param_dtype is None:
            return
        self._fully_shard(
            experts,
            mesh=self.expert_mesh[self.expert_mesh.mesh_dim_names[:-1]],
            shard_placement_fn=lambda _: Shard(1),
            # The routing weights keep their type.
            mp_policy=MixedPrecisionPolicy(policy.param_dtype, policy.reduce_dtype, cast_forward_inputs=False),
            ignored_params=set(experts.parameters()) - set(stacks_of(experts).values()),
        )

    def _shard_unit(self, unit: nn.Module, whole: set[nn.Parameter], **options: Any) -> None:
        own_experts = [module for module in unit.modules() if is_experts(module)]
        unspread = [experts for experts in own_experts if not isinstance(experts.down_proj, DTensor)]
        for experts in unspread:
            self._spread(experts)
        stacks = {stack for experts in own_experts for stack in stacks_of(experts).values()}
        # The outer unit comes first, since it would not look for other parameters within an inner one.
        self._fully_shard(unit, ignored_params=whole | stacks, **options)
        for experts in unspread:
            self._shard_experts(experts)

    def apply(self, model: nn.Module) -> None:
        from transformers.modeling_layers import GradientCheckpointingLayer

        layers = [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)]
        # FSDP trains one type in a unit, so the few weights that transformers keeps in fp32 stay whole on every rank.
        trained = [each for each in model.parameters() if each.requires_grad]
        narrowest = min((each.dtype for each in trained), key=lambda dtype: dtype.itemsize, default=None)
        whole = {each for each in trained if each.dtype != narrowest or each.dim() == 0}
        for layer in reversed(layers):
            self._shard_unit(layer, whole)
        # The head stays in the root, since a fused loss reads its weight without calling it.
        self._shard_unit(model, whole, reshard_after_forward=False)
        # The host waits in each dispatch, so it is never far enough ahead for FSDP's own prefetching.
        for stack in model.modules():
            for layer, following in itertools.pairwise(stack if isinstance(stack, nn.ModuleList) else []):
                if isinstance(layer, FSDPModule):
                    units = [module for module in following.modules() if isinstance(module, FSDPModule)]
                    layer.set_modules_to_forward_prefetch(units)

    @torch.no_grad()
    def equalize(self, model: nn.Module) -> None:
        """What several ranks hold becomes the first one's, in case that they drew other random values."""
        for buffer in model.buffers():
            dist.broadcast(buffer.view(-1).view(torch.uint8) if buffer.is_contiguous() else buffer, src=0)
        if "replicate" in self.expert_mesh.mesh_dim_names:
            for experts in self.experts:
                for stack in stacks_of(experts).values():
                    dist.broadcast(stack.to_local(), group=self.expert_mesh.get_group("replicate"), group_src=0)
