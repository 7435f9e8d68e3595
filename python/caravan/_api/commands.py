"""A function for each command."""

from typing import TYPE_CHECKING

from caravan._api.calls import ask, takes
from caravan._api.flags import (
    BalanceFlags,
    DiagnoseFlags,
    EstimateFlags,
    ExportFlags,
    InferenceFlags,
    ModelFlags,
    OffersFlags,
    OwnFlags,
    PlanFlags,
    RentFlags,
    SizeFlags,
    Target,
    TuneFlags,
    WaysFlags,
)
from caravan._api.results import (
    Balance,
    Catalog,
    Diagnosis,
    Estimate,
    Launch,
    ModelCounts,
    Ownership,
    Ranking,
    Rental,
    Serving,
    Sizing,
    Tuning,
    Ways,
)
from caravan._api.values import File, Files, Model, SavedPlan

if TYPE_CHECKING:
    from typing_extensions import Unpack


@takes(ModelFlags)
def model(model: Model, **flags: "Unpack[ModelFlags]") -> ModelCounts:
    """Counts a model's parameters, FLOPs and KV cache, as `caravan model` does.

    A model is a preset, a Hugging Face id, a path, or a config as a dictionary.
    """
    return ask(_model, ModelCounts, {"model": model, **flags}, positional="model")


@takes(EstimateFlags)
def estimate(model: Model | None = None, *, cluster: File | None = None, **flags: "Unpack[EstimateFlags]") -> Estimate:
    """Predicts one layout's step time and memory, as `caravan estimate` does. Degrees left out are 1.

    It needs `model` and `cluster`, or else `plan`: an earlier answer or a plan file. `from_` is `--from`.
    """
    return ask(estimate, Estimate, {"model": model, "cluster": cluster, **flags}, positional="model", keeps_plan=True)


@takes(PlanFlags)
def plan(model: Model | None = None, *, cluster: File, **flags: "Unpack[PlanFlags]") -> Ranking:
    """Ranks the layouts, best first, as `caravan plan` does. Layout flags left out are searched.

    If none fits, it warns and returns the nearest misses, whose `fits` is False.
    """
    return ask(plan, Ranking, {"model": model, "cluster": cluster, **flags}, positional="model", keeps_plan=True)


@takes(ExportFlags)
def export(plan: SavedPlan, *, to: Target, **flags: "Unpack[ExportFlags]") -> Launch:
    """Turns a plan into a launch, as `caravan export` does. The other flags are for `to="slurm"`.

    A ranking stands for its best plan, and the answer of `rent` for its choice.
    """
    return ask(export, Launch, {"plan": plan, "to": to, **flags}, positional="plan")


@takes(DiagnoseFlags)
def diagnose(log: File | None = None, **flags: "Unpack[DiagnoseFlags]") -> Diagnosis:
    """Sets a run's log, or its `step_time`, beside the prediction, as `caravan diagnose` does."""
    return ask(diagnose, Diagnosis, {"log": log, **flags}, positional="log")


@takes(TuneFlags)
def tune(model: Model, *, cluster: File, out: File, **flags: "Unpack[TuneFlags]") -> Tuning:
    """Finds the fastest layout by short trials, as `caravan tune` does. `out` gets `runs.csv` and `plan.json`."""
    return ask(tune, Tuning, {"model": model, "cluster": cluster, "out": out, **flags}, positional="model")


@takes(BalanceFlags)
def balance(loads: File, *, ep: int, **flags: "Unpack[BalanceFlags]") -> Balance:
    """Places experts so that `ep` ranks carry even loads, as `caravan balance` does."""
    return ask(balance, Balance, {"loads": loads, "ep": ep, **flags}, positional="loads")


@takes(RentFlags)
def rent(model: Model, **flags: "Unpack[RentFlags]") -> Rental:
    """Ranks cloud offers by the cost of finishing a run of `tokens` or `data`, as `caravan rent` does.

    If none is feasible, it warns and returns no options.
    """
    return ask(rent, Rental, {"model": model, **flags}, positional="model", keeps_plan=True)


@takes(OffersFlags)
def offers(offers: Files = None, **flags: "Unpack[OffersFlags]") -> Catalog:
    """Lists what catalogs and sheets of quotes offer, as `caravan offers` does."""
    return ask(_offers, Catalog, {"offers": offers, **flags}, positional=None)


@takes(OwnFlags)
def own(site: File, **flags: "Unpack[OwnFlags]") -> Ownership:
    """Prices owning a cluster beside renting one, as `caravan own` does."""
    return ask(own, Ownership, {"site": site, **flags}, positional="site")


@takes(InferenceFlags)
def inference(model: Model, *, cluster: File, context: int | str, **flags: "Unpack[InferenceFlags]") -> Serving:
    """Sizes and prices serving, as `caravan inference` does. If no deployment `serves`, it warns."""
    return ask(
        inference, Serving, {"model": model, "cluster": cluster, "context": context, **flags}, positional="model"
    )


@takes(SizeFlags)
def size(*, cluster: File, **flags: "Unpack[SizeFlags]") -> Sizing:
    """Chooses the model to train, as `caravan size` does. If no model meets the limits, it warns."""
    return ask(size, Sizing, {"cluster": cluster, **flags}, positional=None)


@takes(WaysFlags)
def ways(model: Model, *, cluster: File, **flags: "Unpack[WaysFlags]") -> Ways:
    """Compares ways to a model for one task, as `caravan ways` does. If none is possible, it warns."""
    return ask(ways, Ways, {"model": model, "cluster": cluster, **flags}, positional="model")


# Their own parameters hide these two.
_model = model
_offers = offers
