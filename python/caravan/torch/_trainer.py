"""Lets transformers' Trainer, and those built on it, save and resume a model from `parallelize`.

The Trainer refuses to do so for a sharded model. Trainers of other models are left as they are.
"""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
import transformers
from torch import nn
from torch.distributed.checkpoint import state_dict as states
from transformers.trainer import SCHEDULER_NAME

_FOLDER = "sharded_state"
# By name, so that neither the order nor the grouping of the parameters matters.
_OPTIONS = states.StateDictOptions(flatten_optimizer_state_dict=True, strict=False)


def _trained_state(model: nn.Module) -> dict[str, Any]:
    state = model.state_dict()
    frozen = {name for name, each in model.named_parameters(remove_duplicate=False) if not each.requires_grad}
    return {name: value for name, value in state.items() if name not in frozen}


def _saved_state(checkpoint: str) -> Path:
    folder = Path(checkpoint, _FOLDER)
    if not (folder / ".metadata").exists():
        raise ValueError(
            f"{checkpoint} has no whole {_FOLDER}/, so it was cut short, or saved with save_only_model or without "
            "caravan.torch. To start from its weights, pass it to parallelize"
        )
    return folder


class _ShardedTrainer:
    """Stands before a Trainer's own class."""

    model: nn.Module
    args: Any
    state: Any
    optimizer: Any
    lr_scheduler: Any

    def _plain_optimizer(self) -> torch.optim.Optimizer:
        return getattr(self.optimizer, "optimizer", self.optimizer)

    def _save_optimizer_and_scheduler(self, output_dir: str) -> None:
        optimizer = states.get_optimizer_state_dict(self.model, self._plain_optimizer(), options=_OPTIONS)
        dcp.save({"model": _trained_state(self.model), "optimizer": optimizer}, checkpoint_id=Path(output_dir, _FOLDER))
        if self.args.should_save:
            torch.save(self.lr_scheduler.state_dict(), Path(output_dir, SCHEDULER_NAME))

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: nn.Module | None = None) -> None:
        state = _trained_state(self.model)
        dcp.load({"model": state}, checkpoint_id=_saved_state(resume_from_checkpoint))
        self.model.load_state_dict(state, strict=False)

    def _load_best_model(self) -> None:
        self._load_from_checkpoint(self.state.best_model_checkpoint)

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint is None:
            return
        state = states.get_optimizer_state_dict(self.model, self._plain_optimizer(), options=_OPTIONS)
        dcp.load({"optimizer": state}, checkpoint_id=_saved_state(checkpoint))
        states.set_optimizer_state_dict(self.model, self._plain_optimizer(), state, options=_OPTIONS)
        self.lr_scheduler.load_state_dict(torch.load(Path(checkpoint, SCHEDULER_NAME), weights_only=True))

    def _sync_replicated_trainable_parameters(self, model: nn.Module) -> None:
        """`adopt` has done that."""

    @contextlib.contextmanager
    def _defer_fsdp_gradient_reduction(self) -> Iterator[None]:
        """FSDP goes on reducing after each micro-batch, since a rank would otherwise hold whole gradients."""
        replicas = self.model._caravan.replicas
        replicas.defers = True
        try:
            yield
        finally:
            replicas.defers = False


def _check(args: Any) -> None:
    from accelerate.utils import parse_flag_from_env

    for name, is_on in {
        "FSDP": args.fsdp or parse_flag_from_env("ACCELERATE_USE_FSDP"),
        "DeepSpeed": args.deepspeed or parse_flag_from_env("ACCELERATE_USE_DEEPSPEED"),
        "a parallelism_config": args.parallelism_config,
    }.items():
        if is_on:
            raise ValueError(
                f"a model from caravan.torch.parallelize is sharded already; start the Trainer without {name}"
            )
    if args.world_size != torch.distributed.get_world_size():
        raise ValueError("the Trainer would give all ranks the same data; on CPUs, set use_cpu=True")
    if args.save_only_model and args.load_best_model_at_end:
        raise ValueError("load_best_model_at_end needs the sharded state, which save_only_model leaves out")


@functools.cache
def _sharded(trainer: type) -> type:
    return type(trainer.__name__, (_ShardedTrainer, trainer), {})


@functools.cache
def extend_trainer() -> None:
    plain = transformers.Trainer.__init__

    @functools.wraps(plain)
    def initialize(trainer: Any, *positional: Any, **named: Any) -> Any:
        given = inspect.signature(plain).bind(trainer, *positional, **named)
        model: Any = given.arguments.get("model")
        if not hasattr(model, "_caravan"):
            return plain(trainer, *positional, **named)
        args = given.arguments["args"] = given.arguments.get("args") or transformers.TrainingArguments("tmp_trainer")
        _check(args)
        model._caravan.adopt(model, may_shard=not any(given.arguments.get("optimizers", ())))
        # These read the parameters one by one, and so need the experts in their order.
        if getattr(args, "use_vllm", False) or getattr(args, "sync_ref_model", False):
            model._caravan.balances = False
        trainer.__class__ = _sharded(trainer.__class__)
        saves_only_model, args.save_only_model = args.save_only_model, True
        try:
            return plain(*given.args, **given.kwargs)
        finally:
            args.save_only_model = saves_only_model

    transformers.Trainer.__init__ = initialize
