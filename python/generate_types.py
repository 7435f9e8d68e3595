"""Writes the keywords and the result types of the Python API, from the program's own lists of settings and columns.

Run it after changing either: .venv/bin/python python/generate_types.py [PROGRAM]
"""

import ast
import json
import keyword
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Json = dict[str, Any]

API = Path(__file__).parent / "caravan/_api"
NOTICE = "Written by python/generate_types.py: do not edit."

#: They only shape what is printed.
WITHOUT_KEYWORD = {"json", "csv", "all", "placement", "template"}
#: Keywords that take more than their kind of setting says, by the names in values.py.
KEYWORD_TYPES = {
    "plan": "SavedPlan | None",
    "compare": "Changes",
    "quota": "Quotas",
    "exchange_rate": "Rates",
    "deadline": "Moment",
    "choose": 'Literal["cheapest", "fastest"] | int | None',
    "versus": "str | None",
    "released": "str | None",
    "size.out": "File | None",
    "size.deadline": "Time",
    "size.choose": "Number",
    "tune.out": "File | None",
    "diagnose.add_to": "File | None",
    # A job's script outlives the file that a config as a dictionary is written to.
    "export.model": "File | None",
    "export.out": "File | None",
}

SCALARS = {"label": "int | str", "flag": "bool", "count": "int", "size": "int", "text": "str"}
SCALARS |= dict.fromkeys(["number", "time", "rate", "flop rate"], "float")
#: Columns that hold a number or a name.
LABELS = {"BalancedLayer": "layer"}
#: The list that an answer is the sequence of.
ROWS = {"Ranking": "plans", "Balance": "layers", "Catalog": "offers", "Rental": "options", "Ownership": "options"}
ROWS |= {"Tuning": "trials", "Sizing": "options", "Ways": "options"}
BASES = {"Estimate": "Plan", "Serving": "Deployment"}
SPEED = ["step_time_s", "tokens_per_s", "tokens_per_gpu_per_s", "flops_per_gpu_per_s", "mfu"]
#: So that a DataFrame is flat, a record also has these columns of the records inside it; None stands for all.
LIFTS: dict[str, dict[str, list[str] | None]] = {
    "Plan": {"layout": None, "run": ["duration_s", "goodput", "gpu_hours", "energy_kwh", "cost_usd"]},
    "Estimate": {"job": ["seq", "global_batch"]},
    "ScalePoint": {"plan": ["step_time_s", "mfu"]},
    "Diagnosis": {"measured": ["step_time_s", "tokens_per_s", "mfu"]},
    "RentOption": {
        "plan.layout": None,
        "plan": [*SPEED, "fits", "headroom_bytes", "peak_allocated_bytes", "peak_reserved_bytes"],
    },
    "Comparison": {"cheapest": ["cost_usd", "duration_s"]},
}
#: Its columns come from the element of the answer's list that it holds the index of.
JOINS = {"Offer": "Machine"}


def definitions(module: str) -> dict[str, ast.stmt]:
    body = ast.parse((API / f"{module}.py").read_text()).body
    return {node.name: node for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}


def literal(words: list[str]) -> str:
    return f"Literal[{', '.join(map(json.dumps, words))}]"


def keyword_type(setting: Json) -> str:
    kind = setting["kind"]
    if kind == "switch":
        return "Toggle" if setting["is_negatable"] else "Switch"
    if setting["is_list"]:
        return "Files" if setting["is_path"] else "Counts" if kind == "count" else "Names"
    if setting["presets"] == "models":
        return "Model | None"
    if setting["presets"] in ("frameworks", "engines"):
        return f"{literal(setting['choices'])} | File | None"
    if setting["is_path"]:
        return "File | None"
    if setting["choices"]:
        return f"{literal(setting['choices'])} | None"
    return "Time" if kind == "time" else "str | None" if kind == "text" and not setting["syntax"] else "Number"


def flags_module(commands: dict[str, Json]) -> Iterator[str]:
    yield f'"""Each command\'s optional flags. None leaves a flag out.\n\n{NOTICE}\n"""'
    yield "from typing import Literal, TypedDict"
    yield "from caravan._api.values import Changes, Counts, File, Files, Model, Moment, Names, Number, Quotas, Rates"
    yield "from caravan._api.values import SavedPlan, Switch, Time, Toggle"
    target = next(setting for setting in commands["export"]["settings"] if setting["flag"] == "--to")
    yield f"Target = {literal(target['choices'])}"
    for name, command in commands.items():
        function = definitions("commands")[name]
        named = {node.arg for node in ast.walk(function) if isinstance(node, ast.arg)} | WITHOUT_KEYWORD
        yield f"class {name.title()}Flags(TypedDict, total=False):"
        for setting in command["settings"]:
            key = setting["flag"].removeprefix("--").replace("-", "_")
            key += "_" * keyword.iskeyword(key)
            if setting["flag"].startswith("--") and key not in named:
                special = KEYWORD_TYPES.get(f"{name}.{key}") or KEYWORD_TYPES.get(key)
                yield f"    {key}: {special or keyword_type(setting)}"


def has_class(record: Json) -> bool:
    """One with a key such as `from` stays a dictionary."""
    return not any(map(keyword.iskeyword, record["columns"]))


def hint(column: Json) -> str:
    kind = column["kind"]
    if kind in SCALARS:
        text = literal(column["choices"]) if column["choices"] else SCALARS[kind]
    elif kind == "record":
        text = column["record"]["name"] if has_class(column["record"]) else "dict[str, Any]"
    else:
        item = hint(column["item"]) if column["item"] else "Any"
        text = f"list[{item}]" if kind == "list" else f"dict[str, {item}]"
    return f"{text} | None" if column["nullable"] else text


def gather(record: Json, records: dict[str, Json]) -> None:
    """Adds a record after those that it holds."""
    for column in record["columns"].values():
        while column["item"]:
            column = column["item"]
        if column["record"]:
            gather(column["record"], records)
    if has_class(record) and (not record["name"] or records.setdefault(record["name"], record) != record):
        raise ValueError(f"the record with {list(record['columns'])} needs a name of its own")


def scalars(columns: dict[str, Json]) -> dict[str, Json]:
    return {key: column for key, column in columns.items() if column["kind"] in SCALARS}


def lifted(record: Json, path: str, keys: list[str] | None) -> dict[str, Json]:
    nullable = False
    for step in path.split("."):
        nullable |= record["columns"][step]["nullable"]
        record = record["columns"][step]["record"]
    inner = scalars(record["columns"])
    return {key: inner[key] | {"nullable": nullable or inner[key]["nullable"]} for key in keys or inner}


def attributes(record: Json, records: dict[str, Json]) -> dict[str, Json]:
    """Lifted columns stand where the record that they come from does."""
    found: dict[str, Json] = {}
    for key, column in record["columns"].items():
        for path, keys in LIFTS.get(record["name"], {}).items():
            if path.split(".")[0] == key:
                found |= {name: each for name, each in lifted(record, path, keys).items() if name not in found}
        found[key] = column
    if label := LABELS.get(record["name"]):
        found[label] = found[label] | {"kind": "label"}
    if joined := JOINS.get(record["name"]):
        found |= scalars(records[joined]["columns"])
    return found


def result_class(record: Json, records: dict[str, Json]) -> Iterator[str]:
    name, base = record["name"], BASES.get(record["name"])
    bases = [f"behaviour.{name}"] * (name in definitions("behaviour")) + ([base] if base else [])
    if name in ROWS:
        bases.append(f"Table[{hint(record['columns'][ROWS[name]]['item'])}]")
    yield f"class {name}({', '.join(bases) or 'Record'}):"
    if record["summary"]:
        yield f'    """{record["summary"]}"""'
    inherited = attributes(records[base], records) if base else {}
    own = {key: column for key, column in attributes(record, records).items() if key not in inherited}
    yield from (f"    {key}: {hint(column)}" for key, column in scalars(own).items())
    yield from (f"    {key} = Part[{hint(column)}]()" for key, column in own.items() if key not in scalars(own))
    if name in LIFTS:
        yield f"    _lifts: ClassVar[tuple[str, ...]] = {(*LIFTS.get(base or '', ()), *LIFTS[name])}"
    if name in ROWS:
        yield f'    _rows = "{ROWS[name]}"'


def results_module(commands: dict[str, Json]) -> Iterator[str]:
    yield f'"""The answers of the commands.\n\n{NOTICE}\n"""'
    yield "from typing import Any, ClassVar, Literal"
    yield "from caravan._api import behaviour\nfrom caravan._api.records import Part, Record, Table"
    records: dict[str, Json] = {}
    for command in commands.values():
        gather(command["result"], records)
    for record in sorted(records.values(), key=lambda record: record["name"] in BASES):
        yield from result_class(record, records)


def formatted(path: Path, text: str) -> str:
    for step in (["check", "--select", "I,F401", "--fix-only", "--quiet"], ["format"]):
        ruff = [sys.executable, "-m", "ruff", *step, "--stdin-filename", str(path)]
        text = subprocess.check_output(ruff, input=text, text=True)
    return text


def generate(program: str | Path) -> dict[Path, str]:
    described = json.loads(subprocess.check_output([program, "--describe"]))
    commands = {name: described[name] for name in definitions("commands")}
    modules = {API / "flags.py": flags_module(commands), API / "results.py": results_module(commands)}
    return {path: "\n".join(lines) for path, lines in modules.items()}


if __name__ == "__main__":
    for file, source in generate(sys.argv[1] if len(sys.argv) > 1 else API.parents[2] / "build/bin/caravan").items():
        file.write_text(formatted(file, source))
