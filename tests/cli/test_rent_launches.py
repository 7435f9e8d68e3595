"""What `rent` offers can be launched, and its task starts it. tests/exports has SkyPilot's own view of tasks."""

import csv
import json
import math
import os
import shutil
import struct
import subprocess
from itertools import pairwise

import pytest
import tomllib
import yaml
from driver import answer, refusal, run
from plans import changed_preset
from test_rent import DEARER, JOB, rent, sheet

INFINIBAND = {"network": "3200 Gb/s InfiniBand"}
SMALL = "--seq 1024 --global-batch 64"
# Whatever a task's setup could call, so that it installs nothing here.
STAND_INS = ["sudo", "uv", "git", "make", "python", "torchrun", "mpirun", "caravan"]
RECORD = """#!/bin/bash
printf '%s\\0' "$(basename "$0")" "$@" >> "$HOME/calls"
echo >> "$HOME/calls"
env -0 > "$HOME/environment"
"""


def with_weights(folder, preset="qwen3-8b"):
    changed_preset(folder, preset)
    (folder / "model.safetensors").touch()
    return folder


def write_shard(prefix, lengths, masked=False):
    """Megatron's index of documents of 16-bit tokens."""
    count = len(lengths)
    offsets = [2 * sum(lengths[:i]) for i in range(count)]
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, 8, count, count + 1)
    body = struct.pack(f"<{count}i{count}q{count + 1}q", *lengths, *offsets, *range(count + 1))
    prefix.parent.mkdir(exist_ok=True)
    prefix.with_suffix(".idx").write_bytes(header + body)
    prefix.with_suffix(".bin").write_bytes(bytes(2 * sum(lengths)))
    if masked:
        prefix.with_suffix(".mask").write_bytes(b"\1" * sum(lengths))


def task_for(folder, offers, *words, **options):
    found = rent(offers, *words, "--skypilot", folder / "task.yaml", "-o", folder / "plan.json", **options)
    return found, yaml.safe_load((folder / "task.yaml").read_text())


def play(home, task, **variables):
    """The calls that setup and run make on one node, and the environment of the last."""
    programs = home / "caravan-task/env/bin"
    programs.mkdir(parents=True, exist_ok=True)
    (home / "caravan-task/Megatron-LM").mkdir(exist_ok=True)
    for name in STAND_INS:
        (programs / name).write_text(RECORD)
        (programs / name).chmod(0o755)
    environment = {name: value or "given" for name, value in task["envs"].items()} | {
        "PATH": f"{programs}:{os.environ['PATH']}",
        "HOME": str(home),
        "SKYPILOT_NODE_RANK": "0",
        "SKYPILOT_NODE_IPS": "\n".join(f"node{rank}" for rank in range(task["num_nodes"])),
    }
    for script in (task["setup"], task["run"]):
        subprocess.run(["bash", "-c", script], cwd=home, env=environment | variables, check=True)
        if shutil.which("shellcheck"):
            subprocess.run(["shellcheck", "--shell=bash", "--severity=warning", "-"], input=script.encode(), check=True)
    calls = [line.split("\0") for line in (home / "calls").read_text().split("\0\n")[:-1]]
    return calls, dict(entry.split("=", 1) for entry in (home / "environment").read_text().split("\0")[:-1])


@pytest.mark.parametrize("job", ["qwen3-8b", "qwen3-30b-a3b --quota 16", "llama-3.1-70b --method lora"])
def test_the_choice_is_what_plan_would_pick_on_that_machine_and_it_exports(tmp_path, job):
    saved, cluster = tmp_path / "plan.json", tmp_path / "cluster.toml"
    choice = rent(sheet(tmp_path, INFINIBAND), "-o", saved, model=job)["choice"]
    framework = json.loads(saved.read_text())["software"]["framework"]
    assert choice["framework"] == choice["plan"]["software"]["framework"] == framework
    run("export", saved, "--to", framework)
    cluster.write_text(json.loads(saved.read_text())["cluster"])
    flags = job.removesuffix("--quota 16")
    planned = answer("plan", flags, "--cluster", cluster, "--nodes", choice["nodes"], "--global-batch 512 --top 1")
    assert planned["software"]["framework"] == framework
    assert choice["plan"]["step_time_s"] == pytest.approx(planned["plans"][0]["step_time_s"], rel=0.011)


def test_every_form_names_the_framework():
    words = ("rent qwen3-8b --offers", DEARER, JOB, "--quota 8 --framework torchtitan")
    assert {row["framework"] for row in csv.DictReader(run(*words, "--csv").stdout.splitlines())} == {"torchtitan"}
    lines = run(*words).stdout.splitlines()
    assert lines[2].endswith("with torchtitan.")
    assert "Framework" in lines[5]


def test_a_fine_tune_gets_a_framework_that_loads_its_weights_and_reads_its_data(tmp_path):
    model = with_weights(tmp_path / "model")
    assert "megatron" not in {option["framework"] for option in rent(DEARER, "--quota 8", model=model)["options"]}
    chats = tmp_path / "chats.jsonl"
    chats.write_text(json.dumps({"messages": [{"role": "user", "content": "hello " * 99}]}) + "\n")
    found = rent(DEARER, "--quota 8 --data", chats, model=model, job=SMALL)
    assert {option["framework"] for option in found["options"]} == {"trl"}


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        ("llama-4-scout --framework caravan", "implements only"),
        ("qwen3-8b --framework megatron --method lora", "--method lora"),
        ("qwen3-30b-a3b --method qlora", "no framework can launch this job"),
        ("qwen3-8b --lora-rank 4", "--lora-rank needs --method"),
    ],
)
def test_what_cannot_run_is_refused_before_any_offer_is_read(tmp_path, job, cause):
    (tmp_path / "empty.csv").touch()
    assert cause in refusal("rent", job, JOB, "--offers", tmp_path / "empty.csv")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--framework generic", "no launch of generic"),
        ("--framework nanotron", "no launch of nanotron"),
        ("--teacher qwen3-32b", "--teacher"),
        ("--framework megatron", "random weights"),
    ],
)
def test_what_no_task_would_do_is_priced_but_not_written(tmp_path, flags, cause):
    words = ("rent", with_weights(tmp_path / "model"), "--offers", sheet(tmp_path), JOB, "--quota 8", flags)
    assert answer(*words)["options"]
    assert cause in refusal(*words, "--skypilot", tmp_path / "task.yaml")
    assert not (tmp_path / "task.yaml").exists()


@pytest.mark.parametrize(
    ("gpu", "network", "capability", "gpu_initiated"),
    [
        ("H200", "8x NDR", 9.0, True),
        ("H100 PCIe", "400 Gb/s InfiniBand", 9.0, True),
        ("H100 SXM", "3200 Gb/s EFA", 9.0, False),
        ("B200", "3200 Gb/s RoCE", 10.0, False),
        ("A100 SXM 80GB", "", 8.0, False),
        ("V100 SXM 32GB", "100 Gb/s Ethernet", 7.0, False),
        ("MI300X", "", None, False),
    ],
)
def test_a_machine_has_its_chips_capability_and_gpus_start_rdma_only_on_infiniband(
    tmp_path, gpu, network, capability, gpu_initiated
):
    offers = sheet(tmp_path, {"gpu": gpu, "network": network, "nodes": 1})
    rent(offers, "-o", tmp_path / "plan.json", model="qwen3-0.6b")
    cluster = tomllib.loads(json.loads((tmp_path / "plan.json").read_text())["cluster"])
    assert cluster["accelerator"].get("compute_capability") == capability
    assert cluster["links"]["network"].get("gpu_initiated", False) == gpu_initiated


def test_an_epoch_of_packed_chats_counts_their_gaps(tmp_path):
    """No two of these conversations fit a sequence, so each takes its own."""
    job = "--framework caravan --seq 1024 --global-batch 8 --quota 8 --epochs 2"
    line = json.dumps({"messages": [{"role": "user", "content": "word " * 500}]}) + "\n"
    (tmp_path / "chats.jsonl").write_text(line * 32)
    found, task = task_for(tmp_path, sheet(tmp_path), "--data", tmp_path / "chats.jsonl", model="qwen3-0.6b", job=job)
    assert found["steps"] == 8
    calls, _ = play(tmp_path, task)
    assert dict(pairwise(calls[-1]))["--epochs"] == "2"

    write_shard(tmp_path / "shards/chats", [640] * 32, masked=True)
    found = rent(sheet(tmp_path), "--data", tmp_path / "shards", model="qwen3-0.6b", job=job)
    assert (found["steps"], found["tokens"]) == (8, 2 * 32 * 640)


def test_the_trainers_task_starts_the_plan_on_all_nodes_with_the_token(tmp_path):
    offers = sheet(tmp_path, {"region": "us-east-1", "market": "spot"} | INFINIBAND)
    text = tmp_path / "it's.txt"
    text.write_text("word " * 400_000)
    job = "--global-batch 64 --framework caravan --precision bf16 --pp 16"
    found, task = task_for(tmp_path, offers, "--data", text, job=job)
    nodes = found["choice"]["nodes"]
    assert task["num_nodes"] == nodes > 1
    assert (task["resources"]["infra"], task["resources"]["use_spot"]) == ("aws/us-east-1", True)
    assert task["file_mounts"]["/checkpoints"]["persistent"]
    assert task["file_mounts"][task["envs"]["DATA"]] == str(text)

    calls, _ = play(tmp_path, task, HF_TOKEN="secret")
    assert ["caravan", "install-trainer", "--mpi"] in calls
    words = calls[-1]
    after = dict(pairwise(words))
    assert (after["-np"], after["-H"]) == (str(8 * nodes), ",".join(f"node{rank}:8" for rank in range(nodes)))
    assert ("-x", "HF_TOKEN") in pairwise(words)
    assert "secret" not in " ".join(words)
    assert (after["--out"], after["--data"], after["--keep-checkpoints"]) == ("/checkpoints", "/data/it's.txt", "2")
    assert (tmp_path / after["--plan"]).read_text() == (tmp_path / "plan.json").read_text()


def test_megatrons_task_gets_each_shard_and_room_for_its_checkpoints(tmp_path):
    for name in ("a b", "c"):
        write_shard(tmp_path / "shards" / name, [500])
    offers = sheet(tmp_path, {"provider": "azure", "nodes": 2} | INFINIBAND)
    found, task = task_for(tmp_path, offers, "--data", tmp_path / "shards", "--pp 16", model="qwen3-30b-a3b", job=SMALL)
    assert (found["choice"]["framework"], task["num_nodes"]) == ("megatron", 2)
    assert task["resources"]["image_id"].startswith("docker:nvcr.io/")
    assert "--device=/dev/infiniband" in task["config"]["docker"]["run_options"]
    # Each of two nodes writes half of every checkpoint, which has fp32 weights and moments.
    assert task["resources"]["disk_size"] * 2**30 > 12 * answer("model qwen3-30b-a3b")["parameters"]

    calls, environment = play(tmp_path, task, SKYPILOT_NODE_RANK="1")
    words = calls[-1]
    assert words[words.index("--data-path") + 1 :][:2] == ["/data/a b", "/data/c"]
    assert environment["PWD"].endswith("Megatron-LM")
    assert dict(pairwise(words))["--rdzv-endpoint"] == "node0:29500"
    assert (environment["PET_LOCAL_ADDR"], environment["PET_RDZV_CONF"]) == ("node1", "is_host=0")


@pytest.mark.parametrize("framework", ["torchtitan", "trl"])
def test_a_fine_tunes_task_installs_packages_and_takes_the_model_and_the_data(tmp_path, framework):
    (tmp_path / "texts").mkdir()
    (tmp_path / "texts/a.jsonl").write_text(json.dumps({"text": "word " * 99}) + "\n")
    model = with_weights(tmp_path / "model")
    _, task = task_for(
        tmp_path, sheet(tmp_path), "--framework", framework, "--data", tmp_path / "texts", model=model, job=SMALL
    )
    assert "workdir" not in task
    assert (task["file_mounts"]["/model"], task["file_mounts"]["/data"]) == (str(model), str(tmp_path / "texts"))
    assert [name for name, value in task["envs"].items() if value is None] == ["CHECKPOINT_BUCKET"]
    calls, environment = play(tmp_path, task)
    assert any(word.startswith(f"{framework}==") for call in calls if call[0] == "uv" for word in call)
    if framework == "trl":
        after = dict(pairwise(calls[-1]))
        assert (after["--model"], after["--dataset"]) == ("/model", "/data")
    else:
        assert (environment["RUN_ASSETS"], environment["RUN_DATA"]) == ("/model", "/data/*.jsonl")


def test_a_task_asks_for_what_it_lacks_before_anything_is_rented(tmp_path):
    (tmp_path / "book.txt").write_text("word " * 800)
    _, task = task_for(tmp_path, sheet(tmp_path), "--framework megatron --data", tmp_path / "book.txt", job=SMALL)
    assert task["envs"]["DATA"] is None
    _, task = task_for(tmp_path, sheet(tmp_path), "--framework trl --method lora --quota 8")
    assert task["envs"]["MODEL"] is None


def test_a_gpu_that_the_packages_are_not_for_gets_none(tmp_path):
    task = tmp_path / "task.yaml"
    done = run("rent qwen3-8b --offers", sheet(tmp_path, {"gpu": "MI300X", "nodes": 1}), JOB, "--skypilot", task)
    assert "--image-id" in done.stderr
    assert "nvcr.io" not in task.read_text()


def test_headroom_is_at_least_a_twentieth_unless_it_is_given(tmp_path):
    offers = sheet(tmp_path, {"nodes": 1})
    usual, none = (rent(offers, flags)["cheapest"] for flags in ("", "--headroom 0"))
    assert usual["plan"]["peak_reserved_bytes"] <= math.ceil(0.95 * 80 * 2**30)
    assert none["cost_usd"] <= usual["cost_usd"]
