"""Trains exported modules with torchtitan's own trainer, on two CPU ranks over gloo.

Each argument is a folder with a caravan_plan.py, and gets a losses-RANK.json or an error.txt. Nothing is compiled.
What only a GPU has is stood in for: the device, attention's kernels, products into fp32, and two collectives.
"""

import gc
import json
import os
import socket
import sys
import time
from pathlib import Path
from unittest.mock import MagicMock

os.environ["TORCHDYNAMO_DISABLE"] = "1"

import torch
from torch.distributed.fsdp import FSDPModule
from torch.nn.attention.flex_attention import AuxOutput, create_mask
from torchtitan.tools import utils

utils.device_type = "cpu"
utils.device_module = MagicMock(**{"device_count.return_value": 1, "get_device_name.return_value": "CPU"})
utils.device_module.get_device_properties.return_value.total_memory = 1 << 30
utils.device_module.memory_stats.return_value = {}
utils.get_local_device = lambda: torch.device("cpu")

import torchtitan.trainer  # noqa: E402
from torchtitan.config.loader import ConfigLoader  # noqa: E402
from torchtitan.distributed import fsdp  # noqa: E402
from torchtitan.distributed import utils as distributed  # noqa: E402
from torchtitan.models.common.attention import attention  # noqa: E402

RANKS = 2


def attend(query, key, value, mask, scale):
    """With heads before tokens. Gives the output, and the log of each softmax's sum."""
    key, value = (x.float().repeat_interleave(query.shape[-3] // x.shape[-3], -3) for x in (key, value))
    scores = (query.float() @ key.mT * (scale or query.shape[-1] ** -0.5)).masked_fill(~mask, -torch.inf)
    return (scores.softmax(-1) @ value).to(query.dtype), scores.logsumexp(-1)


def varlen(query, key, value, starts, *_, scale, window_size, return_aux=None, **__):
    place = torch.arange(len(query))
    document = torch.bucketize(place, starts, right=True)
    back = place[:, None] - place
    mask = (document[:, None] == document) & (back >= 0) & ((back <= window_size[0]) | (window_size[0] < 0))
    output, sums = attend(*(x.transpose(0, 1) for x in (query, key, value)), mask, scale)
    return (output.transpose(0, 1), sums) if return_aux else output.transpose(0, 1)


def flex(query, key, value, *, block_mask, scale, **_):
    mask = create_mask(block_mask.mask_mod, 1, 1, query.shape[-2], key.shape[-2], "cpu")
    output, sums = attend(query, key, value, mask, scale)
    return output, AuxOutput(lse=sums)


def in_fp32(product):
    """The CPU has no product whose result is wider than its operands."""

    def widened(*operands, out_dtype=None, **options):
        return product(*(x.to(out_dtype or x.dtype) for x in operands), **options)

    return widened


def sum_gradients(model):
    """Gloo has no sum that scales."""
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.set_gradient_divide_factor(1.0)
            module.set_force_sum_reduction_for_comms(True)


def all_to_all(outputs, inputs, group):
    """Gloo takes pieces of different sizes only in one tensor."""
    sizes = [len(piece) for piece in outputs]
    whole = torch.cat(outputs)
    torch.distributed.all_to_all_single(whole, torch.cat(inputs), sizes, [len(piece) for piece in inputs], group)
    for output, piece in zip(outputs, whole.split(sizes), strict=True):
        output.copy_(piece)


def train(rank, folder, port):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    sys.path.insert(0, str(folder))
    config = ConfigLoader().load(["--module", "caravan_plan", "--config", "plan", "--output-dir", str(folder)])
    config.metrics.log_freq = 1
    config.optim.lr_scheduler.warmup_steps = 0
    trainer = config.build()
    losses = []
    trainer.metrics_processor.log = lambda step, loss, *_, **__: losses.append(loss)
    trainer.train()
    if trainer.engine.pp_has_last_stage:
        (folder / f"losses-{rank}.json").write_text(json.dumps(losses))
    torch.distributed.barrier()
    trainer.close()


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def main():
    torch.set_num_threads(1)
    torch.mm, torch.addmm = in_fp32(torch.mm), in_fp32(torch.addmm)
    torch.distributed.all_to_all = all_to_all
    fsdp.disable_fsdp_gradient_division = sum_gradients
    attention._varlen_attn = varlen
    attention.FlexInnerAttention._compiled_flex_attn = staticmethod(flex)
    distributed.set_pg_timeouts = lambda **_: None
    torchtitan.trainer.time = MagicMock(perf_counter=time.perf_counter)  # it sleeps when it is done
    gc.freeze()  # it also collects garbage often, which need not walk all that is imported
    for folder in map(Path, sys.argv[1:]):
        try:
            torch.multiprocessing.start_processes(train, (folder, free_port()), RANKS, start_method="fork")
        except torch.multiprocessing.ProcessRaisedException as error:
            (folder / "error.txt").write_text(str(error))


if __name__ == "__main__":
    main()
