"""The kinds of argument. Each type carries the function that spells its values for the command line."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from numbers import Number as AnyNumber
from pathlib import Path
from typing import Annotated, Any, NoReturn, get_args, get_origin

from caravan._api.errors import InputError
from caravan._api.results import Plan, Ranking, Rental, RentOption


@dataclass(frozen=True)
class Argument:
    name: str
    #: A folder that lasts for the call, for the values that the program reads from files.
    scratch: Path

    def refuse(self, value: object, rule: str) -> NoReturn:
        raise InputError(f"{self.name} is {value!r:.200}, but must be {rule}")

    def file(self, content: bytes) -> str:
        path = self.scratch / f"{self.name}.json"
        path.write_bytes(content)
        return str(path)


#: Gives a value for each use of the flag; True for the bare flag, and False for its `--no-` form.
Speller = Callable[[Argument, Any], Sequence[str | bool]]


def _word(argument: Argument, value: Any) -> list[str]:
    if isinstance(value, bool) or not isinstance(value, str | AnyNumber):
        argument.refuse(value, "a number or text")
    return [str(value)]


def _time(argument: Argument, value: Any) -> list[str]:
    return _word(argument, value.total_seconds() if isinstance(value, timedelta) else value)


def _moment(argument: Argument, value: Any) -> list[str]:
    if isinstance(value, datetime):
        return [value.astimezone().strftime("%Y-%m-%dT%H:%M")]
    return [value.isoformat()] if isinstance(value, date) else _time(argument, value)


def _toggle(argument: Argument, value: Any) -> list[bool]:
    # By value, so that NumPy's truth values pass.
    if isinstance(value, Iterable) or value not in (True, False):
        argument.refuse(value, "True or False")
    return [bool(value)]


def _switch(argument: Argument, value: Any) -> list[bool]:
    return [on for on in _toggle(argument, value) if on]


def _items(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | bytes | os.PathLike) else [value]


def _words(argument: Argument, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}={word}" for key, item in value.items() for word in _word(argument, item)]
    return [word for item in _items(value) for word in _word(argument, item)]


def _commas(argument: Argument, value: Any) -> list[str]:
    return [",".join(_words(argument, value))]


def _path(argument: Argument, value: Any) -> list[str]:
    if not isinstance(value, str | os.PathLike):
        argument.refuse(value, "text or a path")
    path = os.path.expanduser(os.fsdecode(value))
    # The parser would take the first for a flag or for standard input, and the second for a list.
    return ["./" + path if path.startswith(("-", "[")) else path]


def _paths(argument: Argument, value: Any) -> list[str]:
    # Without the flag the program reads other catalogs, which an empty glob must not bring about.
    paths = [path for item in _items(value) for path in _path(argument, item)]
    return paths or argument.refuse(value, "at least one path")


def _model(argument: Argument, value: Any) -> list[str]:
    if not isinstance(value, Mapping):
        return _path(argument, value)
    try:
        return [argument.file(json.dumps(dict(value), default=_plain).encode())]
    except (TypeError, ValueError) as error:
        raise InputError(f"{argument.name} must hold only what a config.json can: {error}") from None


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        return value.tolist()
    raise TypeError(f"it holds {value!r:.200}")


def _plan(argument: Argument, value: Any) -> list[str]:
    if isinstance(value, Rental):
        if value.choice is None:
            raise InputError("no offer is feasible, so there is no plan; see `rejected`")
        value = value.choice
    if isinstance(value, RentOption):
        value = value.plan
    if isinstance(value, Ranking):
        value = value[0]
    if isinstance(value, Plan):
        return [argument.file(value._file())]
    if not isinstance(value, str | os.PathLike):
        argument.refuse(value, "a plan or the path of a plan file")
    return _path(argument, value)


def speller(hint: Any) -> Speller:
    for kind in (hint, *get_args(hint)):
        if get_origin(kind) is Annotated:
            found: Speller = get_args(kind)[1]
            return found
    return _word


AnyPath = str | os.PathLike[str]
Number = int | float | str | None
Time = Annotated[float | str | timedelta | None, _time]
Moment = Annotated[float | str | timedelta | date | None, _moment]
Toggle = Annotated[bool | None, _toggle]
Switch = Annotated[bool | None, _switch]
Counts = Annotated[Sequence[int] | str | None, _commas]
Names = Annotated[Sequence[str] | str | None, _commas]
Changes = Annotated[Sequence[str] | str | None, _words]
Quotas = Annotated[int | str | Sequence[int | str] | Mapping[str, int] | None, _words]
Rates = Annotated[str | Sequence[str] | Mapping[str, float] | None, _words]
File = Annotated[AnyPath, _path]
Files = Annotated[AnyPath | Iterable[AnyPath] | None, _paths]
Model = Annotated[AnyPath | Mapping[str, Any], _model]
SavedPlan = Annotated[Plan | Ranking | RentOption | Rental | AnyPath, _plan]
