"""Turns a call into a command line, and its JSON into a record and warnings."""

import difflib
import inspect
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

from caravan._api.errors import CaravanWarning, NothingFitsWarning
from caravan._api.process import run_json, scratch_folder
from caravan._api.records import Record
from caravan._api.values import Argument, speller

Function = TypeVar("Function", bound=Callable[..., Any])
Answer = TypeVar("Answer", bound=Record)

_NOTHING_FITS_TEXT = {
    "estimate": "the layout does not fit; see `headroom_bytes` and `remedies`",
    "plan": "no layout fits, so the plans are the nearest misses; see `remedies`",
    "rent": "no offer is feasible; see `rejected`",
    "size": "no model meets the limits; see `rejected`",
    "ways": "no way is possible; see `rejected`",
    "tune": "no trial fits; see `trials`",
    "inference": "no deployment fits and meets the targets; see `obstacle`",
}
#: What `rent` says of the plan file that every call asks for.
_NO_PLAN_FILE = "no plan or task is written"


def takes(flags: type) -> Callable[[Function], Function]:
    """Spells out a function's `**flags`, so that `help` and a notebook's completion show each one."""

    def declare(function: Function) -> Function:
        signature = inspect.signature(function)
        *named, _ = signature.parameters.values()
        keywords = [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in flags.__annotations__
        ]
        hints = {**function.__annotations__, **flags.__annotations__}
        del hints["flags"]
        function.__annotations__ = hints
        plain = get_type_hints(function)
        parameters = [parameter.replace(annotation=plain[parameter.name]) for parameter in named + keywords]
        vars(function)["__signature__"] = signature.replace(parameters=parameters)
        return function

    return declare


def _spell(function: Callable[..., Any], name: str, value: object, scratch: Path) -> list[str | bool]:
    known = [each for each in function.__annotations__ if each != "return"]
    if name not in known:
        hint = "".join(f"; did you mean {near!r}?" for near in difflib.get_close_matches(name, known, n=1))
        raise TypeError(f"{function.__name__}() got an unexpected keyword argument {name!r}{hint}")
    if value is None:
        return []
    argument = Argument(name, scratch)
    spelled = list(speller(function.__annotations__[name])(argument, value))
    if any("\0" in str(word) for word in spelled):
        argument.refuse(value, "without a zero byte")
    return spelled


def _flag_words(name: str, value: str | bool) -> list[str]:
    stem = name.removesuffix("_").replace("_", "-")
    if isinstance(value, bool):
        return [f"--{stem}" if value else f"--no-{stem}"]
    # Joined, a value stays one whatever it starts with; but after a bare "=" the parser takes the next word.
    return [f"--{stem}={value}"] if value else [f"--{stem}", ""]


def ask(
    function: Callable[..., Any],
    kind: type[Answer],
    arguments: Mapping[str, object],
    *,
    positional: str | None,
    keeps_plan: bool = False,
) -> Answer:
    """Runs the command that `function` is named after. With `keeps_plan`, the answer holds its plan file."""
    command = function.__name__
    with scratch_folder() as scratch:
        values = {name: _spell(function, name, value, scratch) for name, value in arguments.items()}
        writes_files = bool(values.get("output") or values.get("skypilot"))
        plan_file = None
        if keeps_plan:
            if not values.get("plan") and not values.get("output"):
                values["output"] = [str(scratch / "saved.json")]
            plan_file = Path(str((values.get("plan") or values["output"])[0]))
        first = [str(word) for word in values.pop(positional)] if positional else []
        flags = [word for name, spelled in values.items() for value in spelled for word in _flag_words(name, value)]
        answer, fits, messages = run_json([command, *first, *flags], scratch)
        context = {"plan_file": plan_file.read_bytes() if plan_file and plan_file.is_file() else None}

    if command == "tune":
        messages = []  # its progress, which the answer repeats
    for message in dict.fromkeys(messages + answer.get("warnings", []) + answer.get("sources", {}).get("warnings", [])):
        if writes_files or _NO_PLAN_FILE not in message:
            warnings.warn(message, CaravanWarning, stacklevel=3)
    if not fits:
        warnings.warn(_NOTHING_FITS_TEXT[command], NothingFitsWarning, stacklevel=3)
    return kind._read(answer, context)
