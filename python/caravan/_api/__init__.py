"""The functions that `caravan` exports. Each runs the program with `--json`, so the two never disagree."""

from caravan._api.commands import balance, diagnose, estimate, export, inference, model, offers, own, plan, rent, tune
from caravan._api.errors import CaravanError, CaravanWarning, InputError, NothingFitsWarning, RunError
from caravan._api.results import (
    Balance,
    Catalog,
    Deployment,
    Diagnosis,
    Estimate,
    Launch,
    Layout,
    ModelCounts,
    Offer,
    Ownership,
    OwnOption,
    Plan,
    Ranking,
    Rental,
    RentOption,
    Serving,
    Tuning,
)

__all__ = [
    "Balance",
    "CaravanError",
    "CaravanWarning",
    "Catalog",
    "Deployment",
    "Diagnosis",
    "Estimate",
    "InputError",
    "Launch",
    "Layout",
    "ModelCounts",
    "NothingFitsWarning",
    "Offer",
    "OwnOption",
    "Ownership",
    "Plan",
    "Ranking",
    "RentOption",
    "Rental",
    "RunError",
    "Serving",
    "Tuning",
    "balance",
    "diagnose",
    "estimate",
    "export",
    "inference",
    "model",
    "offers",
    "own",
    "plan",
    "rent",
    "tune",
]

# Tracebacks and help() then show the names that users type.
for _name in __all__:
    globals()[_name].__module__ = "caravan"
