"""Frozen dataclasses over the program's JSON.

pandas makes a column of each field of a dataclass. So only numbers, text and truth values are fields, and lists and
nested objects are `Part`s: attributes that are not fields, and are built on first use.
"""

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, dataclass, fields
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, get_args, get_origin, overload

if TYPE_CHECKING:
    from typing import Self

    from typing_extensions import dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls


Json = dict[str, Any]
#: What a record knows from the records around it, such as the model's name.
Context = Mapping[str, Any]
T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True)
class Record:
    #: The object as `--json` prints it.
    json: Json
    _context: Context
    #: Paths of the nested objects whose values may be fields of this record.
    _lifts: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True, eq=False, repr=False)(cls)

    @classmethod
    def _widen(cls, json: Json, context: Context) -> Context:
        """The context for this record and its parts."""
        return context

    @classmethod
    def _read(cls, json: Json, context: Context) -> "Self":
        context = cls._widen(json, context)
        values = ChainMap(json, *(_nested(json, path) for path in cls._lifts), dict(context))
        record = cls(**{field.name: values.get(field.name) for field in fields(cls)})  # type: ignore[arg-type]
        vars(record).update(json=json, _context=context)
        return record

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and _identity(self) == _identity(other)

    def __hash__(self) -> int:
        return hash(_identity(self)[0])

    def __repr__(self) -> str:
        shown = (f"{field.name}={getattr(self, field.name)!r}" for field in fields(self))  # type: ignore[arg-type]
        return f"{type(self).__name__}({', '.join(shown)})"


def _identity(record: Any) -> tuple[tuple[Any, ...], Json | None]:
    return astuple(record), vars(record).get("json")


def _nested(json: Json, path: str) -> Json:
    for key in path.split("."):
        json = json.get(key) or {}
    return json


class Part(Generic[T]):
    """A list or an object under the key of the attribute's name. It is None where the answer lacks that key."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    @property
    def kind(self) -> Any:
        return get_args(vars(self)["__orig_class__"])[0]

    @overload
    def __get__(self, record: None, owner: type) -> "Self": ...
    @overload
    def __get__(self, record: Record, owner: type) -> T: ...
    def __get__(self, record: Record | None, owner: type) -> Any:
        if record is None:
            return self
        return vars(record).setdefault(self.name, _build(self.kind, record.json.get(self.name), record._context))


def _build(kind: Any, value: Any, context: Context) -> Any:
    if value is None:
        return None
    if type(None) in get_args(kind):
        kind = get_args(kind)[0]
    if get_origin(kind) is list:
        return [_build(get_args(kind)[0], item, context) for item in value]
    is_record = get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Record)
    return kind._read(value, context) if is_record else value


class Table(Record, Sequence[T]):
    """An answer that is also the sequence of its main rows."""

    #: The part that holds them.
    _rows: ClassVar[str]

    def _list(self) -> list[T]:
        rows: list[T] = getattr(self, self._rows)
        return rows

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        return self._list()[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self._list())

    def __len__(self) -> int:
        return len(self.json[self._rows])

    def __repr__(self) -> str:
        most = 5
        lines = [super().__repr__(), *(f"  [{index}] {row!r}" for index, row in enumerate(self[:most]))]
        return "\n".join(lines + [f"  and {len(self) - most:,} more"] * (len(self) > most))
