"""Caravan plans, prices and runs the training of large models.

Each function here is the command of its name, with the flags as keyword arguments:

    plans = caravan.plan("qwen3-235b-a22b", cluster="dgx-h100", gpus=256)
    pandas.DataFrame(plans)

`caravan.torch` has the all-to-all for PyTorch. Importing `caravan` alone imports neither PyTorch nor pandas.
"""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from caravan._api import *  # noqa: F403

    __version__: str
else:
    # On first use, so that the command, the tokenizer and every rank of a job start without building the API's types.
    def __getattr__(name):
        if name == "__version__":
            return globals().setdefault(name, _version())
        if name == "__all__" or not name.startswith("_"):
            api = importlib.import_module("caravan._api")
            if name in ("__all__", *api.__all__):
                return globals().setdefault(name, getattr(api, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *__getattr__("__all__"), "__version__"})

    def _version():
        from caravan._api.errors import RunError
        from caravan._api.process import version

        try:
            return version()
        except RunError as error:
            raise AttributeError(f"caravan.__version__ is unknown: {error}") from error
