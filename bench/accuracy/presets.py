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
