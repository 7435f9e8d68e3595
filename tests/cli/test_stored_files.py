"""The plans, cluster file, baseline and job file in tests/stored/ open whole."""

import json

import pytest
import tomllib
from driver import ROOT, answer, run

STORED = ROOT / "tests/stored"
#: What each plan was made with, beside its model, cluster and framework. Every setting leaves its default in some plan.
PLANS = {
    "megatron-moe": "--no-mtp --gpus 1024 --seq 2048 --global-batch 2048 --precision fp8 --dispatch flat --no-overlap "
    "--selective feed-forward --routing dropless --routing-skew 1.3 --state-precision bf16 --gradient-precision bf16 "
    "--token-size 2B --tp 4 --cp 2 --pp 2 --vpp 2 --ep 64 --etp 2 --micro-batch 2 --zero 1 --recompute selective "
    "--schedule interleaved --layers-per-chunk 15,16,16,14",
    "lora": "--gpus 16 --global-batch 32 --method lora --lora-rank 8 --lora-targets q_proj,v_proj --loss-chunks 4 "
    "--zero 3 --recompute full",
    "own-profile": "--gpus 16 --seq 512 --global-batch 32 --precision fp16 --attention eager --optimizer sgd --tp 2 "
    "--no-sequence-parallel --pp 2 --zero 1 --offload optimizer --order tp-pp-dp --recompute full "
    "--recomputed-per-chunk 1,1",
    "trainer": "--gpus 2 --seq 16 --global-batch 8 --pp 2 --micro-batch 2 --schedule zb-h1 --layers-per-chunk 3,1 "
    "--recompute selective",
    "before-dispatch": "--gpus 64 --global-batch 256 --pp 4 --ep 8 --zero 1 --recompute selective",
}
DESCRIPTION = "version = 1\nlayers = 4\nhidden = 512\nvocabulary = 1000\n[attention]\nheads = 8\n[mlp]\nwidth = 1024"
UNITS = {"B": 1, "MiB": 2**20, "B/s": 1, "GB/s": 1e9, "FLOP/s": 1, "TFLOP/s": 1e12, "s": 1, "ms": 1e-3, "us": 1e-6}


def flat(table, path=()):
    """Each value by its path, with quantities in base units."""
    if isinstance(table, dict):
        return {inner: value for key, item in table.items() for inner, value in flat(item, (*path, key)).items()}
    number, _, unit = str(table).partition(" ")
    return {path: f"{float(number) * UNITS[unit]:.12g}" if unit in UNITS else table}


def assert_holds(whole, part):
    """A later version may add keys."""
    found, stored = flat(whole), flat(part)
    assert {path: found.get(path, "lost") for path in stored} == stored


def settings(path):
    plan = json.loads(path.read_text())
    plan["model"]["config"] = json.loads(plan["model"]["config"])
    plan["cluster"] = tomllib.loads(plan["cluster"])
    plan["software"]["profile"] = tomllib.loads(plan["software"]["profile"] or "")
    return {key: plan[key] for key in ("model", "cluster", "job", "software", "layout")}


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_stands_for_the_flags_that_made_it(tmp_path, name):
    """Presets change, so the model, the cluster and the profile are the plan's own."""
    path = STORED / f"plans/{name}.json"
    plan = json.loads(path.read_text())
    model, software = plan["model"], plan["software"]
    described = model["is_description"]
    config = tmp_path / f"{model['name']}.{'toml' if described else 'json'}"
    config.write_text(DESCRIPTION if described else model["config"])
    (tmp_path / "cluster.toml").write_text(plan["cluster"])
    framework = software["framework"]
    if software["profile"]:
        framework = tmp_path / f"{framework}.toml"
        framework.write_text(software["profile"])
    files = [config, "--cluster", tmp_path / "cluster.toml", "--framework", framework, "-o", tmp_path / "again.json"]
    # Even loads were that release's default.
    flags = PLANS[name] if "--routing" in PLANS[name] or name == "trainer" else PLANS[name] + " --routing balanced"
    assert answer("estimate --plan", path) == answer("estimate", *files, flags)
    assert_holds(settings(tmp_path / "again.json"), settings(path))


def test_a_calibrated_cluster_keeps_every_value(tmp_path):
    run("estimate tiny-moe --gpus 16 --cluster", STORED / "cluster.toml", "-o", tmp_path / "plan.json")
    assert_holds(settings(tmp_path / "plan.json")["cluster"], tomllib.loads((STORED / "cluster.toml").read_text()))


def test_every_rate_of_a_result_serves_as_a_baseline():
    baseline = STORED / "acceptance.json"
    evidence = [*sorted(ROOT.glob("examples/logs/all_reduce_*.log")), ROOT / "tests/fuzz/corpus/benchmarks/fio.json"]
    checks = answer("accept --baseline", baseline, "--evidence", *evidence, code=(0, 1))["checks"]
    rates = {
        ", ".join(filter(None, (check["name"], check["subject"]))): ("pass", check["measured"])
        for check in json.loads(baseline.read_text())["checks"]
        if check["unit"] == "bytes_per_s" and check["measured"]
    }
    assert len(rates) == 4
    assert {
        each["subject"]: (each["status"], each["expected"]) for each in checks if each["name"] == "baseline"
    } == rates


def test_a_job_file_stands_for_its_flags(tmp_path):
    job, plan = STORED / "job.toml", tmp_path / "plan.json"
    assert answer("estimate --job", job, "-o", plan) == answer(
        "estimate qwen3-30b-a3b --cluster dgx-h100 --gpus 32 --global-batch 64 --seq 2k --framework megatron",
        "--no-overlap --routing-skew 1.25 --tp 2 --pp 2 --ep 8 --zero 1 --layers-per-chunk 25,23",
        "--tokens 10B --checkpoint-interval 20min --failure-rate 5",
    )
    typed = answer("export", plan, "--to slurm --framework megatron --account lab --time 12h")
    assert answer("export", plan, "--job", job) == typed
