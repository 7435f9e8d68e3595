"""SkyPilot's own validation of tasks for every provider, offline on the sample catalogs."""

import importlib.metadata
import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from driver import ROOT, SHARED, answer, run

CATALOGS = SHARED / "data/samples/catalog"
PYTHON = ROOT / "build/skypilot-venv/bin/python"
pytestmark = [
    pytest.mark.skipif(not CATALOGS.is_dir(), reason="the sample catalogs are not beside the checkout"),
    pytest.mark.skipif(not PYTHON.exists(), reason="scripts/check-exports installs SkyPilot"),
]

JOB = "rent qwen3-0.6b --tokens 1B --seq 1024 --global-batch 96"
FRAMEWORKS = ["megatron", "trl --zero 1", "torchtitan", "caravan"]
PROVIDERS = ["aws", "azure", "gcp", "lambda", "nebius", "runpod", "vast"]
CASES = [
    (provider, market, several)
    for provider in PROVIDERS
    for market in ("spot", "no-spot")
    for several in (False, True)
    # The catalogs have no others.
    if not (market == "spot" and provider in ("lambda", "vast")) and not (several and provider in ("runpod", "vast"))
]
# What tasks once had, and SkyPilot refuses.
FAULTS = {
    "zone": ("aws", "spot", False, lambda task: task["resources"].update(infra="aws/us-east-1/use1-az2")),
    "network tier": ("azure", "no-spot", True, lambda task: task["resources"].update(network_tier="best")),
    "storage_mounting": (
        "runpod",
        "no-spot",
        False,
        lambda task: task.update(file_mounts={"/saved": {"name": "bucket"}}),
    ),
    "instance type": ("gcp", "no-spot", False, lambda task: task["resources"].update(instance_type="n1+1xT4")),
}


def write_tasks(folder, provider, market, several):
    """A task for each kind of chip, and for the instances whose networks differ, under the frameworks in turn."""
    words = (JOB, "--offers", CATALOGS / provider, f"--{market}")
    # No node has 24 GPUs, and 28 layers fill a pipeline of that depth.
    words += ("--pp 24 --tp 1 --cp 1 --vpp 1 --micro-batch 1 --quota 48",) if several else ("--quota 8 --pp 1 --tp 1",)
    frameworks = ["megatron", "caravan"] if several else FRAMEWORKS
    tasks, seen = {}, set()
    for turn, framework in enumerate(frameworks):
        flags = (*words, "--framework", framework)
        for row, option in enumerate(answer(*flags, code=(0, 3))["options"], 1):
            kind = option["instance"] if several and option["gpus"] == 8 * option["nodes"] else option["chip"]
            is_its_turn = row == 1 or (
                kind not in seen and (row % len(frameworks) == turn or framework == frameworks[-1])
            )
            if is_its_turn and (option["nodes"] > 1) == several:
                seen.add(kind)
                path = folder / f"{provider}-{market}-{several}-{turn}-{row}.yaml"
                run(*flags, "--choose", row, "--skypilot", path)
                tasks[path] = option
    return tasks


@pytest.fixture(scope="module")
def tasks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tasks")
    return {case: write_tasks(folder, *case) for case in CASES}


@pytest.fixture(scope="module")
def verdicts(tasks, tmp_path_factory):
    home = tmp_path_factory.mktemp("home")
    paths = [path for case in tasks.values() for path in case]
    for name, (*case, spoil) in FAULTS.items():
        task = yaml.safe_load(next(iter(tasks[tuple(case)])).read_text())
        spoil(task)
        (home / name).write_text(yaml.safe_dump(task))
        paths.append(home / name)
    done = subprocess.run(
        [PYTHON, Path(__file__).with_name("skypilot_offline.py"), CATALOGS, *paths],
        env={"HOME": str(home), "USER": "test", "SKYPILOT_DISABLE_USAGE_COLLECTION": "1"},
        cwd=home,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[1]}-{'several' if case[2] else 'one'}")
def test_skypilot_would_launch_the_instance_that_was_priced_at_that_price(tasks, verdicts, case):
    assert tasks[case]
    for path, option in tasks[case].items():
        assert verdicts[path.name] == {
            "instance": option["instance"].partition("+")[0],
            "price": pytest.approx(option["node_price_per_hour_usd"]),
        }, path.read_text()


@pytest.mark.parametrize("fault", FAULTS)
def test_the_check_notices_what_a_provider_lacks(verdicts, fault):
    assert fault in verdicts[fault]["error"]


def test_tasks_install_the_versions_that_are_checked_here(tasks):
    text = "".join(path.read_text() for case in tasks.values() for path in case)
    pinned = dict(re.findall(r" ([a-z]+)==([\d.]+)", text))
    pinned["megatron-core"] = re.search(r"core_v([\d.]+)", text)[1]
    # PyTorch and what is borrowed with it are whichever this machine has.
    for name in ("megatron-core", "torchtitan", "trl", "deepspeed"):
        assert pinned[name] == importlib.metadata.version(name)
