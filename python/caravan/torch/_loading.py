"""Has transformers' loader fill a model that is already sharded, so that each rank reads only its part."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

from caravan.torch._experts import stacks_of
from caravan.torch._sharding import Sharding, with_values


def _mesh_of_whole_experts(sharding: Sharding) -> DeviceMesh:
    """The loader joins an expert's gate and up projections, so it cannot cut them as FSDP does. The ranks that will
    share some experts each read a few of them whole."""
    ranks, ep = sharding.dense_mesh.size(), sharding.ep_mesh.size()
    parts = math.gcd(ranks // ep, *(len(experts.down_proj) // ep for experts in sharding.experts))
    order = torch.arange(ranks).view(-1, parts, ep).mT.contiguous()
    return DeviceMesh(sharding.device.type, order, mesh_dim_names=("replicate", "ep", "part"))


def _own_slice(loaded: DTensor, final: DTensor) -> torch.Tensor:
    local = loaded.detach().redistribute(placements=[Replicate(), Shard(0), Replicate()]).to_local()
    mesh = final.device_mesh["shard"]
    return local.chunk(mesh.size(), 1)[mesh.get_local_rank()].clone(memory_format=torch.contiguous_format)


def _dequantization(source: str | os.PathLike[str], options: dict[str, Any]) -> Any:
    """Weights that are stored in MXFP4 or FP8 cannot be trained as they are."""
    import transformers

    where = {key: options[key] for key in ("revision", "token", "cache_dir", "subfolder") if key in options}
    stored = transformers.PreTrainedConfig.get_config_dict(source, **where)[0].get("quantization_config") or {}
    kind = {"mxfp4": transformers.Mxfp4Config, "fp8": transformers.FineGrainedFP8Config}.get(
        stored.get("quant_method", "")
    )
    return kind and kind(dequantize=True)


@contextlib.contextmanager
def _converting_whole_weights(is_lazy: bool) -> Iterator[None]:
    """The loader cuts a weight before it joins, splits or transposes it, which is right only for whole experts. So it
    is made to cut the others afterwards."""
    from transformers import core_model_loading as loader

    set_parameter = loader.set_param_for_module

    class Cut(loader.DtensorShardOperation):
        def shard_tensor(self, source: Any, tensor_idx: int | None = None, **where: Any) -> torch.Tensor | None:
            # Only what will be converted has an index.
            if tensor_idx is not None and "ep" not in self.device_mesh.mesh_dim_names:
                return source[...].to(**where)
            return super().shard_tensor(source, tensor_idx, **where)

    def cut_and_set(model: nn.Module, name: str, value: torch.Tensor, *others: Any) -> None:
        path, _, leaf = name.rpartition(".")
        empty = getattr(model.get_submodule(path), leaf, None)
        if isinstance(empty, DTensor) and value.shape == empty.shape != empty.to_local().shape:
            value = (
                distribute_tensor(value.detach(), empty.device_mesh, empty.placements, src_data_rank=None)
                .to_local()
                .clone()
            )
        set_parameter(model, name, value, *others)

    with (
        mock.patch.multiple(loader, DtensorShardOperation=Cut, set_param_for_module=cut_and_set),
        mock.patch.dict(os.environ, {"HF_DEACTIVATE_ASYNC_LOAD": "1"} if is_lazy else {}),
    ):
        yield


def load(
    source: str | os.PathLike[str],
    device: torch.device,
    shard: Callable[[nn.Module], Sharding],
    options: dict[str, Any],
) -> tuple[nn.Module, Sharding]:
    import transformers
    from transformers.distributed import DistributedConfig

    made: list[Sharding] = []
    finals: list[tuple[nn.Module, str, DTensor]] = []

    def distribute(model: nn.Module, *_: object) -> nn.Module:
        made.append(sharding := shard(model))
        if sharding.ep_mesh.size() < sharding.dense_mesh.size():
            mesh = _mesh_of_whole_experts(sharding)
            finals.extend((module, *each) for module in sharding.experts for each in stacks_of(module).items())
            for module, name, stack in finals:
                local = torch.empty(
                    len(stack) // mesh.size(1) // mesh.size(2), *stack.shape[1:], dtype=stack.dtype, device="meta"
                )
                setattr(module, name, with_values(stack, local, mesh, [Replicate(), Shard(0), Shard(0)]))
        return model

    options = {"quantization_config": _dequantization(source, options)} | options
    # This is where transformers shards an empty model by its own plans.
    with (
        mock.patch.object(transformers.PreTrainedModel, "maybe_distribute_model", staticmethod(distribute)),
        # Every quantised weight is converted, and they must not all be whole at once.
        _converting_whole_weights(is_lazy=options["quantization_config"] is not None),
    ):
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            source, distributed_config=DistributedConfig(), device_map={"": device}, output_loading_info=True, **options
        )
    if lacking := sorted({*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])}):
        raise ValueError(
            f"parallelize: {source} lacks {lacking[0]}, which the ranks cannot draw in parts; "
            "load the model first, and pass that"
        )
    for module, name, final in finals:
        local = _own_slice(getattr(module, name), final)
        setattr(module, name, with_values(final, local, final.device_mesh, final.placements))
    return model, made[0]
