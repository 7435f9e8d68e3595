"""The answers of the commands.

Written by python/generate_types.py: do not edit.
"""

from typing import Any, ClassVar, Literal

from caravan._api import behaviour
from caravan._api.records import Part, Record, Table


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


class Layout(Record):
    """How a job is split among its GPUs."""

    tp: int
    cp: int
    pp: int
    vpp: int
    ep: int
    etp: int
    micro_batch: int
    zero: int
    shard_degree: int
    recompute: Literal["none", "selective", "full"]
    offload: Literal["none", "optimizer", "activations", "all"]
    sequence_parallel: bool
    schedule: Literal["gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v"]
    order: Literal["tp-dp-pp", "tp-pp-dp"]
    dp: int
    layers_per_chunk = Part[list[int]]()
    recomputed_per_chunk = Part[list[int]]()
    layers_per_stage = Part[list[int]]()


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


class Run(Record):
    """The whole run, with its failures. A figure that is infinite is None, as in a run that never `ends`."""

    tokens: int
    steps: int
    ends: bool
    duration_s: float | None
    goodput: float | None
    mtbf_s: float | None
    checkpoint_interval_s: float | None
    energy_kwh: float | None
    node_hours: float | None
    gpu_hours: float | None
    gpu_price_per_hour_usd: float
    cost_usd: float | None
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


class Software(Record):
    framework: str
    released: str | None
    precision: Literal["bf16", "fp16", "fp8", "fp32", "nvfp4"]
    fp8_recipe: Literal["tensorwise", "delayed", "blockwise", "mxfp8"] | None
    attention: Literal["flash", "eager"]
    dispatch: Literal["flat", "dedup", "as-routed", "auto", "alltoall", "deepep", "hybridep", "allgather"] | None
    overlap: bool
    tp_overlap: bool | None
    ep_overlap: bool | None
    cp_comm: Literal["ring", "all-gather", "all-to-all"] | None
    cuda_graphs: bool | None
    compile: bool | None
    fused_loss: bool | None
    grouped_gemm: bool | None
    permute_fusion: bool | None
    selective: Literal["as-needed", "cheap", "feed-forward"]
    method: Literal["full", "lora", "qlora"]
    lora_rank: int
    routing: Literal["balanced", "dropless", "capacity"]
    routing_skew: float | None
    optimizer: Literal["adamw", "muon", "sgd"]
    state_precision: Literal["fp32", "bf16", "int8"] | None
    gradient_precision: Literal["fp32", "bf16", "fp16"] | None
    loss_chunks: int | None
    token_size_bytes: int
    recompute_modules = Part[
        list[Literal["core_attn", "layernorm", "mla_up_proj", "moe_act", "mlp", "moe", "shared_experts"]]
    ]()
    lora_targets = Part[list[str]]()


class Operation(Record):
    name: str
    routed: bool
    time_s: float
    saved_bytes: int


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


class Job(Record):
    gpus: int
    seq: int
    global_batch: int


class Plan(behaviour.Plan):
    """A layout with its predicted time and memory."""

    tp: int
    cp: int
    pp: int
    vpp: int
    ep: int
    etp: int
    micro_batch: int
    zero: int
    shard_degree: int
    recompute: Literal["none", "selective", "full"]
    offload: Literal["none", "optimizer", "activations", "all"]
    sequence_parallel: bool
    schedule: Literal["gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v"]
    order: Literal["tp-dp-pp", "tp-pp-dp"]
    dp: int
    fits: bool
    step_time_s: float
    tokens_per_s: float
    mfu: float
    tokens_per_gpu_per_s: float
    flops_per_gpu_per_s: float
    headroom_bytes: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    recomputes_feed_forward: bool
    duration_s: float | None
    goodput: float | None
    gpu_hours: float | None
    energy_kwh: float | None
    cost_usd: float | None
    layout = Part[Layout]()
    step_time_range_s = Part[list[float]]()
    phases = Part[Phases]()
    routing = Part[RoutingMargin | None]()
    stages = Part[list[Stage]]()
    run = Part[Run | None]()
    software = Part[Software | None]()
    _lifts: ClassVar[tuple[str, ...]] = ("layout", "run")


class MeasuredRun(Record):
    """A run of the user's, as it was predicted without those runs and with them."""

    where: str
    layout: str
    step_time_s: float | None
    oom: bool
    before_s: float
    after_s: float
    fitted_before: bool
    fits_after: bool


class Learnt(Record):
    """What the user's runs taught. Each factor multiplies a time or a size."""

    factors = Part[dict[str, float]]()
    findings = Part[list[str]]()
    runs = Part[list[MeasuredRun]]()
    notes = Part[list[str]]()


class Remedy(behaviour.Remedy):
    """A change that lets the job fit."""

    change: str
    job = Part[Job]()
    plan = Part[Plan]()


class Change(Record):
    """Of one of a framework's own arguments. Null means left out, and a switch has an empty value."""

    argument: str
    old: str | None
    new: str | None


class FasterSetting(Record):
    """A setting that would shorten the step, and change nothing else."""

    flags: str
    step_time_s: float
    changes = Part[list[Change]]()


class GivenLaunch(Record):
    """The launch that was read, and what to change in it."""

    path: str
    unread = Part[list[str]]()
    plan = Part[Plan | None]()
    changes = Part[list[Change]]()
    faster_settings = Part[list[FasterSetting]]()


class Versus(Record):
    verdict: Literal["illegal", "does_not_fit", "tie", "slower", "faster"]
    rule: str | None
    gap_s: float | None
    shortfall_bytes: int | None
    flags: str | None
    phase_gaps = Part[Phases | None]()
    plan = Part[Plan | None]()


class Contender(Record):
    """A framework's best plan, or why it has none."""

    framework: str
    refusal: str | None
    plan = Part[Plan | None]()


class ScalePoint(Record):
    """The best plan at one size."""

    gpus: int
    efficiency: float | None
    cause: str | None
    step_time_s: float | None
    mfu: float | None
    plan = Part[Plan | None]()
    _lifts: ClassVar[tuple[str, ...]] = ("plan",)


class Ranking(behaviour.Ranking, Table[Plan]):
    """The plans, best first, or the nearest misses if none fits."""

    model: str
    cluster: str
    hardware_backed: bool
    launch_refusal: str | None
    headroom: float
    fewest_gpus: int | None
    plans = Part[list[Plan]]()
    software = Part[Software]()
    ties = Part[list[int]]()
    versus = Part[Versus | None]()
    bottleneck = Part[Bottleneck]()
    what_ifs = Part[list[WhatIf]]()
    findings = Part[list[str]]()
    job = Part[Job]()
    unmeasured = Part[list[str]]()
    best_measured = Part[Plan | None]()
    learnt = Part[Learnt | None]()
    assumptions = Part[list[str]]()
    warnings = Part[list[str]]()
    remedies = Part[list[Remedy]]()
    launch = Part[GivenLaunch | None]()
    frameworks = Part[list[Contender]]()
    scaling = Part[list[ScalePoint] | None]()
    _rows = "plans"


class Launch(behaviour.Launch):
    """A launch for another framework. `arguments` and `environment` are Megatron's, and `config` is DeepSpeed's."""

    target: Literal["megatron", "torchtitan", "deepspeed", "trl", "slurm"]
    text: str
    framework: Literal["caravan", "megatron", "torchtitan", "deepspeed", "trl", "generic"] | None
    arguments = Part[list[str] | None]()
    environment = Part[dict[str, str] | None]()
    config = Part[dict[str, Any] | None]()
    notes = Part[list[str]]()


class Spikes(Record):
    count: int
    lost: float
    period_steps: int | None


class Timer(Record):
    name: str
    time_s: float


class Measured(Record):
    step_time_s: float
    tokens_per_s: float | None
    mfu: float | None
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


class Diagnosis(Record):
    """A real run beside its prediction. The columns of speed are the measured ones."""

    format: (
        Literal[
            "megatron-lm",
            "megatron-deepspeed",
            "primus",
            "torchtitan",
            "caravan",
            "nemo",
            "megatron-bridge",
            "transformers",
        ]
        | None
    )
    step_time_s: float | None
    tokens_per_s: float | None
    mfu: float | None
    oom: bool
    within_range: bool | None
    unexplained_s: float | None
    added_to: str | None
    measured = Part[Measured | None]()
    predicted = Part[Plan | None]()
    findings = Part[list[str]]()
    better = Part[Better | None]()
    changes = Part[list[Change]]()
    faster_settings = Part[list[FasterSetting]]()
    calibration = Part[Calibration | None]()
    inputs = Part[list[dict[str, Any]]]()
    missing = Part[list[str]]()
    notes = Part[list[str]]()
    assumptions = Part[list[str]]()
    _lifts: ClassVar[tuple[str, ...]] = ("measured",)


class Trial(Record):
    """A layout that was run for a few steps."""

    number: int
    layout: str
    flags: str
    predicted_s: float | None
    step_time_s: float | None
    peak_reserved_bytes: int | None
    status: Literal["ran", "out of memory", "crashed", "hung", "planned"]
    script: str


class TrialsCost(Record):
    """What the trials that were still to run were predicted to take, and at most."""

    trials: int
    gpu_hours: float
    most_gpu_hours: float
    cost_usd: float | None
    most_cost_usd: float | None


class Tuning(Table[Trial]):
    """The trials, and the best of them."""

    best_trial: int | None
    ended_by: Literal["trials", "gain", "layouts", "failures", "shortlist"]
    trials = Part[list[Trial]]()
    plan = Part[Plan | None]()
    cost = Part[TrialsCost]()
    learnt = Part[Learnt | None]()
    notes = Part[list[str]]()
    _rows = "trials"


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


class Bill(Record):
    training_usd: float
    startup_usd: float
    interruptions_usd: float
    rounding_usd: float
    unused_reservation_usd: float
    storage_usd: float


class RentOption(behaviour.RentOption):
    """The whole run on one offer, with the columns of its `plan`."""

    provider: str
    instance: str
    accelerator: str
    region: str
    zone: str | None
    market: Literal["on-demand", "spot", "reserved"]
    spot: bool
    node_price_per_hour_usd: float
    chip: str
    nodes: int
    gpus: int
    cost_usd: float
    duration_s: float
    billed_s: float
    waiting_s: float
    goodput: float
    checkpoint_interval_s: float | None
    precision: Literal["bf16", "fp16", "fp8", "fp32", "nvfp4"]
    framework: str
    tp: int
    cp: int
    pp: int
    vpp: int
    ep: int
    etp: int
    micro_batch: int
    zero: int
    shard_degree: int
    recompute: Literal["none", "selective", "full"]
    offload: Literal["none", "optimizer", "activations", "all"]
    sequence_parallel: bool
    schedule: Literal["gpipe", "1f1b", "interleaved", "zb-h1", "zb-v", "dualpipe-v"]
    order: Literal["tp-dp-pp", "tp-pp-dp"]
    dp: int
    step_time_s: float
    tokens_per_s: float
    tokens_per_gpu_per_s: float
    flops_per_gpu_per_s: float
    mfu: float
    fits: bool
    headroom_bytes: int
    peak_allocated_bytes: int
    peak_reserved_bytes: int
    bill = Part[Bill]()
    assumed = Part[list[str]]()
    plan = Part[Plan]()
    _lifts: ClassVar[tuple[str, ...]] = ("plan.layout", "plan")


class Rejection(Record):
    reason: Literal["precision", "framework", "layout", "memory", "quota", "interruptions", "deadline", "budget"]
    offers: int
    provider: str
    instance: str
    accelerator: str
    detail: str


class Comparison(behaviour.Comparison):
    """One job of `compare`. Its cost and duration are those of its cheapest option."""

    model: str
    method: Literal["full", "lora", "qlora"]
    teacher: str | None
    tokens: int
    tokens_estimated: bool
    seq: int
    global_batch: int
    steps: int
    experiments: int
    feasible_offers: int
    cost_usd: float | None
    duration_s: float | None
    label: str
    cheapest = Part[RentOption | None]()
    fastest = Part[RentOption | None]()
    _lifts: ClassVar[tuple[str, ...]] = ("cheapest",)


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


class Rental(behaviour.Rental, Table[RentOption]):
    """The feasible options, cheapest first. If there is none, `rejected` says why."""

    model: str
    method: Literal["full", "lora", "qlora"]
    teacher: str | None
    tokens: int
    tokens_estimated: bool
    seq: int
    global_batch: int
    steps: int
    experiments: int
    feasible_offers: int
    deadline_s: float | None
    deadline: str | None
    cheapest = Part[RentOption | None]()
    fastest = Part[RentOption | None]()
    choice = Part[RentOption | None]()
    frontier = Part[list[RentOption]]()
    rejected = Part[list[Rejection]]()
    comparison = Part[list[Comparison]]()
    sources = Part[Sources]()
    learnt = Part[Learnt | None]()
    options = Part[list[RentOption]]()
    _rows = "options"


class Offer(behaviour.Offer):
    """A node at a price, with the columns of its `machine`, which is an index into the catalog's `machines`."""

    provider: str
    instance: str
    accelerator: str
    region: str
    zone: str
    market: Literal["on-demand", "spot", "reserved"]
    spot: bool
    node_price_per_hour_usd: float
    commitment_s: float | None
    nodes_available: int | None
    machine: int
    chip: str
    gpus_per_node: int
    gpu_memory_bytes: int
    host_memory_bytes: int
    node_link: str | None
    network_bytes_per_s: float | None


class Machine(Record):
    chip: str
    gpus_per_node: int
    gpu_memory_bytes: int
    host_memory_bytes: int
    node_link: str | None
    network_bytes_per_s: float | None
    assumed = Part[list[str]]()


class Catalog(behaviour.Catalog, Table[Offer]):
    """The offers, by chip and then by the price of a GPU."""

    offers = Part[list[Offer]]()
    machines = Part[list[Machine]]()
    sources = Part[Sources]()
    _rows = "offers"


class Year(Record):
    """One option's fleet and costs in one year."""

    year: int
    nodes: int
    gpus: int
    peak_demand_gpus: float
    book_value_usd: float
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


class WorkloadCost(Record):
    name: str
    kind: Literal["training", "fine-tuning", "evaluation", "online-inference", "batch-inference"]
    speed_is_predicted: bool
    run_gpu_hours: float
    total_gpu_hours: float
    total_usd: float
    per_successful_run_usd: float | None
    per_million_tokens_usd: float | None


class OwnOption(Record):
    """A quote or a rental, over all the years."""

    name: str
    kind: Literal["owned", "reserved", "on-demand"]
    per_used_gpu_hour_usd: float
    per_completed_job_usd: float | None
    utilisation: float | None
    break_even_utilisation: float | None
    saving: float | None
    idle_usd: float
    present_value_usd: float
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
    years = Part[list[Year]]()
    workloads = Part[list[WorkloadCost]]()


class Swing(Record):
    input: str
    cost_change = Part[list[float]]()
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


class PrefillPool(Record):
    """The replicas that work on prompts alone."""

    replicas: int
    gpus: int
    tp: int
    pp: int
    ep: int


class Deployment(Record):
    """One shape of replica. If it does not serve, `obstacle` says why, and it has no times or costs."""

    serves: bool
    obstacle: str | None
    gpus: int
    replicas: int
    tp: int
    pp: int
    ep: int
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
    prefill = Part[PrefillPool | None]()


class CacheSize(Record):
    context: int
    kv_cache_bytes: int


class ScalingLaw(Record):
    """Where a law comes from, and how far its runs reach."""

    name: str
    source: str
    data: str
    fewest_active_parameters: float
    most_active_parameters: float
    most_tokens: float


class SizeOption(Record):
    """The best size of one kind of model."""

    parameters: int
    active_parameters: int
    experts: int
    tokens: int
    epochs: float
    flops: float
    loss: float
    extrapolated: bool
    gpus: int
    mfu: float
    duration_s: float
    cost_usd: float
    serving_per_million_tokens_usd: float | None
    lifetime_cost_usd: float
    loss_range = Part[list[float]]()
    beyond = Part[list[str]]()
    config = Part[dict[str, Any]]()
    plan = Part[Plan]()


class RejectedKind(Record):
    experts: int
    reason: str


class Sizing(Table[SizeOption]):
    """The best size of each kind of model, best first. If there is none, `rejected` says why."""

    accelerator: str
    law = Part[ScalingLaw]()
    options = Part[list[SizeOption]]()
    rejected = Part[list[RejectedKind]]()
    assumed = Part[list[str]]()
    _rows = "options"


class Way(Record):
    """One way to a model for the task."""

    way: Literal["retrieval", "tuning", "smaller", "distilling", "pretraining"]
    model: str
    trained_tokens: int
    training_gpus: int
    training_time_s: float
    training_cost_usd: float
    prompt_tokens: int
    replica: str
    time_per_token_s: float
    cost_per_request_usd: float
    cost_usd: float
    repaid_after_requests: float | None


class CheapestWay(Record):
    """One way is the cheapest from so many requests on, until the next."""

    way: Literal["retrieval", "tuning", "smaller", "distilling", "pretraining"]
    from_requests: float


class RejectedWay(Record):
    way: Literal["retrieval", "tuning", "smaller", "distilling", "pretraining"]
    reason: str


class Ways(Table[Way]):
    """The ways to a model for one task, cheapest first for `requests`."""

    accelerator: str
    requests: int
    caveat: str
    options = Part[list[Way]]()
    cheapest = Part[list[CheapestWay]]()
    rejected = Part[list[RejectedWay]]()
    assumed = Part[list[str]]()
    _rows = "options"


class Estimate(behaviour.Estimate, Plan):
    """One layout's plan, with its explanation."""

    model: str
    cluster: str
    seq: int
    global_batch: int
    hardware_backed: bool
    launch_refusal: str | None
    operations = Part[list[Operation]]()
    bottleneck = Part[Bottleneck]()
    what_ifs = Part[list[WhatIf]]()
    findings = Part[list[str]]()
    job = Part[Job]()
    unmeasured = Part[list[str]]()
    best_measured = Part[Plan | None]()
    learnt = Part[Learnt | None]()
    assumptions = Part[list[str]]()
    warnings = Part[list[str]]()
    remedies = Part[list[Remedy]]()
    launch = Part[GivenLaunch | None]()
    _lifts: ClassVar[tuple[str, ...]] = ("layout", "run", "job")


class Serving(Deployment):
    """The best deployment. `options` holds them all, best first."""

    model: str
    accelerator: str
    engine: str
    weights: Literal["bf16", "fp16", "fp8", "int8", "fp4", "int4"]
    expert_weights: Literal["bf16", "fp16", "fp8", "int8", "fp4", "int4"]
    kv_cache: Literal["bf16", "fp16", "fp8", "int8", "fp4", "int4"]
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
