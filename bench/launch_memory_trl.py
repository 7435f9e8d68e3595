# mypy: disable-error-code="import-not-found,import-untyped,assignment"
"""Runs an exported TRL script's own trainer, as one rank of a fake process group."""

import os
from pathlib import Path
from typing import Any
from unittest import mock

import accelerate
import datasets
import tokenizers
import torch
import transformers
from launch_memory_fake import Attention, fake_tensors
from torch._subclasses.fake_tensor import FakeTensor, unset_fake_temporarily
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.distributed.fsdp._fully_shard import _fsdp_init
from torch.testing._internal.distributed.fake_pg import FakeStore
from transformers.initialization import no_init_weights
from trl.kernels import chunked_logprob


def attend(module: Any, q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, *_: Any, **__: Any) -> tuple[Any, None]:
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else v.dtype
    return Attention.apply(*(part.to(dtype).transpose(1, 2) for part in (q, k, v)))[0], None


def without_weights(folder: str, dtype: str, attn_implementation: str, **options: Any) -> Any:
    experts = {key: value for key, value in options.items() if key == "experts_implementation"}
    with no_init_weights():
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.from_pretrained(folder),
            dtype=getattr(torch, dtype),
            attn_implementation=attn_implementation,
            **experts,
        )
    model.tie_weights()
    model.set_attn_implementation = lambda _: None  # on a CPU, the script would choose another
    return model


def use_stand_ins() -> None:
    """For the rest of the process."""
    for kernel in ("flex_attention", "sdpa"):
        transformers.AttentionInterface.register(kernel, attend)
        transformers.AttentionMaskInterface.register(kernel, lambda *_, **__: None)
    transformers.AutoModelForCausalLM.from_pretrained = without_weights
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1}, unk_token="a"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="b")
    transformers.AutoTokenizer.from_pretrained = lambda *_, **__: tokenizer
    # Module.to swaps fake tensors, which fails, where it would assign real ones.
    torch.utils.swap_tensors = lambda old, new: setattr(old, "data", new.data)
    _fsdp_init.init_device_mesh = unset_fake_temporarily()(_fsdp_init.init_device_mesh)
    # On a GPU these work in place.
    chunked_logprob._forward_tile = chunked_logprob._backward_tile = chunked_logprob._addmm_fp32 = lambda *_, **__: None
    # DDP agrees on shapes and on the order of its buckets by reading tensors. Neither changes their size.
    torch.distributed.Reducer._rebuild_buckets = lambda _: False
    replicate = torch.nn.parallel.DistributedDataParallel.__init__

    def replicate_alone(model: Any, *arguments: Any, **options: Any) -> None:
        replicate(model, *arguments, **options, init_sync=False)
        model.register_comm_hook(None, noop_hook)

    torch.nn.parallel.DistributedDataParallel.__init__ = replicate_alone
    # accelerate tells weights apart by their addresses.
    FakeTensor.data_ptr = lambda tensor: tensor.untyped_storage()._cdata << 4
    start = accelerate.state.AcceleratorState.__init__

    def with_fsdp(
        state: Any, *arguments: Any, fsdp_plugin: Any = None, parallelism_config: Any = None, **options: Any
    ) -> None:
        """accelerate starts FSDP only on accelerators."""
        start(state, *arguments, fsdp_plugin=fsdp_plugin, **options)
        if fsdp_plugin is not None:
            fsdp_plugin.cpu_ram_efficient_loading = False
            fsdp_plugin.set_mixed_precision(state.mixed_precision)
            state.fsdp_plugin, state.distributed_type = fsdp_plugin, accelerate.DistributedType.FSDP
        if parallelism_config is not None:
            state.parallelism_config = parallelism_config
            with unset_fake_temporarily():
                state.device_mesh = parallelism_config.get_device_mesh("cpu")

    accelerate.state.AcceleratorState.__init__ = with_fsdp


def measure(launch: Path, gpus: int, micro_batches: int) -> dict[str, Any]:
    """The model's config.json lies beside the script."""
    if gpus > 1:
        os.environ.update(WORLD_SIZE=str(gpus), LOCAL_WORLD_SIZE=str(gpus), RANK="0", LOCAL_RANK="0")
        os.environ.update(MASTER_ADDR="localhost", OMP_NUM_THREADS="1")
        torch.distributed.init_process_group("fake", store=FakeStore(), rank=0, world_size=gpus)
    use_stand_ins()
    transformers.logging.set_verbosity_error()
    script: dict[str, Any] = {"__name__": "train"}
    exec(launch.read_text(), script)
    args = script["settings"](
        str(launch.parent), use_cpu=True, max_steps=2, save_strategy="no", logging_strategy="no", disable_tqdm=True
    )
    args.distributed_state.device = args.__dict__["_setup_devices"] = torch.device("cpu")  # without an index
    if args.fsdp:
        args.distributed_state.distributed_type = accelerate.DistributedType.FSDP
    datasets.disable_progress_bars()
    args.gradient_accumulation_steps = micro_batches
    rows = args.per_device_train_batch_size
    data = datasets.Dataset.from_dict({"input_ids": [[0] * args.max_length] * rows * micro_batches * gpus})
    with fake_tensors() as tracker:
        run = script["trainer"](str(launch.parent), data, args)
        with unset_fake_temporarily():
            batch = run.data_collator(list(run.train_dataset.select(range(rows))))

        def next_step(*_: Any) -> tuple[list[dict[str, Any]], int]:
            tracker.start_step(run.model.parameters(), [run.optimizer])
            return [dict(batch) for _ in range(micro_batches)], 1

        run.get_batch_samples = next_step
        with mock.patch.object(run, "log"):
            run.train()
        return tracker.result()
