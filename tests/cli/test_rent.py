import csv
import json
import struct
from itertools import pairwise

import pages
import pytest
import yaml
from driver import ROOT, SHARED, answer, needs_shared, refusal, run

DEARER = ROOT / "examples/dearer_gpu.csv"
SPOT = ROOT / "examples/spot_loses.csv"
JOB = "--tokens 10B --seq 4096 --global-batch 512"
CALM = "--failure-rate 0 --startup-time 0 --storage-price 0 --billing-unit 0"
H100 = {"provider": "aws", "instance": "big", "gpu": "H100 SXM", "gpus": 8, "nodes": 16, "price per node hour": 24}


def sheet(folder, *changes):
    rows = [H100 | change for change in changes or [{}]]
    path = folder / "quotes.csv"
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list({key: 0 for row in rows for key in row}))
        writer.writeheader()
        writer.writerows(rows)
    return path


def rent(offers, *words, model="qwen3-8b", job=JOB, code=0):
    return answer("rent", model, "--offers", offers, job, *words, code=code)


def test_the_dearer_gpu_wins():
    options = rent(DEARER)["options"]
    assert [option["instance"] for option in options] == ["h100-8", "l40s-8", "a100-8"]
    assert [option["node_price_per_hour_usd"] for option in options] == [24, 8, 14]


def test_spot_loses_a_large_job_and_wins_a_small_one():
    assert [option["spot"] for option in rent(SPOT, "--checkpoint-time 5min", model="llama-3.1-70b")["options"]] == [
        False,
        True,
    ]
    assert [option["spot"] for option in rent(SPOT, "--checkpoint-time 5min")["options"]] == [True, False]


def test_without_extras_the_cost_is_steps_times_price(tmp_path):
    (option,) = rent(sheet(tmp_path), CALM)["options"]
    assert option["duration_s"] == pytest.approx(4769 * option["plan"]["step_time_s"], rel=1e-4)
    assert option["cost_usd"] == pytest.approx(option["nodes"] * 24 * option["duration_s"] / 3600)


def test_the_bill_adds_up():
    for option in rent(SPOT)["options"]:
        nodes_usd = option["nodes"] * option["node_price_per_hour_usd"] * option["billed_s"] / 3600
        assert option["cost_usd"] == pytest.approx(nodes_usd + option["bill"]["storage_usd"])
        assert option["cost_usd"] == pytest.approx(sum(option["bill"].values()))
        assert (option["waiting_s"] > 0) == option["spot"]


def test_short_experiments_each_pay_the_minimum(tmp_path):
    short = "--tokens 1M --global-batch 8 --experiments 30 --storage-price 0"
    assert rent(sheet(tmp_path), "--billing-minimum 1h", job=short)["cheapest"]["cost_usd"] == pytest.approx(30 * 24)
    assert rent(sheet(tmp_path), "--billing-unit 2h", job=short)["cheapest"]["cost_usd"] == pytest.approx(60 * 24)


def test_a_reservation_is_paid_in_full(tmp_path):
    offers = sheet(tmp_path, {}, {"price per node hour": 12, "market": "reserved", "commitment": "30 days"})
    on_demand, reserved = rent(offers, "--storage-price 0")["options"]
    assert (on_demand["market"], reserved["cost_usd"]) == ("on-demand", pytest.approx(12 * 24 * 30))


def test_notice_and_traces_change_spot_alone(tmp_path):
    def costs(*words):
        return {
            option["spot"]: option["cost_usd"] for option in rent(SPOT, "--checkpoint-time 1min", *words)["options"]
        }

    usual, warned = costs(), costs("--spot-notice 2min")
    assert warned[True] < usual[True]
    assert warned[False] == usual[False]
    trace = tmp_path / "trace.json"
    trace.write_text(json.dumps({"metadata": {"gap_seconds": 3600}, "data": [2, 2, 2, 0] * 5}))
    assert costs("--spot-trace", trace) == pytest.approx(costs("--spot-lifetime 6h --spot-wait 1h"))


@pytest.mark.parametrize(("model", "deadline_s"), [("qwen3-8b", 86400), ("qwen3-32b", 1e9)])
def test_no_other_node_count_is_a_percent_cheaper(tmp_path, model, deadline_s):
    saved, cluster = tmp_path / "plan.json", tmp_path / "cluster.toml"
    offers = sheet(tmp_path, {"network": "3200 Gb/s InfiniBand"})
    chosen = rent(offers, CALM, "--deadline", deadline_s, "-o", saved, model=model)["cheapest"]
    cluster.write_text(json.loads(saved.read_text())["cluster"])
    costs = []
    for nodes in range(1, 17):
        done = run(
            "plan", model, "--cluster", cluster, "--nodes", nodes, "--global-batch 512 --top 1 --json", code=(0, 2, 3)
        )
        seconds = 4769 * json.loads(done.stdout)["plans"][0]["step_time_s"] if done.returncode == 0 else float("inf")
        costs += [nodes * 24 * seconds / 3600] * (seconds <= deadline_s)
    assert chosen["cost_usd"] == pytest.approx(min(costs), rel=0.01)
    assert answer("estimate --plan", saved)["step_time_s"] == pytest.approx(chosen["plan"]["step_time_s"])


def test_the_frontier_trades_money_for_time_within_the_budget():
    found = rent(DEARER)
    frontier = found["frontier"]
    assert (frontier[0], frontier[-1]) == (found["options"][0], found["fastest"])
    assert len({point["nodes"] for point in frontier}) > 1
    assert all(a["cost_usd"] < b["cost_usd"] and a["duration_s"] > b["duration_s"] for a, b in pairwise(frontier))
    assert rent(DEARER, "--budget", frontier[-1]["cost_usd"] - 0.01)["fastest"] == frontier[-2]
    assert rent(DEARER, "--choose fastest")["choice"] == frontier[-1]


@pytest.mark.parametrize(
    ("change", "flags", "reason"),
    [
        ({}, "--deadline 1min", "deadline"),
        ({}, "--budget $5", "budget"),
        ({}, "--quota aws/h100-sxm=4", "quota"),
        ({}, "--tp 7", "layout"),
        ({"gpu": "T4", "gpus": 1, "nodes": 1}, "", "quota memory"),
        ({"gpu": "V100 32GB"}, "--precision bf16", "precision"),
        ({"market": "spot"}, "--spot-lifetime 10s", "interruptions"),
    ],
)
def test_says_why_nothing_is_feasible(tmp_path, change, flags, reason):
    found = rent(sheet(tmp_path, change), flags, "--html", tmp_path / "page.html", code=3)
    assert found["options"] == []
    (rejected,) = found["rejected"]
    assert rejected["reason"] in reason.split()
    assert rejected["detail"] in pages.parse((tmp_path / "page.html").read_text()).text


def test_an_old_chip_falls_back_and_qlora_fits_a_small_one(tmp_path):
    assert rent(sheet(tmp_path, {"gpu": "V100 32GB"}))["cheapest"]["precision"] == "fp16"
    small = sheet(tmp_path, {"gpu": "L4", "gpus": 1, "nodes": 1})
    rent(small, "--seq 1024", model="qwen3-32b", code=3)
    assert rent(small, "--seq 1024 --method qlora")["cheapest"]["gpus"] == 1


def test_headroom_is_left_free(tmp_path):
    assert rent(sheet(tmp_path), "--headroom 0.5")["cheapest"]["plan"]["peak_reserved_bytes"] < 40 * 2**30


def test_compares_as_separate_commands_would(tmp_path):
    offers = sheet(tmp_path)
    changes = ["--method=lora", "qwen3-0.6b", "--teacher=qwen3-32b"]
    found = rent(offers, *(f"--compare={change}" for change in changes))
    lora, small, taught = (each["cheapest"]["cost_usd"] for each in found["comparison"])
    assert lora == rent(offers, "--method lora")["cheapest"]["cost_usd"]
    assert small == rent(offers, model="qwen3-0.6b")["cheapest"]["cost_usd"]
    # A forward pass is a third of training, and the teacher is four times as large.
    assert 2 < taught / found["cheapest"]["cost_usd"] < 3


def test_a_change_drops_what_it_makes_pointless_and_keeps_the_rest(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("word " * 800)
    job = ("--data", text, "--epochs 3 --method lora --lora-rank 64 --seq 512 --global-batch 8 --quota 8")
    changes = ["--compare=--tokens=1M", "--compare=--method=full", "--compare=--epochs=1"]
    found = rent(sheet(tmp_path), *job, *changes, job="")
    assert [(each["tokens"], each["method"], each["seq"]) for each in [found, *found["comparison"]]] == [
        (3000, "lora", 512),
        (1_000_000, "lora", 512),
        (3000, "full", 512),
        (1000, "lora", 512),
    ]
    assert rent(sheet(tmp_path), f"--compare=--data={text}")["comparison"][0]["tokens"] == 1000


def test_counts_data(tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("word " * 800)
    found = rent(DEARER, "--data", text, job="--epochs 3")
    assert (found["tokens"], found["tokens_estimated"]) == (3000, True)

    # Megatron's index of one document of 500 16-bit tokens.
    (tmp_path / "shard.idx").write_bytes(b"MMIDIDX\0\0" + struct.pack("<QBQQiqqq", 1, 8, 1, 2, 500, 0, 0, 1))
    (tmp_path / "shard.bin").write_bytes(bytes(1000))
    found = rent(DEARER, "--data", tmp_path / "shard", job="--epochs 3")
    assert (found["tokens"], found["tokens_estimated"]) == (1500, False)
    found = rent(DEARER, "--data", tmp_path / "shard", "--data", text, job="--epochs 3")
    assert (found["tokens"], found["tokens_estimated"]) == (4500, True)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("", "--tokens or --data"),
        ("--tokens 1B --epochs 2", "--epochs needs --data"),
        ("--tokens 1B --deadline 0", "--deadline"),
        ("--tokens 1B --budget lots", "--budget"),
        ("--tokens 1B --quota H100=many", "--quota"),
        ("--tokens 1B --choose 9", "3 rows"),
        ("--tokens 1B --compare=--metod", "did you mean '--method'"),
    ],
)
def test_refuses(flags, named):
    assert named in refusal("rent qwen3-8b --offers", DEARER, flags)


def test_users_text_stays_text(tmp_path):
    name = "=1+1 <script>: $(touch x) #'\""
    page, task = tmp_path / "page.html", tmp_path / "task.yaml"
    done = run(
        "rent qwen3-8b --offers", sheet(tmp_path, {"instance": name}), JOB, "--csv --html", page, "--skypilot", task
    )
    assert next(csv.DictReader(done.stdout.splitlines()))["instance"] == "'" + name
    root = pages.parse(page.read_text())
    assert root.sections["options"].rows[0]["Instance"] == name
    assert root.sections["chart"].all("circle")
    assert not root.all("script")
    assert yaml.safe_load(task.read_text())["resources"]["instance_type"] == name


@needs_shared
def test_ranks_real_catalogs():
    options = rent(SHARED / "data/samples/catalog", "--quota 8")["options"]
    keys = [
        tuple(option[key] for key in ("provider", "instance", "accelerator", "region", "spot")) for option in options
    ]
    assert len(set(keys)) == len(keys)
    assert len({key[0] for key in keys}) == 7
    assert all(0 < a["cost_usd"] <= b["cost_usd"] for a, b in pairwise(options))


def test_a_spot_task_saves_even_if_the_notice_would_do(tmp_path):
    path = tmp_path / "task.yaml"
    flags = "--framework megatron --spot-lifetime 8h --spot-notice 2min --checkpoint-time 1min --skypilot"
    choice = rent(sheet(tmp_path, {"market": "spot"}), flags, path)["choice"]
    every = int(dict(pairwise(path.read_text().split()))["--save-interval"])
    young = (2 * 60 * 8 * 3600 / choice["nodes"]) ** 0.5
    assert every * choice["plan"]["step_time_s"] == pytest.approx(young, rel=0.05)


@pytest.mark.parametrize(
    ("price", "words"),
    [
        ("\u20aa20", "ILS"),
        ("20 z\u0142", "PLN"),
        ("20 THB", "THB"),
        ("20 TRY", "TRY"),
        ("MX$20", "MXN"),
        ("249\u00a2", "must be a number"),
        ("\u201320", "negative"),
        ("20-", "negative"),
    ],
)
def test_a_price_that_is_not_so_many_dollars_is_named(tmp_path, price, words):
    assert words in refusal("rent qwen3-8b --offers", sheet(tmp_path, {"price per node hour": price}), JOB)


def test_a_quote_is_taken_at_its_word(tmp_path):
    (option,) = rent(sheet(tmp_path, {"market": "Non-preemptible", "gpu": "8x H100 SXM", "gpus": 16}))["options"]
    assert option["market"] == "on-demand"
    assert "the name has 8 GPUs and 'gpus' has 16: taken as 8 a node" in option["assumed"]


@pytest.mark.parametrize("flag", ["--html", "-o", "--skypilot"])
def test_no_output_overwrites_the_offers(tmp_path, flag):
    path = sheet(tmp_path)
    before = path.read_bytes()
    assert "overwrite an input" in refusal("rent qwen3-8b --offers", tmp_path, JOB, flag, path)
    assert path.read_bytes() == before


@pytest.mark.parametrize(("name", "provider"), [("vms", "acme"), ("catalog", "acme"), ("aws", "aws")])
def test_a_catalog_has_its_folders_name(tmp_path, name, provider):
    (tmp_path / "acme").mkdir()
    path = tmp_path / f"acme/{name}.csv"
    path.write_text("InstanceType,AcceleratorName,AcceleratorCount,Price\nbig,H200,8,30\n")
    assert rent(path)["cheapest"]["provider"] == provider
    assert "--spot leaves no offer" in run("rent qwen3-8b --offers", path, JOB, "--spot", code=3).stderr


def test_a_catalog_without_prices_is_told_its_columns(tmp_path):
    (tmp_path / "vms.csv").write_text("InstanceType,AcceleratorName,AcceleratorCount\nbig,H200,8\n")
    for path in (tmp_path, tmp_path / "vms.csv"):
        assert "AcceleratorCount and Price" in refusal("rent qwen3-8b --offers", path, JOB)


def test_no_task_is_written_for_a_few_steps_of_a_batch_that_nobody_chose(tmp_path):
    task = tmp_path / "task.yaml"
    assert "--global-batch" in refusal("rent qwen3-8b --tokens 10M --offers", DEARER, "--skypilot", task)
    assert not task.exists()
