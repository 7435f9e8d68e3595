"""Saved plans, for the tests of export."""

import json
import os
import subprocess

import pytest
from driver import ROOT, answer, run

JOB = "--cluster dgx-h100 --gpus 64 --seq 4096 --global-batch 256"
TWO_CPUS = "--framework caravan --gpus 2 --seq 64 --global-batch 8"
HOSTILE = "a 'b' \"c\" \\ %j $(touch ran) `touch ran` é # d\nEND_OF_FILE\n#SBATCH --partition=high\ntouch ran"


def cpu_cluster(folder):
    path = folder / "cpus.toml"
    path.write_text("""
        version = 1
        gpus_per_node = 2
        accelerator = { name = "a CPU", kind = "cpu", memory = "2GiB", memory_bandwidth = "10GB/s", peak.fp32 = 5e10 }
        links.memory = { kind = "direct", bandwidth = "5GB/s", latency = "20us" }
    """)
    return path


def save(folder, *words, command="estimate", job=JOB):
    path = folder / "plan.json"
    run(command, job, *words, "-o", path, code=(0, 3))
    return path


def export(folder, target, *words, **options):
    return answer("export", save(folder, *words, **options), "--to", target)


def changed_preset(folder, preset, **changes):
    """A model folder with the preset's config, changed."""
    config = json.loads((ROOT / f"presets/models/{preset}.json").read_text())
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


def run_script(folder, text, python="true"):
    """Runs a Megatron-LM launch with a torchrun that only reports, and gives what pretrain_gpt.py would get.
    `python` is the shell command that stands for the check of packages."""
    for name, body in (("torchrun", 'printf "%s\\n" "$CUDA_DEVICE_MAX_CONNECTIONS" "$@"'), ("python", python)):
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)
    environment = os.environ | {"PATH": f"{folder}:{os.environ['PATH']}", "MASTER_ADDR": "first-node"}
    done = subprocess.run(["bash", "-c", text], env=environment, cwd=folder, capture_output=True, text=True, check=True)
    connections, *words = done.stdout.splitlines()
    return connections, words[words.index("pretrain_gpt.py") + 1 :]


def assert_same_job(found, planned):
    """`found` was read from the launch of `planned`."""
    for key in ("model", "layout", "software", "job"):
        assert found[key] == planned[key]
    assert found["step_time_s"] == pytest.approx(planned["step_time_s"])
    assert found["launch"]["unread"] == []
