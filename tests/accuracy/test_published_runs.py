"""The planner's errors on the published runs stay within what the docs promise."""

import sys

import pytest
from driver import ROOT, answer

sys.path.insert(0, str(ROOT / "bench/accuracy"))
import runs


def predict(run):
    flags = " ".join(f"{flag} {value}" for flag, value in runs.flags_of(run).items())
    model = ROOT / run["config"]
    if runs.is_open(run):
        plan = answer("plan", model, flags, "--top 1 --headroom 0", code=(0, 3))["plans"][0]
    else:
        plan = answer("estimate", model, flags, code=(0, 3))
    return {
        "time": plan["step_time_s"],
        "slowest": plan["step_time_range_s"][1],
        "allocated": plan["peak_allocated_bytes"],
        "reserved": plan["peak_reserved_bytes"],
        "reserved-rank0": plan["stages"][0]["reserved_bytes"],
        "fullness": 0 if plan["fits"] else 2,
    }


@pytest.fixture(scope="module")
def scores(tmp_path_factory):
    published = runs.read_runs(tmp_path_factory.mktemp("models"))
    return runs.score(published, [predict(run) for run in published])


@pytest.mark.parametrize(
    ("name", "least", "most"),
    [
        ("time, median", 0, 0.045),
        ("time, mean", 0, 0.075),
        ("MoE time, mean", 0, 0.12),
        ("in range", 0.75, 0.9),
        ("allocated, median", 0, 0.02),
        ("reserved, median", 0, 0.07),
        ("OOM foreseen", 0.8, 1),
        ("fit foreseen", 0.95, 1),
        ("regret, mean", 0, 0.05),
    ],
)
def test_score(scores, name, least, most):
    assert least <= scores[name] <= most
