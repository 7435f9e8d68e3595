"""The page and the trace, against --json and in a browser."""

import itertools
import json
import re
import shlex
import shutil
import subprocess
import zlib
from pathlib import Path

import pytest
from driver import ROOT, answer, refusal, run
from pages import HOSTILE, parse, read_trace, share, shown

JOB = "mixtral-8x7b --cluster dgx-h100 --gpus 64 --global-batch 256"
PIPELINE = f"estimate {JOB} --pp 4 --ep 8 --zero 1 --recompute full"

needs_chromium = pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")


def page_and_answer(folder, *words, code=0):
    result = answer(*words, "--html", folder / "page.html", code=code)
    return parse((folder / "page.html").read_text()), result


def total(stage):
    return stage["reserved_bytes"] + stage["runtime_bytes"]


@pytest.fixture(scope="module")
def planned(tmp_path_factory):
    return page_and_answer(tmp_path_factory.mktemp("page"), f"plan {JOB} --framework megatron --no-overlap")


@pytest.fixture
def hostile_page(tmp_path):
    model = Path(shutil.copy(ROOT / "presets/models/llama-3.1-8b.json", tmp_path / f"{HOSTILE}.json"))
    run("plan", model, "--cluster dgx-h100 --gpus 16 --global-batch 64 --html", tmp_path / "page.html")
    return tmp_path / "page.html"


def test_the_ranking_is_the_json_s(planned):
    page, result = planned
    for row, plan in zip(page.sections["plans"].rows, result["plans"], strict=True):
        assert (int(row["DP"]), int(row["Micro"])) == (plan["layout"]["dp"], plan["layout"]["micro_batch"])
        assert plan["step_time_s"] == shown(row["Step"])
        assert plan["step_time_range_s"] == [shown(end) for end in row["Likely step"].split(" to ")]
        assert max(map(total, plan["stages"])) == shown(row["Memory"])
    setup, skew, *assumed = (item.text for item in page.sections["assumptions"].all("li"))
    assert f"--dispatch {result['software']['dispatch']}" in setup
    assert f"{result['plans'][0]['routing']['assumed_skew']:.2f} times" in skew
    assert assumed == result["assumptions"]


def test_the_command_on_the_page_gives_the_best_plan(planned):
    page, result = planned
    program, *words = shlex.split(page.sections["summary"].all("pre")[0].text)
    again = answer(*words)
    assert program == "caravan"
    assert again["software"] == result["software"]
    assert again["step_time_s"] == result["plans"][0]["step_time_s"]


def test_time_bars_are_to_scale(planned):
    page, result = planned
    phases = sorted((time for time in result["plans"][0]["phases"].values() if time > 0), reverse=True)
    widths = [share(bar, "width") for bar in page.sections["time"].all("rect")]
    assert [width / widths[0] for width in widths] == pytest.approx([time / phases[0] for time in phases], abs=1e-3)


def test_memory_bars_are_to_scale_with_the_limit(tmp_path):
    page, plan = page_and_answer(tmp_path, PIPELINE)
    memory = page.sections["memory"]
    (line,) = (line for line in memory.all("line") if "dashed" in line.attributes["class"])
    limit = max(map(total, plan["stages"])) + plan["headroom_bytes"]
    for i, (row, stage) in enumerate(zip(memory.rows, plan["stages"], strict=True)):
        width = sum(share(bar, "width") for bar in memory.all("rect") if bar.text.startswith(f"Stage {i},"))
        assert width / share(line, "x1") == pytest.approx(total(stage) / limit, abs=2e-3)
        assert stage["activation_bytes"] / 2**30 == pytest.approx(float(row["Activations"]), abs=0.051)
        assert stage["optimizer_bytes"] / 2**30 == pytest.approx(float(row["Optimizer"]), abs=0.051)


def test_the_scaling_curve_is_what_plan_gives_at_each_size(planned):
    rows = [row for row in planned[0].sections["scaling"].rows if row["Step"]]
    assert {"32", "64", "128"} <= {row["GPUs"] for row in rows}
    for row in rows:
        best = answer(f"plan {JOB} --framework megatron --no-overlap --top 1 --gpus", row["GPUs"])["plans"][0]
        assert best["step_time_s"] == shown(row["Step"])


def test_leaner_plans_trade_speed_for_memory(planned):
    page, result = planned
    best = result["plans"][0]
    rows = page.sections["tradeoff"].rows
    memory = [max(map(total, best["stages"])), *(shown(row["Memory"]).expected for row in rows)]
    assert len(rows) >= 2
    assert all(after < 0.81 * before for before, after in itertools.pairwise(memory))
    assert all(shown(row["Step"]).expected > 0.99 * best["step_time_s"] for row in rows)


def test_the_timeline_has_every_pass(tmp_path):
    page, _ = page_and_answer(tmp_path, PIPELINE)
    passes = [bar.text.split(":")[0] for bar in page.sections["timeline"].all("rect") if "micro-batch" in bar.text]
    every = itertools.product(["forward", "backward"], range(16), range(4))
    assert sorted(passes) == sorted(f"{name}, micro-batch {i}, chunk {chunk}" for name, i, chunk in every)


def test_nothing_fits(tmp_path):
    page, result = page_and_answer(
        tmp_path, "plan llama-3.1-405b --cluster dgx-h100 --gpus 8 --global-batch 64", code=3
    )
    summary = page.sections["summary"].text
    assert "Nothing fits" in summary
    assert f"--gpus {result['remedies'][0]['job']['gpus']} " in summary
    assert len(page.sections["plans"].rows) == len(result["plans"])


@pytest.mark.parametrize(
    ("words", "stages"),
    [
        ("qwen3-0.6b --gpus 1 --global-batch 1", 1),
        ("llama-3.1-405b --gpus 480 --global-batch 60000 --tp 8 --pp 60", 60),
        ("llama-3.1-405b --gpus 480 --global-batch 60000 --tp 8 --pp 60 --vpp 2", 60),
    ],
)
def test_any_depth_makes_a_page_of_bounded_size(tmp_path, words, stages):
    page, _ = page_and_answer(tmp_path, f"estimate {words} --cluster dgx-h100", code=(0, 3))
    assert len(page.sections["memory"].rows) == stages
    assert ("cut short" in page.sections["timeline"].text) == (stages > 1)
    assert (tmp_path / "page.html").stat().st_size < 1_000_000


def test_the_page_loads_and_runs_nothing(hostile_page):
    page = parse(hostile_page.read_text())
    assert page.all("h1")[0].text.startswith(HOSTILE)
    assert shlex.split(page.all("pre")[0].text)[2] == str(hostile_page.with_name(f"{HOSTILE}.json"))
    assert not {node.tag for node in page.walk()} & {"script", "link", "img", "iframe", "object"}
    assert not [name for node in page.walk() for name in node.attributes if re.match("on|src|href", name)]
    assert not re.search(r"url\(|@import", page.all("style")[0].text)
    (policy,) = (meta for meta in page.all("meta") if meta.attributes.get("http-equiv") == "Content-Security-Policy")
    assert policy.attributes["content"].startswith("default-src 'none';")


@pytest.mark.parametrize("command", ["plan", "estimate"])
@pytest.mark.parametrize("flag", ["--html", "--trace"])
def test_a_bad_path_is_refused_before_the_model_is_read(tmp_path, command, flag):
    path = tmp_path / "absent" / "file"
    assert f"cannot write {path}" in refusal(command, "no-such-model --cluster dgx-h100 --gpus 8", flag, path)


def test_the_two_files_must_differ(tmp_path):
    assert "different files" in refusal(PIPELINE, "--html", tmp_path / "a", "--trace", tmp_path / "a")


@pytest.mark.parametrize("chunks", [1, 2])
def test_the_trace_is_the_predicted_step(tmp_path, chunks):
    done = run(PIPELINE, "--vpp", chunks, "--json --trace", tmp_path / "trace.json")
    plan = json.loads(done.stdout)
    _, tracks = read_trace(tmp_path / "trace.json")
    assert done.stderr == ""
    assert list(tracks) == [f"pipeline rank {rank}" for rank in range(4)]
    for events in tracks.values():
        assert sum(event["name"] == "forward" for event in events) == 16 * chunks
        assert all(before["ts"] + before["dur"] <= after["ts"] for before, after in itertools.pairwise(events))
        assert (events[-1]["ts"] + events[-1]["dur"]) / 1e6 == pytest.approx(plan["step_time_s"], rel=1e-3)

    def mean(*names):
        return sum(event["dur"] for events in tracks.values() for event in events if event["name"] in names) / 4e6

    assert mean("optimizer") == pytest.approx(plan["phases"]["optimizer_s"], abs=2e-6)
    assert mean("gradient sync", "weight gather") == pytest.approx(plan["phases"]["gradient_sync_s"], abs=4e-6)


def test_a_huge_step_is_cut_short_and_says_so(tmp_path):
    done = run(PIPELINE, "--global-batch 16M --trace", tmp_path / "trace.json")
    trace, tracks = read_trace(tmp_path / "trace.json")
    forwards = sum(event["name"] == "forward" for event in tracks["pipeline rank 0"])
    notice = f"cut short to {forwards:,} of the step's 1,000,000 micro-batches"
    assert notice in done.stderr
    assert notice in trace["traceEvents"][0]["args"]["name"]
    assert trace["otherData"]["micro_batches_shown"] == forwards


def first_pixel(png):
    """No filter of the format changes an image's first pixel."""
    data, at = b"", 8
    while at < len(png):
        length = int.from_bytes(png[at : at + 4], "big")
        if png[at + 4 : at + 8] == b"IDAT":
            data += png[at + 8 : at + 8 + length]
        at += length + 12
    return zlib.decompress(data)[1:4]


@needs_chromium
@pytest.mark.parametrize("dark", [False, True])
def test_in_a_browser(hostile_page, tmp_path, dark):
    picture = tmp_path / "page.png"
    # The sandbox cannot start as root or in most containers.
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --enable-logging=stderr --dump-dom"
    browser = subprocess.run(
        [
            "chromium",
            *flags.split(),
            f"--user-data-dir={tmp_path / 'profile'}",
            f"--blink-settings=preferredColorScheme={0 if dark else 1}",
            f"--screenshot={picture}",
            "--window-size=1200,1600",
            hostile_page.as_uri(),
        ],
        capture_output=True,
        text=True,
        timeout=120,
        check=True,
    )
    page = parse(browser.stdout)
    assert ":CONSOLE" not in browser.stderr  # where a breach of the policy or a bad SVG attribute is reported
    assert page.all("h1")[0].text.startswith(HOSTILE)
    assert not page.all("script")
    assert len(page.all("rect")) == len(parse(hostile_page.read_text()).all("rect"))
    assert all(value < 40 if dark else value > 215 for value in first_pixel(picture.read_bytes()))
    assert picture.stat().st_size > 30_000  # a blank one is a quarter of that


@pytest.mark.parametrize("schedule", ["zb-h1", "zb-v", "dualpipe-v"])
def test_the_trace_of_a_split_backward_pass_ends_with_the_step(tmp_path, schedule):
    job = "estimate qwen3-30b-a3b --cluster dgx-h100 --gpus 32 --seq 1024 --global-batch 128 --pp 4 --ep 8 --zero 1"
    plan = json.loads(run(job, "--schedule", schedule, "--json --trace", tmp_path / "trace.json").stdout)
    _, tracks = read_trace(tmp_path / "trace.json")
    events = [event for track in tracks.values() for event in track]
    assert max(event["ts"] + event["dur"] for event in events) / 1e6 == pytest.approx(plan["step_time_s"], rel=1e-3)
    inputs, weights = (sum(word in event["name"] for event in events) for word in ("input gradient", "weight gradient"))
    assert inputs == weights > 0
