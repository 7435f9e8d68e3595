"""Each command's optional flags, in the groups that commands share. None leaves a flag out."""

from typing import Literal, TypedDict

from caravan._api.choices import (
    Attention,
    Method,
    NumberFormat,
    Offload,
    Optimizer,
    Order,
    Precision,
    Recompute,
    Routing,
    Schedule,
)
from caravan._api.values import (
    Changes,
    Counts,
    File,
    Files,
    Framework,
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


class _Layout(TypedDict, total=False):
    tp: Number
    cp: Number
    pp: Number
    vpp: Number
    ep: Number
    etp: Number
    micro_batch: Number
    zero: int | None
    recompute: Recompute | None
    offload: Offload | None
    schedule: Schedule | None
    order: Order | None
    layers_per_chunk: Counts
    recomputed_per_chunk: Counts
    sequence_parallel: Toggle


class _Software(TypedDict, total=False):
    framework: Framework
    precision: Precision | None
    attention: Attention | None
    dispatch: Literal["flat", "dedup", "as-routed", "auto"] | None
    overlap: Toggle
    selective: Literal["as-needed", "cheap", "feed-forward"] | None
    method: Method | None
    lora_rank: Number
    lora_targets: Names
    routing: Routing | None
    routing_skew: Number
    optimizer: Optimizer | None
    state_precision: Literal["fp32", "bf16", "int8"] | None
    gradient_precision: Literal["fp32", "bf16", "fp16"] | None
    loss_chunks: Number
    no_mtp: Switch
    token_size: Number


class _Step(TypedDict, total=False):
    seq: Number
    global_batch: Number


class _Size(TypedDict, total=False):
    gpus: Number
    nodes: Number


class _Run(TypedDict, total=False):
    tokens: Number
    failure_rate: Number
    checkpoint_time: Time
    restart_time: Time
    spot_trace: File | None
    spot_notice: Time


class _Tariff(TypedDict, total=False):
    gpu_price: Number
    gpu_power: Number


class _Page(TypedDict, total=False):
    html: File | None


class _Planning(_Size, _Step, _Software, _Layout, _Run, _Tariff, _Page, total=False):
    fault_trace: File | None
    fault_trace_nodes: Number
    checkpoint_interval: Time
    spares: Number
    repair_time: Time
    time_limit: Time
    queue_wait: Time
    trace: File | None
    output: File | None


class ModelFlags(TypedDict, total=False):
    seq: Number


class EstimateFlags(_Planning, total=False):
    plan: SavedPlan | None


class PlanFlags(_Planning, total=False):
    top: Number
    exhaustive: Switch
    versus: str | None
    what_if: Switch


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


class DiagnoseFlags(_Size, _Step, _Software, _Layout, total=False):
    step_time: Time
    model: Model | None
    cluster: File | None
    output: File | None
    save_model: File | None


class BalanceFlags(TypedDict, total=False):
    spare_slots: Number
    min_gain: Number


class OffersFlags(TypedDict, total=False):
    refresh: Switch
    exchange_rate: Rates


class RentFlags(OffersFlags, _Step, _Software, _Layout, _Run, _Page, total=False):
    offers: Files
    data: Files
    epochs: Number
    teacher: Model | None
    experiments: Number
    headroom: Number
    compare: Changes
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
    top: Number
    choose: Literal["cheapest", "fastest"] | int | None
    output: File | None
    skypilot: File | None


class OwnFlags(_Page, total=False):
    sacct: File | None
    sacct_gpus: Number


class InferenceFlags(_Tariff, _Page, total=False):
    output_tokens: Number
    concurrency: Number
    request_rate: Number
    time_to_first_token: Time
    time_per_token: Time
    weights: NumberFormat | None
    kv_cache: NumberFormat | None
    max_batch: Number
    tp: Number
    pp: Number
