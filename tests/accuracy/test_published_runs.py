"""The planner's errors on published runs of sources that its fit has not seen are those that the README gives."""

import re
import sys

import pytest
from driver import CARAVAN, ROOT, answer

sys.path.insert(0, str(ROOT / "bench/accuracy"))
import left_out

import presets
import runs

PROGRAM = CARAVAN.with_name("caravan-with-presets")
NANOTRON = "frameworks/nanotron.speed.gemm"


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    return runs.read_runs(tmp_path_factory.mktemp("models"))


@pytest.fixture(scope="module")
def planner(tmp_path_factory):
    return left_out.Planner(tmp_path_factory.mktemp("presets"), PROGRAM)


@pytest.fixture(scope="module")
def headline():
    text = " ".join((ROOT / "README.md").read_text().split())
    found = re.search(r"step time is ([\d.]+)% off at the median.*? three runs of your own it is ([\d.]+)% off", text)
    return [float(figure) / 100 for figure in found.groups()]


def test_the_fits_that_leave_a_source_out_belong_to_these_presets(published):
    fits, texts = left_out.read_left_out(), presets.read_presets()
    assert set(fits) == {left_out.ALL} | {run["source"] for run in published}
    assert set(fits[left_out.ALL]) == {unknown.name for unknown in presets.find_unknowns(texts)}
    assert presets.texts_with(texts, fits[left_out.ALL], digits=3) == texts
    # One source alone has runs under nanotron, so without it that is at its prior.
    prior = next(unknown.prior for unknown in presets.find_unknowns(texts) if unknown.name == NANOTRON)
    assert fits["ultrascale-playbook"][NANOTRON] == prior != fits["llmq"][NANOTRON]


@pytest.mark.slow
def test_a_new_users_errors(planner, published, headline):
    scores = runs.score(left_out.at_first(planner, published))
    assert scores["time, median"] == pytest.approx(headline[0], abs=0.001)
    assert scores["time, median"] <= 0.13
    assert scores["MoE time, mean"] <= 0.18
    assert scores["regret, mean"] <= 0.10
    assert 0.7 <= scores["in range"] <= 0.9
    assert scores["reserved, median"] <= 0.08
    assert scores["OOM foreseen"] >= 0.8


@pytest.mark.slow
def test_the_errors_after_three_runs(planner, published, headline):
    scores = left_out.after(planner, published, 3)
    assert scores["time, median"] == pytest.approx(headline[1], abs=0.001)
    assert scores["time, median"] <= 0.08
    assert scores["reserved, median"] <= 0.10
    assert 0.7 <= scores["in range"] <= 0.9


@pytest.mark.slow
def test_the_best_of_two_trials(planner, published):
    assert left_out.regret_of_trials(planner, published, 2) <= 0.04


def test_no_run_lies_beyond_what_the_planner_calls_measured(published):
    def count(run, key):
        return int(run[key] or 1)

    def shards(run):
        return count(run, "gpus") // count(run, "tp") // count(run, "pp") * (run["zero"] in ("2", "3"))

    source = (ROOT / "src/estimate/evidence.cpp").read_text().replace("'", "")
    for name, has_experts in (("kDense", False), ("kWithExperts", True)):
        rows = [
            run for run in published if runs.is_timed(run) and bool(run["routing"] or run["ep"] != "1") == has_experts
        ]
        ends = [max(count(run, key) for run in rows) for key in ("tp", "cp", "pp", "ep", "gpus")]
        ends += [max(map(shards, rows)), min(count(run, "seq") // count(run, "cp") for run in rows if run["cp"] != "1")]
        assert f"{name}{{{', '.join(map(str, ends))}}}" in source
    beyond = answer(
        "estimate deepseek-v3 --cluster dgx-h800 --gpus 2048 --framework megatron --pp 16 --ep 128 --zero 1",
        code=(0, 3),
    )
    assert beyond["unmeasured"] == ["so high a degree"]
