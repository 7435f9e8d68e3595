"""The answers of `estimate`, `plan`, `diagnose` and `balance`."""

from typing import Literal

from caravan._api.choices import Attention, Method, Optimizer, Precision, Routing
from caravan._api.plans import Layout, Phases, Plan
from caravan._api.records import Context, Json, Part, Record, Table


class Job(Record):
    gpus: int
    seq: int
    global_batch: int


class Software(Record):
    framework: str
    precision: Precision
    attention: Attention
    overlap: bool
    method: Method
    routing: Routing
    optimizer: Optimizer


class Remedy(Record):
    """A change that lets the job fit."""

    change: str
    job = Part[Job]()
    plan = Part[Plan]()

    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        return {**context, "plan_file": None}  # the change may be to the software


class Bottleneck(Record):
    cause: str
    time_s: float
    share: float
    link: str | None
    slowest_stage: int
    stage_imbalance: float
    fullest_stage: int


class WhatIf(Record):
    change: Literal["bandwidth", "memory"]
    link: str | None
    factor: float
    step_time_s: float
    speedup: float
    searched: bool
    flags: str
    layout = Part[Layout]()


class Versus(Record):
    verdict: Literal["illegal", "does_not_fit", "tie", "slower", "faster"]
    rule: str | None
    gap_s: float | None
    shortfall_bytes: int | None
    flags: str | None
    phase_gaps = Part[Phases | None]()
    plan = Part[Plan | None]()


class ScalePoint(Record):
    gpus: int
    efficiency: float | None
    cause: str | None
    step_time_s: float | None
    mfu: float | None
    plan = Part[Plan | None]()
    _lifts = ("plan",)


class Operation(Record):
    name: str
    routed: bool
    time_s: float
    saved_bytes: int


class _Explained(Record):
    hardware_backed: bool
    job = Part[Job]()
    software = Part[Software]()
    bottleneck = Part[Bottleneck]()
    what_ifs = Part[list[WhatIf]]()
    findings = Part[list[str]]()
    assumptions = Part[list[str]]()
    warnings = Part[list[str]]()
    remedies = Part[list[Remedy]]()

    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        return {**super()._widen(json, context), "model": json["model"], "cluster": json["cluster"]}


class Estimate(_Explained, Plan):
    """One layout's plan, with its explanation."""

    seq: int
    global_batch: int
    operations = Part[list[Operation]]()
    _lifts = (*Plan._lifts, "job")


class Ranking(_Explained, Table[Plan]):
    """The plans, best first, or the nearest misses if none fits."""

    model: str
    cluster: str
    fewest_gpus: int | None
    plans = Part[list[Plan]]()
    ties = Part[list[int]]()
    versus = Part[Versus | None]()
    scaling = Part[list[ScalePoint] | None]()
    _rows = "plans"


class Spikes(Record):
    count: int
    lost: float
    period_steps: int | None


class Timer(Record):
    name: str
    time_s: float


class _Speed(Record):
    step_time_s: float
    tokens_per_s: float | None
    mfu: float | None


class Measured(_Speed):
    basis: str
    unmasked_mfu: float | None
    logged_mfu: float | None
    logged_flops_per_gpu_per_s: float | None
    reports: int
    warm_up_reports: int
    restarts: int
    drift: float
    peak_allocated_bytes: int | None
    peak_reserved_bytes: int | None
    spikes = Part[Spikes]()
    timers = Part[list[Timer]]()


class Better(Record):
    gain: float
    plan = Part[Plan]()


class Calibration(Record):
    path: str
    factor: float
    scaled: str


class Diagnosis(_Speed):
    """A real run beside its prediction. The columns of speed are the measured ones."""

    format: str | None
    within_range: bool | None
    unexplained_s: float | None
    measured = Part[Measured]()
    predicted = Part[Plan | None]()
    findings = Part[list[str]]()
    better = Part[Better | None]()
    calibration = Part[Calibration | None]()
    # Dictionaries, because `from` is among their keys.
    inputs = Part[list[dict[str, str]]]()
    missing = Part[list[str]]()
    notes = Part[list[str]]()
    assumptions = Part[list[str]]()
    _lifts = ("measured",)


class BalancedLayer(Record):
    """Where one layer's experts go."""

    layer: int | str
    imbalance_before: float
    imbalance_after: float
    experts_moved: int
    copies: int
    placement = Part[list[list[int]]]()


class Balance(Table[BalancedLayer]):
    """A placement for each layer."""

    experts: int
    ep: int
    spare_slots: int
    layers = Part[list[BalancedLayer]]()
    _rows = "layers"
