"""Expert parallelism for a transformers model, in one call."""

import importlib.util
import os
import sys
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import nn

from caravan.torch._communicator import ClusterName
from caravan.torch._experts import is_experts, stacks_of
from caravan.torch._loads import ExpertLoads

if TYPE_CHECKING:
    from torch.distributed.fsdp import MixedPrecisionPolicy

    from caravan.torch._parallel_model import ParallelModel


def _join_ranks() -> torch.device:
    """Starts the process group unless there is one, and returns this rank's device."""
    on_gpu = torch.cuda.is_available() and (not dist.is_initialized() or "nccl" in dist.get_backend_config())
    if on_gpu and "LOCAL_RANK" in os.environ:
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    if not dist.is_initialized():
        alone = {} if "RANK" in os.environ else {"store": dist.HashStore(), "rank": 0, "world_size": 1}
        dist.init_process_group("nccl" if on_gpu else "gloo", **alone)
    return torch.device("cuda", torch.cuda.current_device()) if on_gpu else torch.device("cpu")


def _check_experts(model: nn.Module) -> None:
    found = [module for module in model.modules() if is_experts(module)]
    if not found:
        raise ValueError(
            f"parallelize: {type(model).__name__} has no experts that use transformers' interface for them; shard it "
            "with torch.distributed.fsdp.fully_shard"
        )
    for experts in found:
        for name, stack in stacks_of(experts).items():
            if not stack.is_floating_point() or stack.element_size() < 2:
                raise ValueError(
                    f"parallelize: the experts' {name} is quantised; pass the model's folder or id instead"
                )
            if name.removesuffix("_bias") not in ("gate_up_proj", "up_proj", "down_proj"):
                raise ValueError(
                    f"parallelize: {type(experts).__name__}.{name} is no part of the interface for experts"
                )


def _check_loaded(model: nn.Module, loading: dict[str, Any]) -> None:
    if not hasattr(model, "config"):
        raise TypeError(f"parallelize takes a transformers model, or its folder or id, not a {type(model).__name__}")
    if loading:
        raise TypeError(f"parallelize: the model is loaded, so {', '.join(loading)} cannot go to from_pretrained")
    if any(hasattr(parameter, "placements") for parameter in model.parameters()):
        raise ValueError("parallelize: the model is sharded already")
    if any(parameter.is_meta for parameter in model.parameters()):
        raise ValueError("parallelize: the model has no weights; pass its folder or id, and each rank loads its part")


def parallelize(
    model: nn.Module | str | os.PathLike[str],
    ep: int | None = None,
    *,
    mp_policy: "MixedPrecisionPolicy | None" = None,
    reshard_after_forward: bool = True,
    balance: bool = True,
    cluster: ClusterName = None,
    tokens: int = 4096,
    **loading: Any,
) -> nn.Module:
    """Makes a transformers MoE data-parallel over all ranks, with its experts spread over groups of `ep`.

    All ranks call it, before they make the optimizer. After `backward()`, the gradients are those of the mean of the
    ranks' losses.

    Args:
        model: A model, with or without PEFT's adapters, which is changed in place. Or its folder or Hub id: then each
            rank reads only its own part, and `loading` goes to `AutoModelForCausalLM.from_pretrained`.
        ep: It divides the ranks and the experts. If left out, the planner chooses.
        mp_policy: FSDP2's, for the experts too.
        reshard_after_forward: FSDP2's. False keeps the gathered weights until the backward pass.
        balance: Move experts, and copy hot ones, when that is predicted to pay.
        cluster: A cluster file or preset, in place of CARAVAN_CLUSTER. With neither, the links are measured.
        tokens: A rank's tokens in one pass, for the planner's choice.
    """
    if not hasattr(nn.functional, "grouped_mm"):
        raise RuntimeError(f"parallelize needs PyTorch 2.10 or later, not {torch.__version__}")
    # These take a second to import, which the other functions of this package need not wait for.
    from torch.distributed.fsdp import MixedPrecisionPolicy

    from caravan.torch import _choice, _loading, _parallel_model, _sharding

    policy = mp_policy or MixedPrecisionPolicy()
    device = _join_ranks()

    def shard(root: nn.Module) -> _sharding.Sharding:
        _check_experts(root)
        degree = ep
        if degree is None:
            dtype = policy.param_dtype or (root.dtype if device.type == "cpu" else torch.bfloat16)
            degree = _choice.choose_ep(root, device, cluster, tokens, dtype, 3 if reshard_after_forward else 2)
            if dist.get_rank() == 0:
                print(f"caravan.torch: the planner chose ep={degree}, for {tokens} tokens a rank", file=sys.stderr)
        if degree not in (possible := _choice.degrees(root)):
            raise ValueError(
                f"parallelize: ep={degree!r} must divide the {dist.get_world_size()} ranks and each layer's experts, "
                f"as these do: {', '.join(map(str, possible))}"
            )
        sharding = _sharding.Sharding(
            root, degree, device, mp_policy=policy, reshard_after_forward=reshard_after_forward
        )
        sharding.apply(root)
        return sharding

    if isinstance(model, (str, os.PathLike)):
        root, sharding = _loading.load(model, device, shard, loading)
        model = root
    else:
        _check_loaded(model, loading)
        root = model.get_base_model() if hasattr(model, "get_base_model") else model
        before = set(root.parameters())
        sharding = shard(root)
        _parallel_model.refuse_optimizers_of(before - set(root.parameters()))
    _parallel_model.ParallelModel(root, sharding, cluster, balance).adopt(model)
    if importlib.util.find_spec("accelerate"):
        from caravan.torch._trainer import extend_trainer

        extend_trainer()
    return model


def _parallel(model: nn.Module) -> "ParallelModel":
    if not hasattr(model, "_caravan"):
        raise TypeError(f"this {type(model).__name__} is not from caravan.torch.parallelize")
    found: ParallelModel = model._caravan
    return found


def expert_loads(model: nn.Module) -> ExpertLoads:
    """The tokens that this rank has sent to each expert in training. Layers count from 0, among those with experts."""
    loads = ExpertLoads()
    for index, layer in enumerate(_parallel(model).layers):
        loads._add(index, layer.loads.clone())
    return loads


def expert_placements(model: nn.Module) -> list[list[list[int]]]:
    """For each layer with experts, and each rank of a group: the experts that it owns now, and then its copies."""
    return [[list(row) for row in layer.table] for layer in _parallel(model).layers]
