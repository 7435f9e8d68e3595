"""What a user of `train` and `probe` meets: the loop, bad input, and ranks that fail."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

import oracle
import pytest
from driver import ROOT, answer, command, read_lines, refusal, run

TEXT = ROOT / "LICENSE"
SHORT = "--steps 3 --seq 32 --global-batch 4"


@pytest.fixture
def train(tmp_path, any_cpu):
    return lambda model, *flags: [
        "train",
        model,
        "--data",
        TEXT,
        "--out",
        tmp_path / "out",
        "--cluster",
        any_cpu,
        *flags,
    ]


def test_probe_plan_and_train_agree(tmp_path):
    cluster = tmp_path / "here.toml"
    first, second = (answer("probe -o", cluster) for _ in range(2))
    assert (first.pop("cached"), second.pop("cached")) == (False, True)
    assert first == second

    job = "tiny-moe --seq 64 --global-batch 8"
    best = answer("plan", job, "--cluster", cluster)["plans"][0]
    result = answer("train", job, "--data", TEXT, "--out", tmp_path, "--steps 40 --lr 3e-3 --ranks 2")
    assert result["predicted"] == best
    steps = read_lines(tmp_path / "metrics.jsonl")
    assert [step["step"] for step in steps] == list(range(1, 41))
    assert steps[0]["predicted_step_time_s"] == best["step_time_s"]
    assert steps[-1]["loss"] < 0.6 * steps[0]["loss"]


def test_a_second_run_keeps_the_first_and_can_start_from_it(train, tmp_path):
    run(*train("tiny-moe", SHORT))
    first = read_lines(tmp_path / "out/metrics.jsonl")
    run(*train(tmp_path / "out/final", SHORT))
    assert read_lines(tmp_path / "out/earlier/1/metrics.jsonl") == first
    assert (tmp_path / "out/earlier/1/final/model.safetensors").exists()
    assert read_lines(tmp_path / "out/metrics.jsonl")[0]["loss"] < first[0]["loss"]


@pytest.mark.parametrize(
    ("model", "flags", "cause"),
    [
        ("absent.json", "", "no such file"),
        ("tiny-moe", "--data absent.txt", "cannot read absent.txt"),
        ("tiny-moe", "--seq 4096", "shorter than one batch"),
        ("tiny-moe", "--ranks 4 --pp 3", "--pp 3 does not divide the 4 ranks"),
        ("tiny-moe", "--ranks 5", "no layout is possible"),
        ("tiny-moe", "--precision bf16", "fp32 only"),
        ("tiny-moe", "--lr fast", "--lr is 'fast'"),
        ("tiny-moe", "--out /dev/null/run", "is not a folder"),
        ("qwen3-8b", "", "only qwen3_moe"),
    ],
)
def test_bad_input_is_refused_before_any_work(train, tmp_path, model, flags, cause):
    assert cause in refusal(*train(model, SHORT, flags))
    assert not (tmp_path / "out").exists()


def edit_config(folder, **keys):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: edit_config(folder, model_type="made_up"), "unknown model_type 'made_up'"),
        (lambda folder: edit_config(folder, hidden_act="mish"), "hidden_act is 'mish'"),
        (lambda folder: edit_config(folder, num_hidden_layers=5), "lack model.layers.4"),
        (lambda folder: edit_config(folder, moe_intermediate_size=24), "the config makes it 24 x 40"),
        (lambda folder: edit_config(folder, vocab_size=512), "read as bytes"),
        (lambda folder: os.truncate(folder / "model.safetensors", 100_000), "cut short"),
        (lambda folder: os.truncate(folder / "model.safetensors", 5), "cut short"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "only as safetensors"),
        (lambda folder: (folder / "tokenizer.json").touch(), "has a tokenizer"),
    ],
)
def test_a_folder_that_cannot_be_trained_is_refused(train, tmp_path, damage, cause):
    oracle.make_model().save_pretrained(tmp_path / "model")
    damage(tmp_path / "model")
    assert cause in refusal(*train(tmp_path / "model", SHORT, "--ranks 2"))


def test_a_model_too_large_for_the_machine_is_not_started(train):
    assert not answer(*train("qwen3-30b-a3b", SHORT), code=3)["fits"]


def test_divergence_fails_the_run(train):
    assert "diverged" in run(*train("tiny-moe", SHORT, "--steps 50 --lr 1e6 --ranks 2"), code=1).stderr


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs MPI")
def test_under_mpirun_it_joins_the_job_and_refuses_once(train, tmp_path):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    subprocess.run([*mpirun, *command(*train("tiny-moe", SHORT, "--pp 2"))], check=True, timeout=120)
    assert len(read_lines(tmp_path / "out/metrics.jsonl")) == 3
    bad = command(*train("tiny-moe", SHORT, "--pp 4"))
    done = subprocess.run([*mpirun, *bad], capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr.count("impossible layout")) == (2, 1)


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def alive(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] != "Z"
    return False


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@contextlib.contextmanager
def running_job(words, metrics):
    """The launching process and its ranks, once they have taken a step."""
    with subprocess.Popen(command(*words), stderr=subprocess.PIPE, text=True) as job:
        ranks = []
        try:
            wait_until(lambda: metrics.exists() and metrics.stat().st_size > 0)
            ranks = children(children(job.pid)[0])
            yield job, ranks
            wait_until(lambda: not any(map(alive, ranks)))
        finally:
            job.kill()
            for rank in filter(alive, ranks):
                os.kill(rank, signal.SIGKILL)


ENDLESS = "--steps 1e6 --seq 32 --global-batch 4 --ranks 2 --ep 2"


@pytest.mark.parametrize(
    ("fault", "flags", "message"),
    [(signal.SIGKILL, "", "a rank died of signal 9"), (signal.SIGSTOP, "--timeout 5s", "no answer within 5")],
)
def test_a_rank_that_dies_or_freezes_ends_the_job(train, tmp_path, fault, flags, message):
    with running_job(train("tiny-moe", ENDLESS, flags), tmp_path / "out/metrics.jsonl") as (job, ranks):
        os.kill(ranks[1], fault)
        assert message in job.communicate(timeout=120)[1]
        assert job.returncode == 1


def test_ranks_do_not_outlive_the_command(train, tmp_path):
    with running_job(train("tiny-moe", ENDLESS), tmp_path / "out/metrics.jsonl") as (job, ranks):
        assert len(ranks) == 2
        job.kill()
