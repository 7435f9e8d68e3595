# mypy: disable-error-code="import-not-found,attr-defined"
"""Runs an exported torchtitan config in torchtitan's own engine, as one rank of a fake process group."""

import os
import sys
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import torch_remat
from launch_memory_fake import Attention, fake_tensors
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.distributed.device_mesh import DeviceMesh
from torchtitan.components.data.types import TokenizedTrainingMicrobatch
from torchtitan.config.loader import ConfigLoader
from torchtitan.models.common.attention import attention
from torchtitan.models.common.moe.token_dispatcher import LocalTokenDispatcher
from torchtitan.tools import utils
from torchtitan.training_engine import TrainingEngine


def attend(self: Any, q_THK: Any, k_THK: Any, v_THV: Any, *, out_transform: Any = None, **_: Any) -> Any:
    """torchtitan shards these arguments by their names."""
    out, log_sum = Attention.apply(q_THK, k_THK, v_THV)
    return out if out_transform is None else out_transform(out, log_sum)


def use_stand_ins() -> None:
    """For the rest of the process."""
    for kernel in (
        attention.VarlenInnerAttention,
        attention.FlexInnerAttention,
        attention.SlidingWindowFlexInnerAttention,
    ):
        kernel.forward = attend
        kernel.Config.build_attention_metadata = lambda *_, **__: None
    reorder = LocalTokenDispatcher._local_reorder

    def reorder_evenly(self: Any, tokens: torch.Tensor, scores: torch.Tensor, experts: torch.Tensor) -> Any:
        # The only values that the dispatcher reads are how many rows go to each rank.
        rows = scores.numel()
        FakeTensor.tolist = lambda splits: [rows // len(splits)] * len(splits)
        return reorder(self, tokens, scores, experts)

    LocalTokenDispatcher._local_reorder = reorder_evenly
    for name, module in list(sys.modules.items()):
        if name.startswith("torchtitan.") and getattr(module, "device_type", None) == "cuda":
            module.device_type, module.device_module = "cpu", torch.cpu
    for method in ("__init__", "_flatten"):  # a mesh's ranks need their values
        setattr(DeviceMesh, method, unset_fake_temporarily()(getattr(DeviceMesh, method)))
    utils.get_local_device = lambda: torch.device("cpu")


def measure(launch: Path, gpus: int, micro_batches: int) -> dict[str, Any]:
    os.environ.update(NGPU=str(gpus), LOCAL_RANK="0")
    sys.path.insert(0, str(launch.parent))
    config = ConfigLoader().load(["--module", launch.stem, "--config", "plan"])
    config.comm.backend = "fake"
    config.checkpointer = None  # there are no weights to load
    use_stand_ins()
    with (
        mock.patch("torchtitan.training_engine.build_device_memory_monitor"),
        mock.patch("torchtitan.distributed.utils.set_determinism"),
    ):
        engine = TrainingEngine(
            config, model_config=config.model, max_num_documents=None, output_dir=str(launch.parent)
        )
    engine.parallelism_context.build_mesh()
    with fake_tensors() as tracker:

        def placeholder(like: Any, message: str, requires_grad: bool = False) -> torch.Tensor:
            """torch_remat gives a result that it does not compute again a shape, but no memory."""
            with tracker.pause():
                empty = torch.empty_strided(like.shape, like.stride, dtype=like.dtype, requires_grad=requires_grad)
            tracker.ignore(empty)
            return empty

        torch_remat._api._make_placeholder_tensor = placeholder
        engine.initialize(hf_assets_path=str(launch.parent))
        tokens = torch.zeros(config.training.num_tokens_per_microbatch_per_dp_rank, dtype=torch.int64)
        count = torch.ones((), dtype=torch.int64)
        batch = TokenizedTrainingMicrobatch(
            input=tokens,
            labels=tokens.clone(),
            positions=tokens.clone(),
            padding_mask=tokens.bool(),
            loss_token_counts=count,
            routing_token_counts=count[None],
        )
        for groups in (1, micro_batches):
            tracker.start_step(engine.model_parts[0].parameters(), engine.optim.optimizers)
            engine.forward_backward(
                microbatch_groups=[[batch]] * groups,
                global_loss_token_counts=count,
                global_routing_token_counts=count[None],
            )
            engine.optim_step()
        return tracker.result()
