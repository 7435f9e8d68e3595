"""The answers of `rent` and `offers`."""

from typing import Literal

from caravan._api.choices import Method, Precision
from caravan._api.plans import Plan, StepColumns
from caravan._api.records import Context, Json, Part, Record, Table


class Skipped(Record):
    reason: str
    rows: int
    example: str


class SourceFile(Record):
    path: str
    examples: bool
    age_s: float
    rows: int
    skipped_rows: int
    skipped = Part[list[Skipped]]()


class Sources(Record):
    files = Part[list[SourceFile]]()
    warnings = Part[list[str]]()


class _Listing(Record):
    provider: str
    instance: str
    accelerator: str
    region: str
    zone: str | None
    market: Literal["on-demand", "spot", "reserved"]
    spot: bool
    node_price_per_hour_usd: float


class _Hardware(Record):
    chip: str
    gpus_per_node: int
    gpu_memory_bytes: int
    host_memory_bytes: int | None
    node_link: str | None
    network_bytes_per_s: float | None


class Machine(_Hardware):
    assumed = Part[list[str]]()


class Offer(_Hardware, _Listing):
    """A node at a price, with the columns of its `machine`, which is an index into the catalog's `machines`."""

    commitment_s: float | None
    nodes_available: int | None
    machine: int

    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        hardware: Json = context["machines"][json["machine"]]
        return hardware


class Catalog(Table[Offer]):
    """The offers, by chip and then by the price of a GPU."""

    offers = Part[list[Offer]]()
    machines = Part[list[Machine]]()
    sources = Part[Sources]()
    _rows = "offers"

    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        return {"machines": json["machines"]}


class Bill(Record):
    training_usd: float
    startup_usd: float
    interruptions_usd: float
    rounding_usd: float
    unused_reservation_usd: float
    storage_usd: float


class _Rented(_Listing):
    chip: str
    nodes: int
    gpus: int
    cost_usd: float
    duration_s: float
    billed_s: float
    waiting_s: float
    goodput: float
    checkpoint_interval_s: float | None
    precision: Precision


class RentOption(StepColumns, _Rented):
    """The whole run on one offer, with the columns of its `plan`."""

    bill = Part[Bill]()
    assumed = Part[list[str]]()
    plan = Part[Plan]()
    _lifts = ("plan", "plan.layout")

    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        return context if json == context["choice"] else {"model": context["model"]}  # the plan file is the choice's


class Rejection(Record):
    reason: str
    offers: int
    provider: str
    instance: str
    accelerator: str
    detail: str


class _Case(Record):
    model: str
    method: Method
    teacher: str | None
    tokens: int
    tokens_estimated: bool
    seq: int
    global_batch: int
    steps: int
    experiments: int
    feasible_offers: int
    cheapest = Part[RentOption | None]()
    fastest = Part[RentOption | None]()

    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        return {**context, "model": json["model"], "choice": json.get("choice")}


class Comparison(_Case):
    """One job of `compare`. Its cost and duration are those of its cheapest option."""

    label: str
    cost_usd: float | None
    duration_s: float | None
    _lifts = ("cheapest",)


class Rental(_Case, Table[RentOption]):
    """The feasible options, cheapest first. If there is none, `rejected` says why."""

    deadline_s: float | None
    deadline: str | None
    options = Part[list[RentOption]]()
    choice = Part[RentOption | None]()
    frontier = Part[list[RentOption]]()
    rejected = Part[list[Rejection]]()
    comparison = Part[list[Comparison]]()
    sources = Part[Sources]()
    _rows = "options"
