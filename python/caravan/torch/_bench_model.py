"""Times training steps of a user's model, with `parallelize` and in the other ways that there are."""

import gc
import os
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
import transformers
from torch import nn
from torch.distributed.fsdp import fully_shard
from transformers.distributed import DistributedConfig
from transformers.modeling_layers import GradientCheckpointingLayer

from caravan.torch._choice import choose_ep
from caravan.torch._communicator import ClusterName, Communicator
from caravan.torch._exchange import slowest_seconds
from caravan.torch._gradients import clip_grad_norm_
from caravan.torch._parallelize import parallelize


@dataclass(frozen=True)
class Job:
    model: str
    """A folder or an id; or a config's file, for random weights."""
    ep: int
    seq: int
    micro_batch: int
    dtype: torch.dtype
    cluster: ClusterName

    def config(self) -> Any:
        return transformers.AutoConfig.from_pretrained(self.model)

    def load(self, **options: Any) -> nn.Module:
        if not os.path.isfile(self.model):
            return transformers.AutoModelForCausalLM.from_pretrained(self.model, dtype=self.dtype, **options)
        torch.manual_seed(0)
        drawn = transformers.AutoModelForCausalLM.from_config(self.config(), dtype=self.dtype)
        if not options:
            return drawn
        return type(drawn).from_pretrained(None, config=drawn.config, state_dict=drawn.state_dict(), **options)


def planned_ep(job: Job, device: torch.device) -> int:
    with torch.device("meta"):
        empty = transformers.AutoModelForCausalLM.from_config(job.config())
    return choose_ep(empty, device, job.cluster, job.seq * job.micro_batch, job.dtype, 3)


def _fsdp2(job: Job) -> nn.Module:
    model = job.load()
    for layer in [module for module in model.modules() if isinstance(module, GradientCheckpointingLayer)][::-1]:
        fully_shard(layer)
    return fully_shard(model)


def _caravan(job: Job) -> nn.Module:
    if os.path.isfile(job.model):
        return parallelize(job.load(), job.ep, cluster=job.cluster)
    return parallelize(job.model, job.ep, cluster=job.cluster, dtype=job.dtype)


def _plain_all_to_all(job: Job) -> nn.Module:
    model = _caravan(job)
    for layer in model._caravan.layers:
        layer.options |= {"deduplicate": False, "algorithm": "vendor"}
    return model


def _transformers(job: Job) -> nn.Module:
    return job.load(distributed_config=DistributedConfig(fsdp_size=dist.get_world_size(), ep_size=job.ep))


def _transformers_on_one_batch(job: Job) -> nn.Module:
    sizes = {"fsdp_size": dist.get_world_size() // job.ep, "tp_size": job.ep, "ep_size": job.ep}
    return job.load(distributed_config=DistributedConfig(**sizes, tp_plan={}, ep_implementation="all_reduce"))


WAYS: dict[str, Callable[[Job], nn.Module]] = {
    "caravan": _caravan,
    "fsdp2": _fsdp2,
    "all-to-all": _plain_all_to_all,
    "transformers": _transformers,
    "transformers-all-reduce": _transformers_on_one_batch,
}


def _measure_way(world: Communicator, job: Job, way: str, rounds: int) -> dict[str, Any]:
    sharing = job.ep if WAYS[way] is _transformers_on_one_batch else 1
    model = WAYS[way](job).train()
    # Only those that are DTensors can share a fused kernel.
    kinds = [[each for each in model.parameters() if hasattr(each, "placements") == is_so] for is_so in (True, False)]
    optimizer = torch.optim.AdamW([{"params": kind} for kind in kinds if kind], lr=1e-5, fused=True)
    generator = torch.Generator().manual_seed(world.rank // sharing)
    losses = []

    def step() -> None:
        ids = torch.randint(model.config.get_text_config().vocab_size, (job.micro_batch, job.seq), generator=generator)
        loss = model(input_ids=ids.to(world.device), labels=ids.to(world.device), use_cache=False).loss
        loss.backward()
        clip_grad_norm_(model, 1)
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())

    step()
    seconds = statistics.median(slowest_seconds(world, step, 1) for _ in range(rounds))
    tokens = job.micro_batch * job.seq * world.size // sharing
    return {"way": way, "step_time_s": seconds, "tokens_per_s": tokens / seconds, "last_loss": losses[-1].item()}


def measure_model(world: Communicator, job: Job, ways: list[str], rounds: int) -> list[dict[str, Any]]:
    """Steps of AdamW on random tokens, after one to warm up. Tokens that several ranks share count once."""
    transformers.logging.disable_progress_bar()
    rows = []
    for way in ways:
        rows.append(_measure_way(world, job, way, rounds))
        gc.collect()
    return rows
