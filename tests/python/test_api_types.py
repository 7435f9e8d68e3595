"""Fails when a flag or a JSON key and the Python API's types drift apart."""

import ast
import inspect
import re
import warnings
from dataclasses import fields
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin

import pytest
from driver import CARAVAN, ROOT, run

import caravan
import generate_types
from caravan._api.records import Part, Record

FUNCTIONS = [name for name in caravan.__all__ if name.islower()]
COMMON = {"help", "json", "job"}
TEXT_ONLY = {"csv", "all", "placement", "template"}
POSITIONAL = {"export": "plan", "diagnose": "log", "balance": "loads", "own": "site", "offers": None}
JOB = {"cluster": "dgx-h100", "gpus": 8, "global_batch": 16}
SMALL = "qwen3-0.6b"
SHEET = ROOT / "examples/dearer_gpu.csv"
#: Enough for each function to reach the reading of its choices.
REQUIRED = {
    "estimate": {"model": SMALL, **JOB},
    "inference": {"model": SMALL, "cluster": "dgx-h100", "context": 1024},
    "export": {"plan": ROOT / "tests/stored/plans/before-dispatch.json", "to": "slurm"},
}


def test_the_types_are_those_that_the_program_describes():
    def definitions(source):
        return [ast.unparse(node) for node in ast.parse(source).body if isinstance(node, ast.ClassDef | ast.Assign)]

    for path, source in generate_types.generate(CARAVAN).items():
        assert definitions(path.read_text()) == definitions(source), "run python/generate_types.py"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_keywords_are_the_flags(name):
    listed = re.findall(r"^ {1,8}(?:-\w, ?)?--(\[no-\])?([a-z][\w-]*)", run(name, "--help").stdout, re.MULTILINE)
    flags = {flag.replace("-", "_") for _, flag in listed} - COMMON - TEXT_ONLY
    toggles = {flag.replace("-", "_") for both, flag in listed if both} | {f for f in flags if f"no_{f}" in flags}
    parameters = dict(inspect.signature(getattr(caravan, name)).parameters)
    parameters.pop(POSITIONAL.get(name, "model"), None)
    assert {name.removesuffix("_") for name in parameters} == flags - {f"no_{flag}" for flag in toggles}
    assert all(parameters[flag].annotation == bool | None for flag in toggles)


def literal_words(hint):
    return set(get_args(hint)) if get_origin(hint) is Literal else set().union(*map(literal_words, get_args(hint)))


@pytest.mark.parametrize("name", REQUIRED)
def test_choices_are_the_programs(name):
    function = getattr(caravan, name)
    choices = {key: literal_words(each.annotation) for key, each in inspect.signature(function).parameters.items()}
    if name == "estimate":
        assert choices.pop("framework") == {path.stem for path in (ROOT / "presets/frameworks").iterdir()}
    if name == "inference":
        assert choices.pop("engine") == {path.stem for path in (ROOT / "presets/engines").iterdir()}
    for key, words in choices.items():
        if words:
            with pytest.raises(caravan.InputError, match="must be one of: ") as caught:
                function(**REQUIRED[name] | {key: "?"})
            assert set(re.search(r"one of: ([\w, -]+)", str(caught.value))[1].split(", ")) == words, key


def answers(folder):
    """Between them they hold every kind of record, and every key."""

    def file(name, text):
        (folder / name).write_text(text)
        return folder / name

    yield caravan.model(SMALL)
    sizes = JOB | {"gpus": "8..16", "tokens": "1B"}
    yield caravan.plan("olmoe-1b-7b", **sizes, top=2)
    yield caravan.plan("olmoe-1b-7b", **sizes, framework="generic", versus="--ep 2 --zero 1", top=2)
    yield caravan.plan(SMALL, cluster="dgx-h100", global_batch=8, versus="--tp 3", top=1)
    yield caravan.estimate("llama-3.1-8b", cluster="dgx-h100", gpus=1, global_batch=8)
    yield caravan.estimate(SMALL, **JOB, tokens="1T", failure_rate=0)
    yield caravan.estimate(SMALL, **JOB, tokens="1T", failure_rate=1e7, checkpoint_time="10d")
    for framework, target in [("megatron", "megatron"), ("deepspeed", "deepspeed"), ("megatron", "slurm")]:
        yield caravan.export(caravan.estimate(SMALL, **JOB, framework=framework), to=target)

    slow = caravan.estimate(SMALL, **JOB, framework="megatron", tp=8, fused_loss=False)
    script = file("launch.sh", caravan.export(slow, to="megatron").text)
    yield caravan.plan(from_=script, cluster="dgx-h100", top=1)
    yield caravan.estimate(from_=script, cluster="dgx-h100")

    sheet = file("quotes.csv", SHEET.read_text() + "example,unknown-8,Z9000,8,8,100 Gb/s Ethernet,1.00\n")
    yield caravan.offers(sheet)
    yield caravan.rent(SMALL, offers=sheet, tokens="1B", global_batch=16, quota={"L40S": 0}, compare="--method lora")
    jobs = "JobID|State|Start|Elapsed|AllocTRES\n1|COMPLETED|2024-02-28T00:00:00|10:00:00|gres/gpu=4\n"
    yield caravan.own(ROOT / "examples/own/h100-1024.toml", sacct=file("jobs", jobs), sacct_gpus=8)
    yield caravan.own(file("site.toml", run("own --template").stdout))
    yield caravan.inference("llama-3.1-70b", cluster="dgx-h100", context=2048, disaggregate=True)
    yield caravan.size(cluster="dgx-h100", budget="1k", dense=True)
    yield caravan.size(cluster="dgx-h100", target_loss=1, dense=True)
    yield caravan.ways(SMALL, cluster="dgx-h100", retrieved_tokens="64k")

    line = " iteration {}/ 9 | elapsed time per iteration (ms): 900.0 | lm loss: 7.5 |\n"
    line += "time (ms) | forward-compute: 300.00 | backward-compute: 500.00\n"
    log = file("train.log", "".join(map(line.format, range(1, 6))))
    yield caravan.diagnose(log, model=SMALL, **JOB, seq=4096, tp=4, recompute="full", output=folder / "fitted.toml")
    yield caravan.diagnose(step_time=2)
    yield caravan.diagnose(log, model=SMALL, **JOB, seq=4096, tp=4, add_to=folder / "runs.csv")
    measured = {"seq": 4096, "measured": folder / "runs.csv"}
    yield caravan.estimate(SMALL, **JOB, **measured)
    yield caravan.plan(SMALL, **JOB, **measured)
    yield caravan.rent(SMALL, tokens="1B", global_batch=64, top=1, **measured)
    yield caravan.tune(SMALL, **JOB, out=folder / "tuned", trials=1, shortlist=True)
    yield caravan.balance(file("loads.csv", "9,1,1,1\n"), ep=2, spare_slots=1)


def conforms(value, hint):
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(conforms(value, each) for each in arguments)
    if origin is Literal:
        return value in arguments
    if origin in (list, dict):
        items = value.values() if isinstance(value, dict) else value
        return isinstance(value, origin) and all(conforms(item, arguments[-1]) for item in items)
    return hint is Any or type(value) is hint


def declared(kind):
    parts = {name: part.kind for name, part in inspect.getmembers(kind) if isinstance(part, Part)}
    return {field.name: field.type for field in fields(kind)} | parts


def check(record, filled):
    """Returns the record as JSON, rebuilt from its attributes, and notes in `filled` those that were there."""
    if isinstance(record, list):
        return [check(item, filled) for item in record]
    if not isinstance(record, Record):
        return record
    kind = type(record)
    for name, hint in declared(kind).items():
        value = getattr(record, name)
        assert conforms(value, hint), f"{kind.__name__}.{name} is {value!r}, not {hint}"
        if value is not None or name in record.json:
            filled.setdefault(kind, set()).add(name)
    return {key: check(getattr(record, key), filled) for key in record.json}


def descendants(kind):
    return {kind}.union(*map(descendants, kind.__subclasses__()))


def test_attributes_are_the_keys(tmp_path):
    filled = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", caravan.CaravanWarning)
        for record in answers(tmp_path):
            assert check(record, filled) == record.json
    assert {kind for kind in descendants(Record) if not kind.__subclasses__()} <= set(filled)
    assert {f"{kind.__name__}.{name}" for kind in filled for name in set(declared(kind)) - filled[kind]} == set()
