"""Takes launches through the start of pretrain_gpt.py, as far as a CPU allows.

It reads a launch from each line of its input, and prints "answer:" and a line of JSON. Being a process of its own keeps
its stand-ins from the other frameworks' tests.
"""

# ruff: noqa: E402

import contextlib
import json
import os
import sys
import traceback
import typing
from unittest.mock import MagicMock, patch

import gpu_packages
import torch
import typing_extensions
from torch.testing._internal.distributed.fake_pg import FakeStore

if sys.version_info < (3, 12):
    typing.override = typing_extensions.override
gpu_packages.install()

from megatron.core import parallel_state
from megatron.core.distributed.fsdp.mcore_adapter_v1 import FullyShardedDataParallelV1
from megatron.core.optimizer import get_megatron_optimizer
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.training import argument_utils, arguments
from megatron.training.models.dist_utils import build_virtual_pipeline_stages
from megatron.training.models.gpt import GPTModelBuilder
from megatron.training.vocab_utils import build_tokenizer_and_pad_vocab_size


class InPlaceOfCuda(torch.overrides.TorchFunctionMode):
    def __init__(self, device):
        super().__init__()
        self.device = device

    def __torch_function__(self, function, _, args=(), kwargs=None):
        if function is torch.Tensor.cuda:
            return args[0]
        if function is torch.Tensor.type and len(args) == 1:
            return function(*args).replace("torch.", "torch.cuda.")
        if str((kwargs or {}).get("device")).startswith(("cuda", "0")):
            kwargs["device"] = self.device
        if function is torch.Tensor.to and len(args) > 1 and str(args[1]).startswith(("cuda", "0")):
            args = (args[0], self.device, *args[2:])
        return function(*args, **(kwargs or {}))


@contextlib.contextmanager
def gpu(major):
    properties = MagicMock(major=major, minor=0, total_memory=1 << 40)
    no_offloading = patch("megatron.core.transformer.transformer_block.get_cpu_offload_context", None)
    with (
        no_offloading,
        patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            current_device=lambda: 0,
            memory_allocated=lambda *_: 0,
            memory_reserved=lambda *_: 0,
            is_current_stream_capturing=lambda: False,
            get_device_capability=lambda *_: (major, 0),
            get_device_properties=lambda *_: properties,
            **{
                name: MagicMock()
                for name in ("Stream", "Event", "stream", "current_stream", "synchronize", "empty_cache")
            },
        ),
    ):
        yield


def configure(words):
    with patch.object(sys, "argv", ["pretrain_gpt.py", *words]):
        args = arguments.validate_args(arguments.parse_args())
    config = argument_utils.pretrain_cfg_container_from_args(args, argument_utils.gpt_config_from_args(args))
    config.finalize()
    build_tokenizer_and_pad_vocab_size(
        config.tokenizer, args.make_vocab_size_divisible_by, args.tensor_model_parallel_size
    )
    argument_utils.resolve_tokenizer_vocab_size(config)
    config.model.transformer.perform_initialization = False  # it would need CUDA's generators
    return args, config


@contextlib.contextmanager
def as_rank(args, rank):
    torch.distributed.init_process_group("fake", store=FakeStore(), rank=rank, world_size=args.world_size)
    try:
        parallel_state.initialize_model_parallel(
            args.tensor_model_parallel_size,
            args.pipeline_model_parallel_size,
            args.virtual_pipeline_model_parallel_size,
            context_parallel_size=args.context_parallel_size,
            expert_model_parallel_size=args.expert_model_parallel_size,
            expert_tensor_parallel_size=args.expert_tensor_parallel_size,
            num_distributed_optimizer_instances=args.num_distributed_optimizer_instances,
            order="tp-cp-ep-pp-dp" if args.use_tp_pp_dp_mapping else "tp-cp-ep-dp-pp",
            create_gloo_process_groups=False,
        )
        yield ProcessGroupCollection.use_mpu_process_groups()
    finally:
        with patch("megatron.core.extensions.transformer_engine._te_autocast_depth", lambda: 0):
            parallel_state.destroy_model_parallel()
        torch.distributed.destroy_process_group()


def whole_size(args, name, parameter):
    """Of which this rank has a part."""
    if ".experts." in name:
        return parameter.numel() * args.expert_model_parallel_size * args.expert_tensor_parallel_size
    return parameter.numel() * (
        args.tensor_model_parallel_size if getattr(parameter, "tensor_model_parallel", False) else 1
    )


def build(args, config):
    """Builds each stage on its first rank."""
    stages = args.pipeline_model_parallel_size
    stride = args.tensor_model_parallel_size if args.use_tp_pp_dp_mapping else args.world_size // stages
    layers, parameters, tables = {}, 0, {}
    for stage in range(stages):
        with as_rank(args, stage * stride) as groups, torch.device("meta"), InPlaceOfCuda("meta"):
            chunks = build_virtual_pipeline_stages(
                GPTModelBuilder(config.model).build_model, groups, args.virtual_pipeline_model_parallel_size
            )
        for index, chunk in enumerate(chunks):
            layers[index * stages + stage] = len(chunk.decoder.layers)
            for name, parameter in chunk.named_parameters():
                if name in ("embedding.word_embeddings.weight", "output_layer.weight"):
                    # Several stages may hold copies of these.
                    tables[name if args.untie_embeddings_and_output_weights else "tied"] = parameter.shape[1]
                else:
                    parameters += whole_size(args, name, parameter)
    return {
        "layers_per_chunk": [layers[chunk] for chunk in sorted(layers)],
        "parameters": parameters + sum(tables.values()) * args.vocab_size,
    }


def wrap(args, config):
    """Gives the first rank's model its buffers of gradients, or its FSDP, and its optimizer."""
    no_generators = patch.object(FullyShardedDataParallelV1, "sync_rng_states_across_tp_group")
    with as_rank(args, 0) as groups, InPlaceOfCuda("cpu"), no_generators:
        chunks = GPTModelBuilder(config.model).build_distributed_models(
            groups,
            config.ddp,
            use_megatron_fsdp=config.ddp.use_megatron_fsdp,
            data_parallel_random_init=False,
            use_layer_wise_distributed_optimizer=config.optimizer.use_layer_wise_distributed_optimizer,
            layer_wise_param_layout=config.optimizer.layer_wise_param_layout,
        )
        get_megatron_optimizer(config.optimizer, chunks, use_gloo_process_groups=False)


def start(launch):
    with patch.dict(os.environ, launch["environment"]), gpu(launch["major"]):
        args, config = configure(launch["words"])
        built = build(args, config) if "build" in launch["steps"] else {}
        if "wrap" in launch["steps"]:
            wrap(args, config)
    return built | {"args": vars(args), "transformer": vars(config.model.transformer), "ddp": vars(config.ddp)}


def main():
    for line in sys.stdin:
        try:
            answer = start(json.loads(line))
        except (Exception, SystemExit):
            answer = {"error": traceback.format_exc()}
        print("\nanswer:", json.dumps(answer, default=str), flush=True)


if __name__ == "__main__":
    main()
