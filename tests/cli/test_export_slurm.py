"""Jobs for Slurm, run with stand-ins for its commands. tests/slurm/ has the real one."""

import ast
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from driver import answer, command, refusal
from plans import HOSTILE, TWO_CPUS, changed_preset, cpu_cluster, save

RECORD = """#!/bin/sh
printf '%s\\0' "$NCCL_IB_HCA" "$UCX_NET_DEVICES" "$@" > seen
"""
STAND_INS = {
    "srun": '#!/bin/bash\nwhile [[ $1 == --* ]]; do shift; done\nexec "$@"\n',
    "scontrol": "#!/bin/sh\necho first; echo second\n",
    "python": "#!/bin/sh\n",
    "torchrun": RECORD,
    "trainer": RECORD,
}
SLURM = {"SLURM_JOB_ID": "7", "SLURM_CPUS_ON_NODE": "16", "SLURM_JOB_NODELIST": "first,second", "SLURM_PROCID": "1"}


def job(plan, *flags):
    return answer("export", plan, "--to slurm", *flags)


def directives(text):
    return dict(re.findall(r"^#SBATCH --([\w-]+)=?(.*)$", text, re.MULTILINE))


def play(folder, text, *words, code=0, **variables):
    """What the job's program sees: NCCL's NICs, MPI's NIC, and its arguments."""
    for name, script in (STAND_INS | {"job.sh": text}).items():
        (folder / name).write_text(script)
        (folder / name).chmod(0o755)
    environment = SLURM | {"PATH": f"{folder}:{os.environ['PATH']}", "CARAVAN": "trainer"} | variables
    done = subprocess.run(["./job.sh", *words], cwd=folder, env=environment, capture_output=True, check=False)
    assert done.returncode == code, done.stderr
    if code != 0:
        return done.stderr.decode()
    return (folder / "seen").read_text().split("\0")[:-1]


def shellcheck(*paths):
    if shutil.which("shellcheck"):
        subprocess.run(["shellcheck", *paths], check=True)


@pytest.fixture
def cpu_plan(tmp_path):
    return save(tmp_path, "tiny-moe --cluster", cpu_cluster(tmp_path), job=TWO_CPUS)


def test_the_job_carries_its_plan_and_model_and_passes_its_arguments_on(tmp_path, cpu_plan):
    text = job(cpu_plan, "--data book.txt --steps 1e3")["text"]
    _, _, verb, model, *flags = play(tmp_path, text, "--out", "a run")
    assert verb == "train"
    assert answer("model", tmp_path / model)["parameters"] == answer("model tiny-moe")["parameters"]
    assert (tmp_path / flags[1]).read_text() == cpu_plan.read_text()
    planned = "--seq 64 --global-batch 8 --precision fp32 --device cpu"
    assert flags[2:] == [*planned.split(), "--data=book.txt", "--steps=1000", "--out", "a run"]
    assert "gpus-per-node" not in directives(text)
    assert "--fresh would start anew" in play(tmp_path, text, "--fresh", code=2)


@pytest.mark.parametrize("framework", ["caravan", "megatron", "torchtitan", "deepspeed", "trl", "generic"])
def test_users_text_stays_text_whatever_the_job_runs(tmp_path, framework):
    model = changed_preset(tmp_path / HOSTILE, "llama-3.1-8b", num_hidden_layers=2)
    plan = save(tmp_path, model, "--zero 0 --precision", "fp32" if framework == "caravan" else "bf16")
    own = ["--out", Path(HOSTILE)] if framework == "caravan" else []
    text = job(plan, "--framework", framework, *own)["text"]
    seen = play(tmp_path, text, HOSTILE)
    assert HOSTILE in seen
    assert not (tmp_path / "ran").exists()
    assert "partition" not in directives(text)
    files = tmp_path / "slurm-7.files"
    if own:
        assert {str(model), f"--out={HOSTILE}"} <= set(seen)
    else:
        assert seen[2:6] == ["--nnodes", "8", "--nproc-per-node", "8"]
        assert "first:20007" in seen
    if framework in ("megatron", "torchtitan", "deepspeed", "trl"):
        assert answer("export", plan, "--to", framework)["text"] in [path.read_text() for path in files.iterdir()]
    for path in files.glob("*.py"):
        ast.parse(path.read_text())
    shellcheck(tmp_path / "job.sh", *files.glob("*.sh"))


@pytest.mark.parametrize(
    ("flags", "framework"),
    [
        ("llama-3.1-8b --framework megatron", "megatron"),
        ("llama-3.1-8b --framework megatron --method lora", "generic"),
        ("llama-3.1-8b --framework nanotron", "generic"),
        ("llama-3.1-8b --precision fp32", "caravan"),
        ("llama-3.1-8b --cp 2", "megatron"),
    ],
)
def test_any_plan_gives_a_job_without_further_flags(tmp_path, flags, framework):
    assert job(save(tmp_path, flags))["framework"] == framework


def test_the_request_follows_the_flags_and_the_cluster(tmp_path):
    plan = save(tmp_path, "llama-3.1-8b --framework caravan --cluster frontier --gpus 72 --global-batch 72")
    assert directives(job(plan, "--account lab --partition batch --qos high --time 25.5h --warning 10min")["text"]) == {
        "job-name": "llama-3.1-8b",
        "account": "lab",
        "partition": "batch",
        "qos": "high",
        "time": "1-01:30:00",
        "signal": "B:USR1@600",
        "requeue": "",
        "open-mode": "append",
        "nodes": "9",
        "ntasks-per-node": "8",
        "gpus-per-node": "8",
        "exclusive": "",
        "mem": "0",
        "switches": "3",  # of four nodes each
    }
    part = directives(job(save(tmp_path, "llama-3.1-8b --gpus 2"))["text"])
    assert part["gpus-per-node"] == "2"
    assert not {"exclusive", "switches"} & set(part)


def test_two_ranks_share_each_of_frontiers_nics(tmp_path):
    text = job(save(tmp_path, "llama-3.1-8b --framework caravan --cluster frontier"), "--nics a,b,c,d:2")["text"]
    seen = [play(tmp_path, text, SLURM_LOCALID=str(rank))[:2] for rank in range(8)]
    assert seen == [["=a,b,c,d:2", nic] for nic in ["a:1", "a:1", "b:1", "b:1", "c:1", "c:1", "d:2", "d:2"]]
    assert play(tmp_path, text, SLURM_LOCALID="0", NCCL_IB_HCA="mine")[0] == "mine"
    unnamed = job(save(tmp_path, "llama-3.1-8b --framework caravan"))["text"]
    assert "\nnics_per_node=8\n" in unnamed


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--account", Path("a\n#SBATCH --qos=high")], "--account is 'a?#SBATCH --qos=high', but must be"),
        (["--time 10s"], "--time is 10"),
        (["--time 1h --warning 59min"], "--warning is"),
        (["--nics a,b"], "--nics names 2, but the plan's cluster has 4"),
        (["--nics a,,b"], "--nics is 'a,,b'"),
        (["--framework caravan"], "plan again with --framework caravan"),
        (["--framework megatron --data x"], "are for Caravan's trainer"),
        (["--to megatron --qos high"], "--qos is for --to slurm"),
    ],
)
def test_bad_requests_are_refused(tmp_path, flags, cause):
    assert cause in refusal("export", save(tmp_path, "llama-3.1-8b --cp 2 --cluster frontier"), "--to slurm", *flags)


def test_a_piped_plan_is_carried_whole(cpu_plan):
    words = command("export /dev/stdin --to slurm --json")
    done = subprocess.run(words, input=cpu_plan.read_text(), capture_output=True, text=True, check=True)
    assert cpu_plan.read_text() in json.loads(done.stdout)["text"]


@pytest.mark.parametrize(
    ("framework", "words", "edit", "requeued"),
    [
        ("megatron", "--lr 1e-5", "", False),
        ("megatron", "--save-interval 9 --load out", "", False),
        ("megatron", "--save out --load=out", "", True),
        ("torchtitan", "", "", False),
        ("torchtitan", "", "config.checkpointer = mine\n", True),
    ],
)
def test_a_job_that_would_start_from_nothing_is_not_requeued(tmp_path, monkeypatch, framework, words, edit, requeued):
    monkeypatch.setitem(STAND_INS, "torchrun", "#!/bin/sh\nexit 1\n")
    monkeypatch.setitem(
        STAND_INS, "scontrol", '#!/bin/sh\necho "$1" >> asked\necho " JobState=RUNNING State=RUNNING"\n'
    )
    monkeypatch.setitem(STAND_INS, "squeue", "#!/bin/sh\necho RUNNING\n")
    plan = save(tmp_path, "llama-3.1-8b --tp 2 --framework", framework)
    text = job(plan)["text"].replace("def layer_names", edit + "def layer_names")
    said = play(tmp_path, text, *words.split(), code=1)
    assert ("requeue" in (tmp_path / "asked").read_text().split()) == requeued
    assert ("nothing turns on checkpoints" in said) != requeued


@pytest.mark.parametrize("has_weights", [True, False])
def test_a_job_planned_from_a_config_starts_from_the_weights_beside_it(tmp_path, has_weights):
    folder = changed_preset(tmp_path / "model", "tiny-moe")
    if has_weights:
        (folder / "model.safetensors").touch()
    plan = save(tmp_path, folder / "config.json", "--cluster", cpu_cluster(tmp_path), job=TWO_CPUS)
    _, _, _, model, *_ = play(tmp_path, job(plan, "--data book.txt --steps 1")["text"], "--out", "run")
    assert (model == str(folder)) == has_weights


@pytest.mark.parametrize(("warning", "seconds"), [("", 300), ("--warning 20min", 1200), ("--warning 20s", 20)])
def test_torchrun_lets_its_workers_save_for_nearly_all_of_the_warning(tmp_path, monkeypatch, warning, seconds):
    monkeypatch.setitem(STAND_INS, "torchrun", "#!/bin/sh\nprintf '%s\\0' $TORCH_ELASTIC_SHUTDOWN_TIMEOUT > seen\n")
    (timeout,) = play(tmp_path, job(save(tmp_path, "llama-3.1-8b"), "--framework generic", warning)["text"], "train.py")
    assert 0.9 * seconds <= int(timeout) < seconds


@pytest.mark.parametrize(("nodes", "segment"), [(1, None), (4, "4"), (18, "18"), (24, "8"), (36, "18"), (64, "16")])
def test_racks_of_nvlink_are_asked_for_in_segments(tmp_path, nodes, segment):
    plan = save(tmp_path, "llama-3.1-8b --nodes", nodes, "--global-batch", 4 * nodes, job="--cluster gb200-nvl72")
    found = job(plan, "--framework generic")
    assert directives(found["text"]).get("segment") == segment
    assert "switches" not in directives(found["text"])
    assert any("segments" in note for note in found["notes"]) == (nodes == 24)


def test_the_trainer_gets_no_job_for_a_model_that_it_lacks(tmp_path):
    plan = save(tmp_path, "llama-4-scout --framework caravan --ep 8")
    assert "it implements only" in refusal("export", plan, "--to slurm --framework caravan")
