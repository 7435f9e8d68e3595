"""The preload library on a simulated dragonfly. Simulated time does not depend on the machine or its load."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "bench/alltoall/simulate.py"

pytestmark = pytest.mark.skipif(not shutil.which("smpicxx"), reason="needs SimGrid's smpicxx")


def simulate(*arguments):
    """The table's rows. Eight nodes fill two switches. The script fails if any call delivers a wrong byte."""
    command = [sys.executable, SCRIPT, "--ranks", "64", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    lines = [line.strip("| ").split(" | ") for line in done.stdout.splitlines() if line.startswith("| ")]
    return [dict(zip(lines[0], line, strict=True)) for line in lines[1:]]


@pytest.mark.slow
def test_tuning_beats_the_vendor_at_about_the_planners_price():
    (row,) = simulate("--sizes", "1024")
    assert float(row["Speed-up"].removesuffix("x")) >= 3
    assert float(row["Ours, us"]) <= float(row["Two-level, us"])
    assert float(row["Price of ours, us"]) == pytest.approx(float(row["Ours, us"]), rel=0.25)


def test_three_hops_across_switches_take_the_same_time_in_every_run():
    first, second = simulate("--algorithm", "three-level", "--sizes", "64", "64")
    assert first["Algorithm"] == "three-level"
    assert first == second
