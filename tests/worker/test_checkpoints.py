"""Resuming, under other layouts and after faults, against a run that was never broken."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from driver import ROOT, answer, command, read_lines, refusal, run
from jobs import TEXT, running_job, wait_until
from safetensors.torch import load_file
from test_equality import assert_same_steps

JOB = "--seq 16 --global-batch 8 --threads 1 --lr-schedule constant --warmup 0 --bias-rate 0.01"
MODEL = {
    "model_type": "qwen3_moe",
    "vocab_size": 259,
    "hidden_size": 24,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_experts": 4,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 10,
    "intermediate_size": 18,
    "mlp_only_layers": [1],
    "attention_bias": True,
    "tie_word_embeddings": True,
    "initializer_range": 0.1,
}


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def train(tmp_path, out, any_cpu):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(MODEL))
    return lambda *flags: ["train", config, "--data", TEXT, "--out", out, "--cluster", any_cpu, JOB, *flags]


def saved(out):
    return sorted(path.name.replace("step-", "").lstrip("0") for path in (out / "checkpoints").iterdir())


def weights(out):
    return {name: tensor for path in out.glob("final/*.safetensors") for name, tensor in load_file(path).items()}


@pytest.mark.slow
def test_state_and_data_position_survive_every_change_of_layout(train, out, tmp_path, device):
    layouts = [
        "4 --pp 4",
        "4 --ep 4 --zero 1",
        "4 --tp 2 --etp 2 --zero 1",
        "1",
        "4 --zero 1",
        "2 --pp 2 --schedule zb-v",
    ]
    for i, layout in enumerate(layouts, start=1):
        before = (out / "metrics.jsonl").read_text() if i > 1 else ""
        run(*train("--steps", 2 * i, "--micro-batch 1 --ranks", layout, *device.flags()))
        assert (out / "metrics.jsonl").read_text().startswith(before)
    run(*train("--steps 12 --out", tmp_path / "whole"))
    assert_same_steps(read_lines(out / "metrics.jsonl"), read_lines(tmp_path / "whole/metrics.jsonl"))
    torch.testing.assert_close(weights(out), weights(tmp_path / "whole"), rtol=0, atol=2e-4)
    assert saved(out) == ["10", "12", "8"]
    assert [entry["status"] for entry in answer("checkpoint verify", out)["checkpoints"]] == ["pass"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["--vary"]])
def test_kills_at_random_moments_lose_nothing(flags):
    subprocess.run([sys.executable, ROOT / "bench/kill_and_resume.py", "--kills", "2", *flags], check=True, timeout=280)


def flip_a_byte(path):
    data = bytearray(path.read_bytes())
    data[-3] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("file", "damage"),
    [
        ("rank-00000.safetensors", flip_a_byte),
        ("rank-00000.safetensors", lambda path: os.truncate(path, 100)),
        ("rank-00000.safetensors", os.remove),
        ("checkpoint.json", flip_a_byte),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_is_used(train, out, file, damage):
    run(*train("--steps 4 --checkpoint-every 2"))
    first = [step["loss"] for step in read_lines(out / "metrics.jsonl")]
    damage(out / "checkpoints/step-0000000004" / file)
    assert file in run("checkpoint verify", out, code=1).stdout
    errors = run(*train("--steps 4 --checkpoint-every 2")).stderr
    assert "step-0000000004 is damaged" in errors
    assert "from the checkpoint of step 2" in errors
    assert [step["loss"] for step in read_lines(out / "metrics.jsonl")] == first
    assert saved(out) == ["2", "4", "4.damaged"]


def test_a_checkpoint_under_another_steps_name_is_damaged(train, out):
    run(*train("--steps 3 --checkpoint-every 1"))
    shutil.copytree(out / "checkpoints/step-0000000001", out / "checkpoints/step-0000000004")
    errors = run(*train("--steps 4 --checkpoint-every 1")).stderr
    assert "step-0000000004 is damaged: it holds step 1" in errors
    assert saved(out) == ["2", "3", "4", "4.damaged"]


def test_tied_weights_are_saved_once_under_zero_3_in_a_pipeline(train, out):
    run(*train("--steps 1 --ranks 2 --pp 2 --zero 3"))
    names = [name for path in out.glob("final/*.safetensors") for name in load_file(path)]
    assert names.count("model.embed_tokens.weight") == 1


def test_a_run_does_not_start_from_itself(train, out):
    run(*train("--steps 1"))
    for folder, remedy in {out: "name its final/ folder", out / "checkpoints/step-0000000001": "another --out"}.items():
        assert remedy in refusal("train", folder, *train("--steps 2")[2:])


def test_another_run_is_refused_and_nothing_is_touched(train, out, tmp_path):
    run(*train("--steps 2"))
    metrics = (out / "metrics.jsonl").read_text()
    other = tmp_path / "other.txt"
    other.write_bytes(TEXT.read_bytes()[::-1])
    for flags, cause in [(["--data", other], "--data"), (["--seq 8"], "--seq"), (["--steps 1"], "already past")]:
        assert cause in refusal(*train("--steps 4", *flags))
    assert "already" in run(*train("--steps 2")).stdout
    flip_a_byte(out / "checkpoints/step-0000000002/rank-00000.safetensors")
    assert "no checkpoint is sound" in refusal(*train("--steps 4"))
    (out / "checkpoints").rename(tmp_path / "damaged")
    run(*train("--steps 1 --out", tmp_path / "second"))
    shutil.move(tmp_path / "second/checkpoints", out)
    (tmp_path / "config.json").write_text(json.dumps(MODEL | {"rms_norm_eps": 0.1}))
    assert "rms_norm_eps" in refusal(*train("--steps 4"))
    assert (out / "metrics.jsonl").read_text() == metrics
    run(*train("--steps 1 --fresh"))
    assert (out / "earlier/1/checkpoints/step-0000000001").is_dir()


@pytest.mark.parametrize(("flags", "request_"), [("", signal.SIGUSR1), ("--ranks 2 --ep 2", signal.SIGTERM)])
def test_a_signal_saves_the_step_and_stops(train, out, flags, request_):
    with running_job(train("--steps 1e6", flags), out / "metrics.jsonl") as (job, _):
        job.send_signal(request_)
        assert "the same command resumes it" in job.communicate(timeout=120)[1]
        assert job.returncode == 143
    assert saved(out) == [str(len(read_lines(out / "metrics.jsonl")))]


def rank_of(process):
    return re.search(r"\0OMPI_COMM_WORLD_RANK=(\d+)", "\0" + Path(f"/proc/{process}/environ").read_text())[1]


def test_restarts_name_the_dead_rank_and_go_on(train, out):
    words = train("--steps 1e6 --ranks 2 --ep 2 --checkpoint-every 3 --restarts 1 --fresh")
    with running_job(words, out / "saves.jsonl") as (job, ranks):
        number = rank_of(ranks[1])
        os.kill(ranks[1], signal.SIGKILL)
        target = (out / "metrics.jsonl").stat().st_size + 10_000
        wait_until(lambda: (out / "metrics.jsonl").stat().st_size > target)
        job.terminate()
        errors = job.communicate(timeout=120)[1]
    assert f"rank {number} died of signal 9" in errors
    assert "from the checkpoint of step" in errors
    steps = [step["step"] for step in read_lines(out / "metrics.jsonl")]
    assert steps == list(range(1, len(steps) + 1))


def test_a_write_that_fails_leaves_the_last_checkpoint_whole(train, out):
    run(*train("--steps 2"))
    size = (out / "checkpoints/step-0000000002/rank-00000.safetensors").stat().st_size

    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size * 2 // 3, size * 2 // 3))

    words = command(*train("--steps 6 --checkpoint-every 2"))
    done = subprocess.run(
        words, preexec_fn=limit_files, restore_signals=False, capture_output=True, text=True, check=False
    )
    assert done.returncode == 1
    assert "step 4 was not saved" in done.stderr
    assert saved(out) == ["2"]
    run("checkpoint verify", out)


def test_a_run_that_diverges_overwrites_nothing(train, out):
    run(*train("--steps 2"))
    model = weights(out)
    assert "diverged" in run(*train("--steps 1000 --lr 1e6 --clip 0 --weight-decay 1000"), code=1).stderr
    assert saved(out) == ["2"]
    torch.testing.assert_close(weights(out), model, rtol=0, atol=0)


@pytest.fixture
def on_a_disk(train, out, tmp_path):
    """Runs with room for so many checkpoints, and leaves a copy of the results in `out`. `beside` runs meanwhile."""
    if subprocess.run(["unshare", "-rm", "true"], check=False).returncode != 0:
        pytest.skip("this user cannot mount a small file system")
    run(*train("--steps 1 --out", tmp_path / "sample"))
    size = sum(path.stat().st_size for path in tmp_path.glob("sample/checkpoints/*/*"))
    small = tmp_path / "small"
    small.mkdir()

    def on_a_disk(room, flags, beside=":"):
        script = f'mount -t tmpfs -o size=$1 none "$2" && cd "$2" || exit 9; "${{@:4}}" & {beside}; wait $!; code=$?'
        words = ["-", str(int(room * size)), small, out, *command(*train(flags, "--out run"))]
        script += '; cp -r run "$3"; exit $code'
        return subprocess.run(
            ["unshare", "-rm", "bash", "-c", script, *words], capture_output=True, text=True, check=False
        )

    return on_a_disk


@pytest.mark.parametrize(
    ("room", "flags", "remedy"),
    [(0.8, "", "--checkpoint-every 0"), (1.7, "", "2 checkpoints"), (3.7, "--keep-checkpoints 9", "lower --keep")],
)
def test_a_disk_without_room_is_refused_before_the_first_step(on_a_disk, out, room, flags, remedy):
    done = on_a_disk(room, f"--steps 8 --checkpoint-every 1 {flags}")
    assert (done.returncode, remedy in done.stderr) == (2, True)
    assert not (out / "metrics.jsonl").exists()


@pytest.mark.parametrize(
    ("room", "flags", "kept"), [(3.8, "--keep-checkpoints 3", ["6", "7", "8"]), (2.8, "--ranks 2", ["7", "8"])]
)
def test_the_oldest_checkpoint_makes_room(on_a_disk, out, room, flags, kept):
    done = on_a_disk(room, f"--steps 8 --checkpoint-every 1 {flags}")
    assert done.returncode == 0, done.stderr
    assert [save["failure"] for save in read_lines(out / "saves.jsonl")] == [None] * 8
    assert saved(out) == kept
    assert ("fewer are kept" in done.stderr) == (len(kept) < 3)


def test_a_disk_that_fills_leaves_the_last_checkpoint_whole_and_the_run_goes_on(on_a_disk, out):
    wait = "until grep -qs '{}' run/saves.jsonl; do kill -0 $! || break; sleep 0.01; done".format
    beside = f"{wait('null')}; cat /dev/zero >filler; sleep 2; rm filler; {wait('No space')}; kill $!"
    done = on_a_disk(40, "--steps 1e6 --checkpoint-every 2 --keep-checkpoints 1", beside)
    assert "No space left" in done.stderr
    steps = [step["step"] for step in read_lines(out / "metrics.jsonl")]
    assert steps == list(range(1, len(steps) + 1))
    assert saved(out) == [str(len(steps))]
    run("checkpoint verify", out)


def test_of_four_ranks_the_frozen_one_is_named(train, out):
    with running_job(train("--steps 1e6 --ranks 4 --pp 4 --timeout 8s"), out / "metrics.jsonl") as (job, ranks):
        number = rank_of(ranks[2])
        os.kill(ranks[2], signal.SIGSTOP)
        errors = job.communicate(timeout=120)[1]
    assert re.findall(r"rank (\d+) on \S+ is frozen", errors) == [number]
    assert job.returncode == 1
