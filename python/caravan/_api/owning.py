"""The answers of `own` and `inference`."""

from typing import Literal

from caravan._api.records import Part, Record, Table


class _Ledger(Record):
    total_usd: float
    servers_usd: float
    network_usd: float
    storage_usd: float
    plant_usd: float
    building_usd: float
    land_usd: float
    power_usd: float
    cooling_usd: float
    space_usd: float
    staff_usd: float
    support_usd: float
    replacements_usd: float
    other_usd: float
    reservation_usd: float
    on_demand_usd: float
    depreciation_usd: float
    cost_of_capital_usd: float
    purchases_usd: float
    fleet_gpu_hours: float
    used_gpu_hours: float
    rented_gpu_hours: float
    energy_kwh: float


class _Fleet(Record):
    year: int
    nodes: int
    gpus: int
    peak_demand_gpus: float
    book_value_usd: float


class Year(_Ledger, _Fleet):
    """One option's fleet and costs in one year."""


class WorkloadCost(Record):
    name: str
    kind: str
    speed_is_predicted: bool
    run_gpu_hours: float
    total_gpu_hours: float
    total_usd: float
    per_successful_run_usd: float | None
    per_million_tokens_usd: float | None


class _Outcome(Record):
    name: str
    kind: Literal["owned", "reserved", "on-demand"]
    per_used_gpu_hour_usd: float | None
    per_completed_job_usd: float | None
    utilisation: float | None
    break_even_utilisation: float | None
    saving: float | None
    idle_usd: float
    present_value_usd: float


class OwnOption(_Ledger, _Outcome):
    """A quote or a rental, over all the years."""

    years = Part[list[Year]]()
    workloads = Part[list[WorkloadCost]]()


class Swing(Record):
    input: str
    cost_change = Part[list[float | None]]()
    saving = Part[list[float | None]]()


class Sensitivity(Record):
    option: str
    swing: float
    inputs = Part[list[Swing]]()


class Accounts(Record):
    jobs: int
    completed_jobs: int
    steps: int
    other_jobs: int
    unreadable_rows: int
    repeated_rows: int
    span_s: float
    completed_gpu_hours: float
    failed_gpu_hours: float
    stopped_gpu_hours: float
    running_gpu_hours: float
    utilisation: float
    failed_share: float


class Ownership(Table[OwnOption]):
    """A site's quotes and rentals, side by side."""

    name: str
    years: int
    utilisation: float
    failed_share: float
    options = Part[list[OwnOption]]()
    sensitivity = Part[Sensitivity]()
    sacct = Part[Accounts | None]()
    defaults = Part[list[str]]()
    _rows = "options"


class Deployment(Record):
    """One shape of replica. If it does not serve, `obstacle` says why, and it has no times or costs."""

    serves: bool
    obstacle: str | None
    gpus: int
    replicas: int
    tp: int
    pp: int
    batch: int
    room_for_requests: int
    weights_per_gpu_bytes: int
    kv_cache_per_gpu_bytes: int
    time_to_first_token_s: float | None
    time_per_token_s: float | None
    latency_s: float | None
    requests_per_s: float | None
    output_tokens_per_s: float | None
    cost_per_request_usd: float | None
    cost_per_million_tokens_usd: float | None
    energy_per_request_kwh: float | None
    energy_per_million_tokens_kwh: float | None


class CacheSize(Record):
    context: int
    kv_cache_bytes: int


class Serving(Deployment):
    """The best deployment. `options` holds them all, best first."""

    model: str
    accelerator: str
    context: int
    prompt_tokens: int
    output_tokens: int
    weights_bytes: int
    kv_cache_per_request_bytes: int
    gpu_price_per_hour_usd: float
    caveat: str
    options = Part[list[Deployment]]()
    kv_cache_by_context = Part[list[CacheSize]]()
    assumed = Part[list[str]]()
