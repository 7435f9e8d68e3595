"""Each command's optional flags. None leaves a flag out.

Written by python/generate_types.py: do not edit.
"""

from typing import Literal, TypedDict

from caravan._api.values import (
    Changes,
    Counts,
    File,
    Files,
    Model,
    Moment,
    Names,
    Number,
    Quotas,
    Rates,
    SavedPlan,
    Switch,
    Time,
    Toggle,
)

Target = Literal["megatron", "torchtitan", "deepspeed", "trl", "slurm"]


class ModelFlags(TypedDict, total=False):
    seq: Number


class EstimateFlags(TypedDict, total=False):
    gpus: Number
    nodes: Number
    seq: Number
    global_batch: Number
    framework: (
        Literal[
            "automodel",
            "caravan",
            "deepspeed",
            "generic",
            "llm-foundry",
            "megatron",
            "nanotron",
            "torchtitan",
            "torchtune",
            "trl",
        ]
        | File
        | None
    )
    released: str | None
    precision: Literal["bf16", "fp16", "fp8", "fp32", "nvfp4"] | None
    fp8_recipe: Literal["tensorwise", "delayed", "blockwise", "mxfp8"] | None
    attention: Literal["flash", "eager"] | None
    dispatch: Literal["flat", "dedup", "as-routed", "auto", "alltoall", "deepep", "hybridep", "allgather"] | None
    overlap: Toggle
    tp_overlap: Toggle
    ep_overlap: Toggle
    cp_comm: Literal["ring", "all-gather", "all-to-all"] | None
    cuda_graphs: Toggle
    compile: Toggle
    fused_loss: Toggle
    grouped_gemm: Toggle
    permute_fusion: Toggle
    selective: Literal["as-needed", "cheap", "feed-forward"] | None
    recompute_modules: Names
    method: Literal["full", "lora", "qlora"] | None
    lora_rank: Number
    lora_targets: Names
    routing: Literal["balanced", "dropless", "capacity"] | None
    routing_skew: Number
    optimizer: Literal["adamw", "muon", "sgd"] | None
    state_precision: Literal["fp32", "bf16", "int8"] | None
    gradient_precision: Literal["fp32", "bf16", "fp16"] | None
    loss_chunks: Number
    token_size: Number
    no_mtp: Switch
    from_: File | None
    measured: File | None
    plan: SavedPlan | None
    tp: Number
    cp: Number
    pp: Number
    vpp: Number
    ep: Number
    etp: Number
    micro_batch: Number
    zero: Number
    shard_degree: Number
    recompute: Literal["none", "selective", "full"] | None
    offload: Literal["none", "optimizer", "activations", "all"] | None
    sequence_parallel: Toggle
    schedule: Literal["gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v"] | None
    order: Literal["tp-dp-pp", "tp-pp-dp"] | None
    layers_per_chunk: Counts
    recomputed_per_chunk: Counts
    tokens: Number
    failure_rate: Number
    fault_trace: File | None
    fault_trace_nodes: Number
    checkpoint_time: Time
    checkpoint_interval: Time
    restart_time: Time
    spares: Number
    repair_time: Time
    time_limit: Time
    queue_wait: Time
    spot_trace: File | None
    spot_notice: Time
    gpu_price: Number
    gpu_power: Number
    output: File | None
    html: File | None
    trace: File | None


class PlanFlags(TypedDict, total=False):
    gpus: Number
    nodes: Number
    seq: Number
    global_batch: Number
    framework: (
        Literal[
            "automodel",
            "caravan",
            "deepspeed",
            "generic",
            "llm-foundry",
            "megatron",
            "nanotron",
            "torchtitan",
            "torchtune",
            "trl",
        ]
        | File
        | None
    )
    released: str | None
    precision: Literal["bf16", "fp16", "fp8", "fp32", "nvfp4"] | None
    fp8_recipe: Literal["tensorwise", "delayed", "blockwise", "mxfp8"] | None
    attention: Literal["flash", "eager"] | None
    dispatch: Literal["flat", "dedup", "as-routed", "auto", "alltoall", "deepep", "hybridep", "allgather"] | None
    overlap: Toggle
    tp_overlap: Toggle
    ep_overlap: Toggle
    cp_comm: Literal["ring", "all-gather", "all-to-all"] | None
    cuda_graphs: Toggle
    compile: Toggle
    fused_loss: Toggle
    grouped_gemm: Toggle
    permute_fusion: Toggle
    selective: Literal["as-needed", "cheap", "feed-forward"] | None
    recompute_modules: Names
    method: Literal["full", "lora", "qlora"] | None
    lora_rank: Number
    lora_targets: Names
    routing: Literal["balanced", "dropless", "capacity"] | None
    routing_skew: Number
    optimizer: Literal["adamw", "muon", "sgd"] | None
    state_precision: Literal["fp32", "bf16", "int8"] | None
    gradient_precision: Literal["fp32", "bf16", "fp16"] | None
    loss_chunks: Number
    token_size: Number
    no_mtp: Switch
    from_: File | None
    measured: File | None
    headroom: Number
    tp: Number
    cp: Number
    pp: Number
    vpp: Number
    ep: Number
    etp: Number
    micro_batch: Number
    zero: Number
    shard_degree: Number
    recompute: Literal["none", "selective", "full"] | None
    offload: Literal["none", "optimizer", "activations", "all"] | None
    sequence_parallel: Toggle
    schedule: Literal["gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v"] | None
    order: Literal["tp-dp-pp", "tp-pp-dp"] | None
    layers_per_chunk: Counts
    recomputed_per_chunk: Counts
    tokens: Number
    failure_rate: Number
    fault_trace: File | None
    fault_trace_nodes: Number
    checkpoint_time: Time
    checkpoint_interval: Time
    restart_time: Time
    spares: Number
    repair_time: Time
    time_limit: Time
    queue_wait: Time
    spot_trace: File | None
    spot_notice: Time
    gpu_price: Number
    gpu_power: Number
    versus: str | None
    what_if: Switch
    top: Number
    exhaustive: Switch
    output: File | None
    html: File | None
    trace: File | None


class ExportFlags(TypedDict, total=False):
    framework: Literal["caravan", "megatron", "torchtitan", "deepspeed", "trl", "generic"] | None
    job_name: str | None
    account: str | None
    partition: str | None
    qos: str | None
    time: Time
    warning: Time
    requeues: Number
    restarts: Number
    nics: Names
    model: File | None
    data: Files
    out: File | None
    steps: Number


class DiagnoseFlags(TypedDict, total=False):
    step_time: Time
    model: Model | None
    cluster: File | None
    gpus: Number
    nodes: Number
    seq: Number
    global_batch: Number
    framework: (
        Literal[
            "automodel",
            "caravan",
            "deepspeed",
            "generic",
            "llm-foundry",
            "megatron",
            "nanotron",
            "torchtitan",
            "torchtune",
            "trl",
        ]
        | File
        | None
    )
    released: str | None
    precision: Literal["bf16", "fp16", "fp8", "fp32", "nvfp4"] | None
    fp8_recipe: Literal["tensorwise", "delayed", "blockwise", "mxfp8"] | None
    attention: Literal["flash", "eager"] | None
    dispatch: Literal["flat", "dedup", "as-routed", "auto", "alltoall", "deepep", "hybridep", "allgather"] | None
    overlap: Toggle
    tp_overlap: Toggle
    ep_overlap: Toggle
    cp_comm: Literal["ring", "all-gather", "all-to-all"] | None
    cuda_graphs: Toggle
    compile: Toggle
    fused_loss: Toggle
    grouped_gemm: Toggle
    permute_fusion: Toggle
    selective: Literal["as-needed", "cheap", "feed-forward"] | None
    recompute_modules: Names
    method: Literal["full", "lora", "qlora"] | None
    lora_rank: Number
    lora_targets: Names
    routing: Literal["balanced", "dropless", "capacity"] | None
    routing_skew: Number
    optimizer: Literal["adamw", "muon", "sgd"] | None
    state_precision: Literal["fp32", "bf16", "int8"] | None
    gradient_precision: Literal["fp32", "bf16", "fp16"] | None
    loss_chunks: Number
    token_size: Number
    no_mtp: Switch
    tp: Number
    cp: Number
    pp: Number
    vpp: Number
    ep: Number
    etp: Number
    micro_batch: Number
    zero: Number
    shard_degree: Number
    recompute: Literal["none", "selective", "full"] | None
    offload: Literal["none", "optimizer", "activations", "all"] | None
    sequence_parallel: Toggle
    schedule: Literal["gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v"] | None
    order: Literal["tp-dp-pp", "tp-pp-dp"] | None
    layers_per_chunk: Counts
    recomputed_per_chunk: Counts
    output: File | None
    save_model: File | None
    add_to: File | None


class TuneFlags(TypedDict, total=False):
    gpus: Number
    nodes: Number
    seq: Number
    global_batch: Number
    framework: (
        Literal[
            "automodel",
            "caravan",
            "deepspeed",
            "generic",
            "llm-foundry",
            "megatron",
            "nanotron",
            "torchtitan",
            "torchtune",
            "trl",
        ]
        | File
        | None
    )
    released: str | None
    precision: Literal["bf16", "fp16", "fp8", "fp32", "nvfp4"] | None
    fp8_recipe: Literal["tensorwise", "delayed", "blockwise", "mxfp8"] | None
    attention: Literal["flash", "eager"] | None
    dispatch: Literal["flat", "dedup", "as-routed", "auto", "alltoall", "deepep", "hybridep", "allgather"] | None
    overlap: Toggle
    tp_overlap: Toggle
    ep_overlap: Toggle
    cp_comm: Literal["ring", "all-gather", "all-to-all"] | None
    cuda_graphs: Toggle
    compile: Toggle
    fused_loss: Toggle
    grouped_gemm: Toggle
    permute_fusion: Toggle
    selective: Literal["as-needed", "cheap", "feed-forward"] | None
    recompute_modules: Names
    method: Literal["full", "lora", "qlora"] | None
    lora_rank: Number
    lora_targets: Names
    routing: Literal["balanced", "dropless", "capacity"] | None
    routing_skew: Number
    optimizer: Literal["adamw", "muon", "sgd"] | None
    state_precision: Literal["fp32", "bf16", "int8"] | None
    gradient_precision: Literal["fp32", "bf16", "fp16"] | None
    loss_chunks: Number
    token_size: Number
    no_mtp: Switch
    ranks: Number
    measured: File | None
    headroom: Number
    trials: Number
    steps: Number
    data: Files
    arguments: str | None
    trial_time: Time
    gpu_price: Number
    shortlist: Switch
    launcher: str | None
    slurm: Switch
    account: str | None
    partition: str | None
    qos: str | None
    tp: Number
    cp: Number
    pp: Number
    vpp: Number
    ep: Number
    etp: Number
    micro_batch: Number
    zero: Number
    shard_degree: Number
    recompute: Literal["none", "selective", "full"] | None
    offload: Literal["none", "optimizer", "activations", "all"] | None
    sequence_parallel: Toggle
    schedule: Literal["gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v"] | None
    order: Literal["tp-dp-pp", "tp-pp-dp"] | None
    layers_per_chunk: Counts
    recomputed_per_chunk: Counts


class BalanceFlags(TypedDict, total=False):
    spare_slots: Number
    min_gain: Number


class RentFlags(TypedDict, total=False):
    tokens: Number
    data: Files
    epochs: Number
    seq: Number
    global_batch: Number
    teacher: Model | None
    experiments: Number
    headroom: Number
    measured: File | None
    compare: Changes
    offers: Files
    refresh: Switch
    exchange_rate: Rates
    deadline: Moment
    budget: Number
    quota: Quotas
    spot: Toggle
    startup_time: Time
    billing_unit: Time
    billing_minimum: Time
    storage_price: Number
    spot_lifetime: Time
    spot_wait: Time
    spot_trace: File | None
    spot_notice: Time
    failure_rate: Number
    checkpoint_time: Time
    restart_time: Time
    framework: (
        Literal[
            "automodel",
            "caravan",
            "deepspeed",
            "generic",
            "llm-foundry",
            "megatron",
            "nanotron",
            "torchtitan",
            "torchtune",
            "trl",
        ]
        | File
        | None
    )
    released: str | None
    precision: Literal["bf16", "fp16", "fp8", "fp32", "nvfp4"] | None
    fp8_recipe: Literal["tensorwise", "delayed", "blockwise", "mxfp8"] | None
    attention: Literal["flash", "eager"] | None
    dispatch: Literal["flat", "dedup", "as-routed", "auto", "alltoall", "deepep", "hybridep", "allgather"] | None
    overlap: Toggle
    tp_overlap: Toggle
    ep_overlap: Toggle
    cp_comm: Literal["ring", "all-gather", "all-to-all"] | None
    cuda_graphs: Toggle
    compile: Toggle
    fused_loss: Toggle
    grouped_gemm: Toggle
    permute_fusion: Toggle
    selective: Literal["as-needed", "cheap", "feed-forward"] | None
    recompute_modules: Names
    method: Literal["full", "lora", "qlora"] | None
    lora_rank: Number
    lora_targets: Names
    routing: Literal["balanced", "dropless", "capacity"] | None
    routing_skew: Number
    optimizer: Literal["adamw", "muon", "sgd"] | None
    state_precision: Literal["fp32", "bf16", "int8"] | None
    gradient_precision: Literal["fp32", "bf16", "fp16"] | None
    loss_chunks: Number
    token_size: Number
    no_mtp: Switch
    tp: Number
    cp: Number
    pp: Number
    vpp: Number
    ep: Number
    etp: Number
    micro_batch: Number
    zero: Number
    shard_degree: Number
    recompute: Literal["none", "selective", "full"] | None
    offload: Literal["none", "optimizer", "activations", "all"] | None
    sequence_parallel: Toggle
    schedule: Literal["gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v"] | None
    order: Literal["tp-dp-pp", "tp-pp-dp"] | None
    layers_per_chunk: Counts
    recomputed_per_chunk: Counts
    top: Number
    choose: Literal["cheapest", "fastest"] | int | None
    output: File | None
    skypilot: File | None
    html: File | None


class OffersFlags(TypedDict, total=False):
    refresh: Switch
    exchange_rate: Rates


class OwnFlags(TypedDict, total=False):
    sacct: File | None
    sacct_gpus: Number
    html: File | None


class InferenceFlags(TypedDict, total=False):
    output_tokens: Number
    reused_prefix: Number
    concurrency: Number
    request_rate: Number
    time_to_first_token: Time
    time_per_token: Time
    engine: Literal["sglang", "trtllm", "vllm"] | File | None
    weights: Literal["bf16", "fp16", "fp8", "int8", "fp4", "int4"] | None
    kv_cache: Literal["bf16", "fp16", "fp8", "int8", "fp4", "int4"] | None
    max_batch: Number
    tp: Number
    pp: Number
    ep: Number
    disaggregate: Switch
    prefill_tp: Number
    prefill_pp: Number
    prefill_ep: Number
    gpu_price: Number
    gpu_power: Number
    html: File | None


class SizeFlags(TypedDict, total=False):
    flops: Number
    budget: Number
    deadline: Time
    target_loss: Number
    unique_tokens: Number
    served_tokens: Number
    law: Files
    dense: Switch
    vocabulary: Number
    gpus: Number
    nodes: Number
    seq: Number
    global_batch: Number
    framework: (
        Literal[
            "automodel",
            "caravan",
            "deepspeed",
            "generic",
            "llm-foundry",
            "megatron",
            "nanotron",
            "torchtitan",
            "torchtune",
            "trl",
        ]
        | File
        | None
    )
    released: str | None
    precision: Literal["bf16", "fp16", "fp8", "fp32", "nvfp4"] | None
    fp8_recipe: Literal["tensorwise", "delayed", "blockwise", "mxfp8"] | None
    attention: Literal["flash", "eager"] | None
    dispatch: Literal["flat", "dedup", "as-routed", "auto", "alltoall", "deepep", "hybridep", "allgather"] | None
    overlap: Toggle
    tp_overlap: Toggle
    ep_overlap: Toggle
    cp_comm: Literal["ring", "all-gather", "all-to-all"] | None
    cuda_graphs: Toggle
    compile: Toggle
    fused_loss: Toggle
    grouped_gemm: Toggle
    permute_fusion: Toggle
    selective: Literal["as-needed", "cheap", "feed-forward"] | None
    recompute_modules: Names
    method: Literal["full", "lora", "qlora"] | None
    lora_rank: Number
    lora_targets: Names
    routing: Literal["balanced", "dropless", "capacity"] | None
    routing_skew: Number
    optimizer: Literal["adamw", "muon", "sgd"] | None
    state_precision: Literal["fp32", "bf16", "int8"] | None
    gradient_precision: Literal["fp32", "bf16", "fp16"] | None
    loss_chunks: Number
    token_size: Number
    no_mtp: Switch
    measured: File | None
    failure_rate: Number
    fault_trace: File | None
    fault_trace_nodes: Number
    checkpoint_time: Time
    checkpoint_interval: Time
    restart_time: Time
    spares: Number
    repair_time: Time
    time_limit: Time
    queue_wait: Time
    spot_trace: File | None
    spot_notice: Time
    gpu_price: Number
    gpu_power: Number
    out: File | None
    choose: Number
    html: File | None


class WaysFlags(TypedDict, total=False):
    requests: Number
    context: Number
    output_tokens: Number
    time_per_token: Time
    only: Names
    retrieved_tokens: Number
    smaller: Model | None
    tuning_tokens: Number
    distilling_tokens: Number
    pretraining_tokens: Number
    gpu_price: Number
    html: File | None
