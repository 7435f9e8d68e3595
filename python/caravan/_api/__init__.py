"""The functions that `caravan` exports. Each runs the program with `--json`, so the two never disagree."""

from caravan._api.commands import balance, diagnose, estimate, export, inference, model, offers, own, plan, rent
from caravan._api.errors import CaravanError, CaravanWarning, InputError, NothingFitsWarning, RunError
from caravan._api.findings import Balance, Diagnosis, Estimate, Ranking
from caravan._api.owning import Deployment, Ownership, OwnOption, Serving
from caravan._api.plans import Launch, Layout, ModelCounts, Plan
from caravan._api.renting import Catalog, Offer, Rental, RentOption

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
]

# Tracebacks and help() then show the names that users type.
for _name in __all__:
    globals()[_name].__module__ = "caravan"
