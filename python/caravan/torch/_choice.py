"""Asks the planner for the degree of expert parallelism."""

import math
import os
import tempfile
from collections import Counter
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import caravan
from caravan.torch._communicator import ClusterName, Communicator, communicator_of
from caravan.torch._experts import is_experts
from caravan.torch._timing import seconds_per_byte, seconds_per_flop, seconds_per_memory_byte

_LONGEST_SEQUENCE = 4096


def degrees(model: nn.Module) -> list[int]:
    """Those that divide both the ranks and every layer's experts."""
    counts = [len(module.down_proj) for module in model.modules() if is_experts(module)]
    largest = math.gcd(dist.get_world_size(), *counts)
    return [degree for degree in range(1, largest + 1) if largest % degree == 0]


def _describe_model(model: nn.Module) -> str:
    """By its experts, with plain attention for the rest, so that the planner need not know the family."""
    names = [name for name, module in model.named_modules() if is_experts(module)]
    experts, block = model.get_submodule(names[0]), model.get_submodule(names[0].rpartition(".")[0])
    count, hidden, width = experts.down_proj.shape
    if experts.is_transposed:
        hidden, width = width, hidden
    config = model.config.get_text_config()
    top_k = next((each.top_k for each in block.modules() if hasattr(each, "top_k")), None)
    return f"""version = 1
        layers = {len(names)}
        hidden = {hidden}
        vocabulary = {config.vocab_size}
        attention = {{ heads = {math.ceil(hidden / 128)}, head_dim = {min(hidden, 128)} }}
        [moe]
        experts = {count}
        top_k = {top_k or getattr(config, "num_experts_per_tok", min(count, 8))}
        width = {width}
        gated = {str(experts.has_gate).lower()}
    """


def _describe_cluster(world: Communicator, dtype: torch.dtype) -> str:
    """As measured now, which takes about a second."""
    is_cpu = world.device.type == "cpu"
    per_node = max(Counter(location.node for location in world.topology).values())
    if is_cpu:
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // per_node
    else:
        memory = torch.cuda.get_device_properties(world.device).total_memory
    side = 512 if is_cpu else 4096
    rate = 1 / seconds_per_flop(world, (side, side), dtype)
    text = f"""version = 1
        gpus_per_node = {per_node}
        gpus = {per_node * world.nodes}
        [accelerator]
        name = "this device"
        kind = "{"cpu" if is_cpu else "gpu"}"
        memory = {memory}
        memory_bandwidth = {1 / seconds_per_memory_byte(world)}
        grouped_gemm = {str(not is_cpu and torch.cuda.get_device_capability(world.device)[0] in (9, 10)).lower()}
        peak = {{ fp32 = {rate}, bf16 = {rate} }}
    """
    if per_node > 1:
        nodes = sorted({location.node for location in world.topology})
        members = [[rank for rank, location in enumerate(world.topology) if location.node == node] for node in nodes]
        # A rank that is alone on its node has no link to time, so then all ranks stand in for the nodes.
        group = dist.new_subgroups_by_enumeration(members)[0] if min(map(len, members)) > 1 else world.group
        text += f'[links.node]\nkind = "direct"\nspan = "node"\nbandwidth = {1 / seconds_per_byte(world, group)}\n'
    if world.nodes > 1:
        leaving = (world.size - per_node) / (world.size - 1)
        text += f'[links.network]\nkind = "network"\nbandwidth = {leaving / seconds_per_byte(world, world.group)}\n'
    return text


def _fastest(model: nn.Module, cluster: ClusterName, tokens: int, dtype: torch.dtype, zero: int, folder: Path) -> int:
    (folder / "model.toml").write_text(_describe_model(model))
    ranks, sequences = dist.get_world_size(), math.ceil(tokens / _LONGEST_SEQUENCE)

    def cost(ep: int) -> tuple[float, float]:
        plan = caravan.estimate(
            folder / "model.toml",
            cluster=cluster,
            framework="trl",
            gpus=ranks,
            seq=tokens // sequences,
            micro_batch=sequences,
            global_batch=ranks * sequences,
            precision="fp32" if dtype == torch.float32 else "bf16",
            zero=zero,
            recompute="full" if model.is_activation_checkpointing else "none",
            ep=ep,
        )
        return (0, plan.step_time_s) if plan.fits else (plan.peak_reserved_bytes, plan.step_time_s)

    return min(degrees(model), key=cost)


def choose_ep(
    model: nn.Module, device: torch.device, cluster: ClusterName, tokens: int, dtype: torch.dtype, zero: int
) -> int:
    """The fastest degree that is predicted to fit, or else the one that needs the least memory."""
    if len(degrees(model)) == 1:
        return 1
    cluster = cluster or os.environ.get("CARAVAN_CLUSTER")
    measured = "" if cluster else _describe_cluster(communicator_of(None, device), dtype)
    answer: list[int | str] = [0]
    if dist.get_rank() == 0:
        with tempfile.TemporaryDirectory() as name:
            (file := Path(name, "cluster.toml")).write_text(measured)
            try:
                answer[0] = _fastest(model, cluster or file, tokens, dtype, zero, Path(name))
            except caravan.CaravanError as error:
                answer[0] = str(error)
    dist.broadcast_object_list(answer, device=device)
    if isinstance(answer[0], str):
        raise ValueError(f"parallelize: give ep=, since the planner could not choose it: {answer[0]}")
    return answer[0]
