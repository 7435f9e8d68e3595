"""What a user of `train` and `probe` meets: the loop, and bad input."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import oracle
import pytest
import torch
import transformers
from driver import answer, command, read_lines, refusal, run
from jobs import SHORT, TEXT


@pytest.mark.slow
def test_probe_plan_and_train_agree(tmp_path):
    cluster = tmp_path / "here.toml"
    full, quick = answer("probe -o", cluster), answer("probe --quick")
    assert (full["cached"], quick["cached"]) == (False, True)
    assert all(full[key] == quick[key] for key in ("gemm", "attention_flops_per_s", "memory_bytes_per_s", "links"))

    job = "tiny-moe --seq 64 --global-batch 8"
    best = answer("plan", job, "--cluster", cluster)["plans"][0]
    result = answer("train", job, "--data", TEXT, "--out", tmp_path, "--steps 40 --lr 3e-3 --ranks 2")
    assert result["predicted"] == best
    steps = read_lines(tmp_path / "metrics.jsonl")
    assert [step["step"] for step in steps] == list(range(1, 41))
    assert steps[0]["predicted_step_time_s"] == best["step_time_s"]
    assert steps[-1]["loss"] < 0.6 * steps[0]["loss"]


@pytest.mark.parametrize(
    ("model", "flags", "cause"),
    [
        ("absent.json", "", "no such file"),
        ("tiny-moe", "--data absent.txt", "cannot read absent.txt"),
        ("tiny-moe", "--seq 4096", "shorter than one batch"),
        ("tiny-moe", "--ranks 4 --pp 3", "--pp 3 does not divide the 4 ranks"),
        ("tiny-moe", "--ranks 7", "no layout is possible"),
        ("tiny-moe", "--precision fp8", "one of: fp32, bf16"),
        ("tiny-moe", "--lr fast", "--lr is 'fast'"),
        ("tiny-moe", "--out /dev/null/run", "is not a folder"),
        ("tiny-moe", "--cluster frontier", "describes GPUs"),
        ("/dev/stdin", "--ranks 2", "not a stream"),
        ("tiny-moe", "--ranks 2 --cluster /dev/fd/0", "not a stream"),
        ("llama-4-scout", "", "the trainer implements only"),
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
        (lambda folder: oracle.make_model(vocab_size=512).save_pretrained(folder), "read as bytes"),
        (lambda folder: os.truncate(folder / "model.safetensors", 100_000), "cut short"),
        (lambda folder: os.truncate(folder / "model.safetensors", 5), "cut short"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "only as safetensors"),
        (lambda folder: (folder / "tokenizer.json").touch(), "cannot load the tokenizer"),
    ],
)
def test_a_folder_that_cannot_be_trained_is_refused(train, tmp_path, damage, cause):
    oracle.make_model().save_pretrained(tmp_path / "model")
    damage(tmp_path / "model")
    assert cause in refusal(*train(tmp_path / "model", SHORT, "--ranks 2"))


def test_a_model_too_large_for_the_machine_is_not_started(train):
    assert not answer(*train("qwen3-30b-a3b", SHORT, "--tokenizer bytes"), code=3)["fits"]


def test_divergence_fails_the_run(train):
    assert "diverged" in run(*train("tiny-moe", SHORT, "--steps 50 --lr 1e6 --ranks 2"), code=1).stderr


def test_weights_that_are_not_finite_are_not_blamed_on_the_rate(train, tmp_path):
    model = oracle.make_model()
    model.lm_head.weight.data.fill_(torch.nan)
    model.save_pretrained(tmp_path / "model")
    errors = run(*train(tmp_path / "model", SHORT, "--ranks 2"), code=1).stderr
    assert "check the starting weights" in errors
    assert "--lr" not in errors


def test_a_model_that_started_in_bf16_opens_in_the_type_that_it_is_saved_in(train, tmp_path):
    oracle.make_model().to(torch.bfloat16).save_pretrained(tmp_path / "model")
    edit_config(tmp_path / "model", torch_dtype="bfloat16")
    run(*train(tmp_path / "model", SHORT, "--save-type fp32"))
    assert "bfloat16" not in (tmp_path / "out/final/config.json").read_text()
    assert transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "out/final").dtype == torch.float32


@pytest.mark.parametrize("name", [":", "-mca", "+a b"])
def test_mpirun_does_not_read_the_arguments(train, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    run(*train("tiny-moe", SHORT, "--out", Path(name), "--ranks 2"))
    assert (tmp_path / name / "final").is_dir()


@pytest.mark.parametrize("name", ["", "x" * 300], ids=["empty", "long"])
def test_probe_refuses_a_name_that_it_cannot_write(name):
    done = subprocess.run([*command("probe -o"), name], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 2
    assert "Probing" not in done.stderr


@pytest.mark.parametrize(
    ("chosen", "spins"), [({}, 1000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "passive"}, 0)]
)
def test_threads_spin_briefly_unless_the_user_chose(train, monkeypatch, chosen, spins):
    for name in ("GOMP_SPINCOUNT", "OMP_WAIT_POLICY"):
        monkeypatch.delenv(name, raising=False)
    for name, value in (chosen | {"OMP_DISPLAY_ENV": "verbose"}).items():
        monkeypatch.setenv(name, value)
    assert f"GOMP_SPINCOUNT = '{spins}'" in refusal(*train("absent.json", SHORT))


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs MPI")
def test_under_mpirun_it_joins_the_job_and_refuses_once(train, tmp_path):
    mpirun = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    subprocess.run([*mpirun, *command(*train("tiny-moe", SHORT, "--pp 2"))], check=True, timeout=120)
    assert len(read_lines(tmp_path / "out/metrics.jsonl")) == 3
    bad = command(*train("tiny-moe", SHORT, "--pp 4"))
    done = subprocess.run([*mpirun, *bad], capture_output=True, text=True, timeout=120, check=False)
    assert (done.returncode, done.stderr.count("impossible layout")) == (2, 1)


def test_the_prediction_counts_the_scores_that_dropout_stores(train, tmp_path):
    config = tmp_path / "config.json"
    config.write_text(json.dumps(oracle.SMALL | {"model_type": "qwen3_moe", "attention_dropout": 0.1}))
    plan = answer(*train(config, "--steps 1 --seq 2048 --global-batch 4 --micro-batch 4"), code=3)
    assert plan["peak_allocated_bytes"] > 3 * 2**30


@pytest.mark.quick
def test_train_takes_the_layout_of_a_saved_plan(train, tmp_path, any_cpu):
    job = "tiny-moe --seq 32 --global-batch 4 --gpus 2 --pp 2"
    planned = answer("plan", job, "--cluster", any_cpu, "-o", tmp_path / "plan.json")["plans"][0]
    assert answer(*train("tiny-moe", SHORT, "--ranks 2 --plan", tmp_path / "plan.json"))["predicted"] == planned


def test_a_plan_displaces_the_layout_of_a_job_file(train, tmp_path, any_cpu):
    job, plan = tmp_path / "job.toml", tmp_path / "plan.json"
    job.write_text("version = 1\nmicro-batch = 2\n")
    planned = answer("plan tiny-moe --seq 32 --global-batch 4 --gpus 1 --job", job, "--cluster", any_cpu, "-o", plan)
    assert answer(*train("tiny-moe", SHORT, "--job", job, "--plan", plan))["predicted"] == planned["plans"][0]


def test_a_plan_that_drops_tokens_asks_for_a_capacity_factor(tmp_path, any_cpu):
    job = ["tiny-moe --seq 32 --global-batch 4 --cluster", any_cpu]
    run("plan", *job, "--gpus 1 --routing capacity -o", tmp_path / "plan.json")
    files = ["--data", TEXT, "--out", tmp_path / "out", "--plan", tmp_path / "plan.json"]
    assert "without --capacity-factor" in run("train", *job, *files, "--steps 1 --threads 1").stderr


def test_a_job_file_and_a_plan_stand_for_every_flag(tmp_path, any_cpu):
    (tmp_path / "here.toml").write_text("gpus_per_node = 2\ngpus = 2\n" + any_cpu.read_text())
    (tmp_path / "job.toml").write_text(f"""version = 1
        model = "tiny-moe"
        cluster = "{tmp_path}/here.toml"
        plan = {{ gpus = 2, pp = 2, seq = 32, global-batch = 4, output = "{tmp_path}/plan.json" }}
        train = {{ plan = "{tmp_path}/plan.json", data = "{TEXT}", out = "{tmp_path}/o", steps = 2, no-shuffle = true }}
    """)
    planned = answer("plan --job", tmp_path / "job.toml")["plans"][0]
    assert answer("train --job", tmp_path / "job.toml")["predicted"] == planned
    assert "--seq is required" in refusal("train tiny-moe --data", TEXT, "--out", tmp_path / "new")
