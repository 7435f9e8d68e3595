"""What a model from `parallelize` keeps, and does before each forward pass."""

import copy
from collections.abc import Iterable

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FSDPModule, FullyShardedDataParallel
from torch.distributed.tensor import DTensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from caravan.torch._adapters import is_expert_adapter, reroute
from caravan.torch._balancer import Balancer
from caravan.torch._communicator import ClusterName
from caravan.torch._experts import ExpertLayer
from caravan.torch._gradients import Replicas
from caravan.torch._sharding import Sharding


def _refuse_wrapper(parent: nn.Module, _: str, child: nn.Module | None) -> None:
    wrappers = (nn.parallel.DistributedDataParallel, nn.DataParallel, FullyShardedDataParallel)
    if isinstance(parent, wrappers) and child and any(hasattr(each, "_caravan_layer") for each in child.modules()):
        raise RuntimeError(
            f"{type(parent).__name__} would mix the different experts that the ranks hold. A model from "
            "caravan.torch.parallelize is data-parallel already, so use it without a wrapper"
        )


# PyTorch calls this when a wrapper takes the module, which is before it touches a weight.
nn.modules.module.register_module_module_registration_hook(_refuse_wrapper)


def refuse_optimizers_of(replaced: Iterable[nn.Parameter]) -> None:
    for parameter in replaced:
        parameter._caravan_replaced = True


def _refuse_stale_optimizer(optimizer: Optimizer, *_: object) -> None:
    if not optimizer.state and any(
        hasattr(each, "_caravan_replaced") for group in optimizer.param_groups for each in group["params"]
    ):
        raise RuntimeError(
            "this optimizer has the parameters from before caravan.torch.parallelize; make it afterwards"
        )


register_optimizer_step_pre_hook(_refuse_stale_optimizer)


def _after_forward(model: nn.Module, *_: object) -> None:
    """Until a backward pass, FSDP would leave its gathered copies in the place of the parameters."""
    if not torch.is_grad_enabled():
        for module in model.modules():
            if isinstance(module, FSDPModule):
                module.reshard()


def _mark_as_distributed(model: nn.Module, sharding: Sharding) -> None:
    """So `save_pretrained` gathers the weights, `generate` keeps the ranks in step, and a Trainer adds no wrapper."""
    from transformers.distributed import DistributedConfig

    # Another model may have been made from the same config.
    copies: dict[int, object] = {}
    copy.deepcopy(model.config, copies)
    for module in model.modules():
        if id(vars(module).get("config")) in copies:
            module.config = copies[id(module.config)]
    model.config.distributed_config = DistributedConfig(fsdp_size=dist.get_world_size())
    model._device_mesh = sharding.dense_mesh
    model._is_distributed_loading_by_transformers = model._is_fsdp_managed_module = True


class ParallelModel:
    def __init__(self, model: nn.Module, sharding: Sharding, cluster: ClusterName, balance: bool) -> None:
        self.sharding = sharding
        sharding.equalize(model)
        _mark_as_distributed(model, sharding)
        group = sharding.ep_mesh.get_group()
        self.layers = [ExpertLayer(module, group, sharding.device, cluster) for module in sharding.experts]
        self.balancer = Balancer(self.layers) if balance and group.size() > 1 else None
        if self.balancer:
            self.balancer.watch_optimizers(model)
        self.balances = True
        self.replicas = Replicas(sharding.device)
        for parameter in model.parameters():
            if not isinstance(parameter, DTensor) and parameter.is_floating_point():
                self.replicas.add(parameter)
        self._known = set(model.modules())
        for wrapper in filter(is_expert_adapter, self._known):
            reroute(wrapper)
        model._caravan = self
        model.register_forward_pre_hook(self._before_forward, prepend=True)
        model.register_forward_hook(_after_forward)

    def _shard_adapter(self, wrapper: nn.Module) -> None:
        """With those that are nested in it."""
        added = {each for part in wrapper.modules() if part not in self._known for each in part.parameters(False)}
        for parameter in filter(added.__contains__, wrapper.parameters()):
            dist.broadcast(parameter.detach(), src=0)
        self.sharding.shard(wrapper, set(wrapper.parameters()) - added)
        self._known.update(wrapper.modules())

    def adopt(self, model: nn.Module, *, may_shard: bool = False) -> None:
        """Takes in the modules that were added since, such as PEFT's. `may_shard` says that no optimizer has their
        parameters yet, and then the experts' adapters, which are large, are sharded."""
        added = {name: module for name, module in model.named_modules() if module not in self._known}
        for wrapper in filter(is_expert_adapter, added.values()):
            reroute(wrapper)
            if may_shard and wrapper not in self._known:
                self._shard_adapter(wrapper)
        for name, module in added.items():
            for parameter in () if module in self._known else module.parameters(recurse=False):
                if isinstance(parameter, DTensor):
                    raise RuntimeError(f"{name} is a copy of a sharded module; call get_peft_model before parallelize")
                self.replicas.add(parameter)
            self._known.add(module)

    def _before_forward(self, model: nn.Module, _: object) -> None:
        # What is made here outlasts an evaluation.
        with torch.inference_mode(False):
            self.adopt(model)
            if self.balancer and self.balances:
                self.balancer.before_forward()
