"""`--tokens`, against published figures and against simulations that share no formula with it."""

import csv
import heapq
import json
import math
import random
import statistics

import pytest
from driver import SHARED, answer, needs_shared, refusal, run
from pages import parse

# 125 nodes, so that a rate of R in 1,000 node-days is R / 8 failures a day.
JOB = "llama-3.1-8b --cluster dgx-h100 --gpus 1000 --seq 4096 --global-batch 1000 --zero 3"
STEP_TOKENS = 4096 * 1000
TRACES = SHARED / "data/samples/traces"
HOUR, DAY = 3600, 86400


def forecast(*flags):
    return answer("estimate", JOB, *flags)["run"]


@pytest.fixture(scope="module")
def lasting():
    """The flag for a run whose steps take about that many seconds."""
    step = answer("estimate", JOB)["step_time_s"]
    return lambda seconds: f"--tokens {round(seconds / step) * STEP_TOKENS}"


def failing_every(seconds):
    return f"--failure-rate {8 * DAY / seconds}"


def spot_trace(folder, up, down):
    path = folder / "spot.json"
    path.write_text(json.dumps({"metadata": {"gap_seconds": 60}, "data": ([2] * (up // 60) + [1] * (down // 60)) * 3}))
    return path


def simulate(rng, given, preempted=math.inf, wait=0, warned=False, limit=math.inf, queue=0):
    """One run, event by event. Returns its duration and its failures."""
    work, interval = given["work_s"], given["checkpoint_interval_s"]
    save, restart = given["checkpoint_time_s"], given["restart_time_s"]

    def draw(mean):
        return rng.expovariate(1 / mean) if mean and mean < math.inf else math.inf

    now = saved = waited = failures = 0
    failure, preemption, end = draw(given["mtbf_s"]), draw(preempted), limit - save
    restarting = False
    while True:
        length = 0 if restarting else min(interval, work - saved)
        last = not restarting and saved + length >= work - 1e-6
        done = now + (restart if restarting else length + (0 if last else save))
        event = min(failure, preemption, end)
        if done <= event:
            if last:
                return done + waited, failures
            now, saved, restarting = done, saved + length, False
            continue
        if event != failure and not restarting and (warned or event == end):
            reached = min(event - now, length)
            event = now + reached + save
            saved += reached if event <= failure else 0
        now, restarting = min(event, failure), True
        if failure <= now:
            failure, failures = now + draw(given["mtbf_s"]), failures + 1
        if preemption <= now:
            preemption, waited = now + draw(preempted), waited + rng.expovariate(1 / wait)
        if end <= now:
            end, waited = now + limit - save, waited + queue


def simulated(given, runs, **terms):
    rng = random.Random(1)
    durations, failures = zip(*(simulate(rng, given, **terms) for _ in range(runs)), strict=True)
    return durations, statistics.fmean(failures)


@pytest.mark.parametrize(
    ("work", "mtbf", "flags", "runs"),
    [
        (30 * DAY, 6480, "--checkpoint-time 60s --restart-time 10min", 20),
        (30 * DAY, 6480, "--checkpoint-time 5min --restart-time 20min --checkpoint-interval 1h", 60),
        (DAY, 600, "--checkpoint-time 11min --restart-time 0", 300),  # a checkpoint outlasts the time between failures
        (DAY, 600, "--checkpoint-time 30s --restart-time 15min", 250),  # and so does a restart
        (HOUR, 2 * HOUR, "--checkpoint-time 1h --restart-time 5min", 30000),  # too short for any checkpoint
    ],
)
def test_the_formula_agrees_with_a_simulation(lasting, work, mtbf, flags, runs):
    given = forecast(lasting(work), failing_every(mtbf), flags)
    durations, failures = simulated(given, runs)
    assert given["duration_s"] == pytest.approx(statistics.fmean(durations), rel=0.01)
    assert given["goodput"] == pytest.approx(given["work_s"] / statistics.fmean(durations), rel=0.01)
    assert given["failures"] == pytest.approx(failures, rel=0.03)
    parts = ("work_s", "saving_s", "lost_work_s", "restarting_s")
    assert sum(given[part] for part in parts) == pytest.approx(given["duration_s"])


@pytest.mark.parametrize("notice", [30, 120])
def test_preemptions_agree_with_a_simulation(lasting, tmp_path, notice):
    flags = f"--checkpoint-time 100s --restart-time 5min --spot-notice {notice} --spot-trace"
    given = forecast(lasting(30 * DAY), failing_every(DAY), flags, spot_trace(tmp_path, 2 * HOUR, HOUR))
    durations, _ = simulated(given, 60, preempted=2 * HOUR, wait=HOUR, warned=notice >= 100)
    assert given["duration_s"] == pytest.approx(statistics.fmean(durations), rel=0.01)
    assert given["node_hours"] == pytest.approx(125 * (given["duration_s"] - given["waiting_s"]) / HOUR)


@pytest.mark.parametrize("rate", [0, 8, 40])
def test_a_time_limit_agrees_with_a_simulation(lasting, rate):
    flags = f"--failure-rate {rate} --checkpoint-time 2min --restart-time 10min --time-limit 6h --queue-wait 2h"
    given = forecast(lasting(30 * DAY), flags)
    durations, _ = simulated(given, 20, limit=6 * HOUR, queue=2 * HOUR)
    assert given["duration_s"] == pytest.approx(statistics.fmean(durations), rel=0.01 if rate else 1e-6)


def test_the_likely_range_holds_four_runs_of_five(lasting):
    calm = forecast(lasting(HOUR), "--failure-rate 0")
    speed_error = math.log(calm["duration_range_s"][1] / calm["duration_s"]) / statistics.NormalDist().inv_cdf(0.9)
    given = forecast(lasting(6 * HOUR), failing_every(HOUR), "--checkpoint-time 10min --checkpoint-interval 2h")
    (low, high), rng = given["duration_range_s"], random.Random(2)
    inside = [low < time * rng.lognormvariate(0, speed_error) < high for time in simulated(given, 2000)[0]]
    assert statistics.fmean(inside) == pytest.approx(0.8, abs=0.04)


def test_waiting_for_repairs_agrees_with_a_simulation(lasting):
    flags = (lasting(300 * DAY), failing_every(DAY), "--repair-time 3d --checkpoint-time 0 --restart-time 0")
    rng, now, running, repairs = random.Random(1), 0, 0, []
    for _ in range(50000):
        gap = rng.expovariate(1 / DAY)
        now, running = now + gap, running + gap
        while repairs and repairs[0] <= now:
            heapq.heappop(repairs)
        heapq.heappush(repairs, now + rng.uniform(0, 6 * DAY))
        if len(repairs) > 3:
            now = heapq.heappop(repairs)
    given = forecast(*flags, "--spares 3")
    assert given["goodput"] == pytest.approx(running / now, rel=0.01)
    assert given["node_hours"] == pytest.approx(128 * given["duration_s"] / HOUR)
    enough, fewer = (forecast(*flags, f"--spares {given['spares_needed'] - less}") for less in (0, 1))
    assert enough["stalled_s"] <= 0.01 * enough["work_s"] < fewer["stalled_s"]


@pytest.mark.parametrize("save", [5, 300, 20000])
def test_no_other_interval_is_better(lasting, save):
    flags = (lasting(30 * DAY), failing_every(6480), f"--checkpoint-time {save}")
    best = forecast(*flags)
    for factor in (0.8, 1.25):
        other = forecast(*flags, f"--checkpoint-interval {factor * best['checkpoint_interval_s']}")
        assert other["goodput"] < best["goodput"]


def test_published_figures():
    job = "estimate llama-3.1-405b --cluster dgx-h100 --gpus 16384 --seq 8192 --global-batch 2048 --tp 8 --pp 16"
    meta = answer(job, "--tokens 15T --failure-rate 6.5", code=(0, 3))["run"]
    assert meta["mtbf_s"] / HOUR == pytest.approx(1.80, abs=0.005)
    llama = answer(job, "--tokens 15T --failure-rate 3.79", code=(0, 3))["run"]
    assert llama["failures"] / llama["duration_s"] * 54 * DAY == pytest.approx(419, abs=1)
    assert 0.9 < llama["goodput"] < 1


def test_an_undisturbed_run_costs_its_steps():
    plan = answer("estimate", JOB, f"--tokens {1000 * STEP_TOKENS} --failure-rate 0 --gpu-price 3")
    given, hours = plan["run"], 1000 * plan["step_time_s"] / HOUR
    assert (given["goodput"], given["mtbf_s"], given["restarts"]) == (1, None, 0)
    assert given["duration_range_s"] == pytest.approx([1000 * step for step in plan["step_time_range_s"]])
    assert given["energy_kwh"] == pytest.approx(1000 * 0.7 * hours)
    assert given["cost_per_million_tokens_usd"] == pytest.approx(3 * 1000 * hours / 4096)


@pytest.mark.parametrize("flags", ["--failure-rate 1e7 --checkpoint-time 1d", "--time-limit 5min"])
def test_a_run_that_cannot_end_says_so(flags, tmp_path):
    given = forecast("--tokens 1T", flags)
    assert (given["ends"], given["goodput"], given["duration_s"]) == (False, 0, None)
    assert "never end" in run("estimate", JOB, "--tokens 1T", flags, "--html", tmp_path / "page.html").stdout
    assert "never end" in parse((tmp_path / "page.html").read_text()).sections["run"].text


def test_a_checkpoint_holds_what_is_trained(tmp_path):
    (tmp_path / "site.toml").write_text('version = 1\nbase = "dgx-h100"\nstorage_bandwidth = "2 GB/s"\n')
    job = ("estimate llama-3.1-8b --gpus 8 --zero 3 --tokens 1B --cluster", tmp_path / "site.toml")
    full, lora = (answer(*job, flags, code=(0, 3))["run"] for flags in ("", "--method lora --lora-targets all"))
    assert full["checkpoint_bytes"] == 14 * 8_030_261_248
    assert full["checkpoint_time_s"] == pytest.approx(1 + full["checkpoint_bytes"] / 2e9)
    assert lora["checkpoint_bytes"] == 14 * 41_943_040  # peft's count at rank 16


@needs_shared
@pytest.mark.parametrize(
    ("zone", "share", "drops", "hours"),
    [("us-east-1f", 30, 53, 1.75), ("us-east-2a", 71, 36, 8.46), ("us-west-2c", 79, 90, 3.75)],
)
def test_real_spot_traces(zone, share, drops, hours):
    given = forecast("--tokens 1T --spot-trace", TRACES / f"spot_aws_4node_v100_{zone}.json")
    assert given["node_hours"] / 125 / given["preemptions"] == pytest.approx(hours, abs=0.006)
    assert any(f"{share}%" in line and f"{drops} drops" in line for line in given["assumed"])


@needs_shared
def test_a_real_fault_trace():
    path = TRACES / "infinitehbd_faults_first120days.json"
    faults = path.read_text().count("fault_start")
    given = forecast("--tokens 1T --fault-trace-nodes 400 --fault-trace", path)
    assert given["failures_per_1000_node_days"] == pytest.approx(faults / 400 / 120 * 1000, rel=0.01)


def test_a_fault_trace_in_any_order_and_encoding(tmp_path):
    events = [("a", 4, "end"), ("b", 10, "start"), ("a", 1, "start"), (7, 2, "start"), (7, 3, "END"), (7, 2, "start")]
    rows = [{"node_id": node, "event_time": day, "event_type": f"fault_{kind}"} for node, day, kind in events]
    (tmp_path / "faults.json").write_text(
        "// exported\n" + json.dumps(rows, indent=1), encoding="utf-16", newline="\r\n"
    )
    flags = ("--tokens 1T --fault-trace", tmp_path / "faults.json")
    given = forecast(*flags, "--fault-trace-nodes 100")
    assert (given["failures_per_1000_node_days"], given["repair_time_s"]) == (3, 2 * DAY)
    assert "names 3 nodes" in refusal("estimate", JOB, *flags, "--fault-trace-nodes 2")
    assert "needs --fault-trace-nodes" in refusal("estimate", JOB, *flags)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--failure-rate 3", "--failure-rate needs --tokens"),
        ("--tokens 0", "--tokens is 0"),
        ("--tokens 1T --failure-rate nan", "--failure-rate is 'nan'"),
        ("--tokens 1T --checkpoint-interval 0", "above zero"),
        ("--tokens 1T --queue-wait 1h", "needs --time-limit"),
        ("--json --csv", "not both"),
    ],
)
def test_bad_flags_are_named(flags, message):
    assert message in refusal("estimate", JOB, flags)


def test_every_form_of_a_plan_gives_the_same_run(tmp_path):
    job = "plan qwen3-8b --cluster dgx-h100 --gpus 16 --global-batch 64 --tokens 1T --top 2"
    runs = [plan["run"] for plan in answer(job)["plans"]]
    rows = csv.DictReader(run(job, "--csv").stdout.splitlines())
    assert [float(row["cost_usd"]) for row in rows] == pytest.approx([each["cost_usd"] for each in runs])
    text = run(job, "--html", tmp_path / "page.html").stdout
    section = parse((tmp_path / "page.html").read_text()).sections["run"]
    assert section.all("svg")
    for shown in (text, section.text):
        assert f"{runs[0]['goodput']:.1%}" in shown
        assert f"${runs[0]['cost_usd']:,.0f}" in shown
