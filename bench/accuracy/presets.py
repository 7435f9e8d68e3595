"""Reads and rewrites the marked constants of presets/."""

import re
from dataclasses import dataclass
from pathlib import Path

FOLDER = Path(__file__).resolve().parents[2] / "presets"
LINE = re.compile(r'(?P<key>\w+) = "?(?P<value>[\d.e+-]+)(?P<unit> [^"]+)?"?  # (?P<mark>.*)')


@dataclass(frozen=True)
class Constant:
    preset: str  # "frameworks/megatron"
    section: str
    key: str
    line: int
    value: float
    unit: str
    mark: str  # the comment that says how it is fitted


def read_presets() -> dict[str, str]:
    return {f"{path.parent.name}/{path.stem}": path.read_text() for path in sorted(FOLDER.glob("*/*.toml"))}


def write_presets(texts: dict[str, str]) -> None:
    for name, text in texts.items():
        (FOLDER / f"{name}.toml").write_text(text)


def find_constants(texts: dict[str, str], mark: str) -> list[Constant]:
    found = []
    for preset, text in texts.items():
        section = ""
        for number, line in enumerate(text.splitlines()):
            if line.startswith("["):
                section = line.strip("[]")
            if (parts := LINE.fullmatch(line)) and parts["mark"].startswith(mark):
                unit = parts["unit"] or ""
                found.append(
                    Constant(preset, section, parts["key"], number, float(parts["value"]), unit, parts["mark"])
                )
    return found


def with_values(texts: dict[str, str], values: dict[Constant, float], digits: int) -> dict[str, str]:
    """The texts of the presets that `values` touches."""
    lines = {constant.preset: texts[constant.preset].splitlines() for constant in values}
    for constant, value in values.items():
        number = repr(float(f"{value:.{digits}g}")).removesuffix(".0")
        written = f'"{number}{constant.unit}"' if constant.unit else number
        lines[constant.preset][constant.line] = f"{constant.key} = {written}  # {constant.mark}"
    return {preset: "\n".join(text) + "\n" for preset, text in lines.items()}


@dataclass
class Unknown:
    """One number, which several presets may have in common."""

    name: str
    constants: list[Constant]
    prior: float
    least: float
    most: float
    #: It is the speed of a kernel or a link, and not an overhead.
    is_speed: bool


def find_unknowns(texts: dict[str, str], mark: str = "fitted") -> list[Unknown]:
    unknowns: dict[str, Unknown] = {}
    for constant in find_constants(texts, mark):
        pattern = mark + r"(?: as ([\w-]+))?: prior ([\d.]+)(?:, at least ([\d.]+))?(?:, at most ([\d.]+))?"
        parts = re.fullmatch(pattern, constant.mark)
        assert parts, constant
        name = parts[1] or ".".join(filter(None, (constant.preset, constant.section, constant.key)))
        is_speed = parts[4] is not None and constant.section not in ("overlap", "footprint")
        limits = float(parts[2]), float(parts[3] or 1e-6), float(parts[4] or 1e6)
        unknown = unknowns.setdefault(name, Unknown(name, [], *limits, is_speed))
        assert (unknown.prior, unknown.least, unknown.most) == limits, constant
        unknown.constants.append(constant)
    return list(unknowns.values())


def texts_with(texts: dict[str, str], values: dict[str, float], digits: int) -> dict[str, str]:
    """All the presets, with these values for their unknowns."""
    constants = {constant: values[each.name] for each in find_unknowns(texts) for constant in each.constants}
    return texts | with_values(texts, constants, digits)
