"""A model's counts, a plan and its launch."""

import os
from pathlib import Path
from typing import Any, ClassVar

from caravan._api.choices import Offload, Order, Recompute, Schedule, Target
from caravan._api.errors import InputError
from caravan._api.plan_file import plan_file_for
from caravan._api.records import Context, Json, Part, Record


class ModelCounts(Record):
    """A model's parameters, FLOPs and KV cache."""

    name: str
    model_type: str
    layers: int
    parameters: int
    active_parameters: int
    expert_parameters: int
    predictors: int
    predictor_parameters: int
    seq: int
    flops_per_token: float
    unmasked_flops_per_token: float
    kv_cache_bytes_per_token: int
    left_out = Part[list[str]]()


class LayoutColumns(Record):
    tp: int
    cp: int
    pp: int
    vpp: int
    ep: int
    etp: int
    dp: int
    micro_batch: int
    zero: int
    recompute: Recompute
    offload: Offload
    sequence_parallel: bool
    schedule: Schedule
    order: Order


class Layout(LayoutColumns):
    """How a job is split among its GPUs."""

    layers_per_stage = Part[list[int]]()
    layers_per_chunk = Part[list[int]]()
    recomputed_per_chunk = Part[list[int]]()


class Stage(Record):
    """The memory of one pipeline rank."""

    layers: int
    in_flight: int
    state_bytes: int
    weight_bytes: int
    gradient_bytes: int
    optimizer_bytes: int
    activation_bytes: int
    logit_bytes: int
    gathered_bytes: int
    buffer_bytes: int
    workspace_bytes: int
    allocated_bytes: int
    reserved_bytes: int
    runtime_bytes: int
    host_bytes: int


class Phases(Record):
    """Where a step's time goes."""

    data_s: float
    forward_s: float
    backward_s: float
    all_to_all_s: float
    pipeline_wait_s: float
    gradient_sync_s: float
    optimizer_s: float
    tensor_parallel_s: float
    context_parallel_s: float
    sharding_s: float
    offload_s: float
    host_s: float
    stragglers_s: float
    balance_s: float


class RoutingMargin(Record):
    balanced_rows: float
    assumed_skew: float
    worst_skew: float
    skew_limit: float | None


class RunColumns(Record):
    duration_s: float | None
    goodput: float | None
    gpu_hours: float | None
    energy_kwh: float | None
    cost_usd: float | None


class Run(RunColumns):
    """The whole run, with its failures. A figure that is infinite is None, as in a run that never `ends`."""

    tokens: int
    steps: int
    ends: bool
    mtbf_s: float | None
    checkpoint_interval_s: float | None
    node_hours: float | None
    gpu_price_per_hour_usd: float
    cost_per_million_tokens_usd: float | None
    work_s: float
    saving_s: float | None
    lost_work_s: float | None
    restarting_s: float | None
    stalled_s: float | None
    waiting_s: float | None
    failures: float | None
    preemptions: float | None
    restarts: float | None
    queue_turns: float | None
    failures_per_1000_node_days: float
    checkpoint_time_s: float
    restart_time_s: float
    repair_time_s: float
    stalled_without_spares_s: float | None
    checkpoint_bytes: int
    spares_needed: int
    duration_range_s = Part[list[float | None]]()
    assumed = Part[list[str]]()


class StepColumns(LayoutColumns):
    step_time_s: float
    tokens_per_s: float
    mfu: float
    fits: bool
    headroom_bytes: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int


class _Subject(Record):
    model: str | None
    cluster: str | None
    gpus: int


class Plan(RunColumns, StepColumns, _Subject):
    """A layout with its predicted time and memory. The columns from `run` are None without `tokens`."""

    recomputes_feed_forward: bool
    layout = Part[Layout]()
    step_time_range_s = Part[list[float]]()
    phases = Part[Phases]()
    routing = Part[RoutingMargin | None]()
    stages = Part[list[Stage]]()
    run = Part[Run | None]()
    _lifts: ClassVar[tuple[str, ...]] = ("layout", "run")

    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        layout = json["layout"]
        return {**context, "gpus": layout["tp"] * layout["cp"] * layout["pp"] * layout["dp"]}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the plan file that `export`, `estimate` and `caravan train --plan` read."""
        Path(path).expanduser().write_bytes(self._file())

    def _file(self) -> bytes:
        written: bytes | None = self._context.get("plan_file")
        if written is None:
            raise InputError(
                "this plan has no plan file: get it from plan() or estimate(), or pick its offer with rent(choose=...)"
            )
        return plan_file_for(self.json, self.gpus, written)


class Launch(Record):
    """A launch for another framework. `arguments` and `environment` are Megatron's, and `config` is DeepSpeed's."""

    target: Target
    text: str
    notes = Part[list[str]]()
    arguments = Part[list[str] | None]()
    environment = Part[dict[str, str] | None]()
    config = Part[dict[str, Any] | None]()

    def __str__(self) -> str:
        return self.text
