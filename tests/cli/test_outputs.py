"""No output replaces an input, and no stray file shadows a preset."""

import subprocess
from pathlib import Path

import pytest
from driver import answer, command, refusal, run

JOB = "--cluster dgx-h100 --gpus 8 --global-batch 8"
TRAIN = "train m --data data --out out --steps 1 --seq 8 --global-batch 1"
MEGATRON = "".join(f" iteration {i}/ 9 | elapsed time per iteration (ms): 900.0 |\n" for i in (1, 2, 3))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m").mkdir()
    Path("data/more").mkdir(parents=True)
    Path("m/config.json").write_text(run("presets qwen3-0.6b").stdout)
    Path("ours.toml").write_text(run("presets dgx-h100").stdout)
    for name in ("m/model.safetensors", "m/tokenizer.json", "data/more/a.json", "blob.json", "a.json", "b.json"):
        Path(name).write_text('{"text": "the only copy"}')
    for name in ("a.log", "b.log", "shard.bin", "shard.idx"):
        Path(name).write_text(MEGATRON)
    Path("m/generation_config.json").symlink_to("../blob.json")
    Path("link.json").symlink_to("m/config.json")
    Path("hard.json").hardlink_to("m/config.json")
    Path("job.toml").write_text('version = 1\nmodel = "m"\ncluster = "ours.toml"\ngpus = 8\n')


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "words",
    [
        f"plan m {JOB} -o m/config.json",
        f"plan m {JOB} -o data/../m/./config.json",
        f"plan m {JOB} -o link.json",
        f"plan m {JOB} -o hard.json",
        f"plan m {JOB} -o blob.json",
        f"plan m/config.json {JOB} --trace m/tokenizer.json",
        f"estimate link.json {JOB} --html m/config.json",
        "plan --job job.toml -o m/config.json",
        "plan --job job.toml -o ours.toml",
        f"{TRAIN} --trace data/more/a.json",
        f"{TRAIN} --trace m/model.safetensors",
        f"{TRAIN} --validation a.json --trace a.json",
        f"{TRAIN} --data shard.bin --trace shard.idx",
        "calibrate -o a.log b.log",
        "calibrate -o a.log b.json",
        "calibrate a.log --cluster ours.toml -o ours.toml",
        "diagnose -o a.log b.log",
        "diagnose a.log --cluster ours.toml --save-model ours.toml",
        "diagnose a.log --cluster ours.toml -o ours.toml",
        f"plan {JOB} -o a.json b.json",
        "rent qwen3-8b --tokens 1B --teacher m -o m/config.json",
        "rent qwen3-8b --tokens 1B --compare m -o m/config.json",
        "accept --evidence a.log --model m -o m/config.json",
        "probe -o a.log",
    ],
)
def test_an_output_does_not_replace_an_input(words):
    before = contents()
    assert "would overwrite" in refusal(words)
    assert contents() == before


def test_a_plan_guards_its_model():
    run("estimate m", JOB, "-o plan.json")
    assert "the model of --plan" in refusal("estimate --plan plan.json --trace m/config.json")


def test_standard_input_is_an_input():
    with Path("ours.toml").open() as source:
        done = subprocess.run(command("diagnose - -o ours.toml"), stdin=source, capture_output=True, check=False)
    assert b"would overwrite an input" in done.stderr


def test_two_outputs_differ_also_through_a_link():
    Path("here").symlink_to(".")
    assert "different files" in refusal("estimate m", JOB, "-o new.json --trace here/new.json")
    assert "different files" in refusal("diagnose a.log -o new.toml --save-model new.toml")


@pytest.mark.parametrize(
    "words",
    [
        f"estimate m {JOB} -o m/plan --html m/page --trace m/trace",
        f"diagnose --step-time 0.1s --model m {JOB} --seq 4096 -o m/cluster",
        "accept --evidence kernel.log --cluster dgx-h100 -o result --junit junit --html page",
        "rent qwen3-0.6b --tokens 1M --global-batch 8 --skypilot task",
    ],
)
def test_a_command_replaces_its_own_earlier_outputs_wherever_they_lie(words):
    Path("kernel.log").write_text("[    0.000000] Linux version 6.8.0\n")
    before = contents()
    run(words, code=(0, 1))
    assert len(contents()) > len(before)
    run(words, code=(0, 1))


def test_a_file_that_is_named_for_the_output_is_replaced():
    run("estimate m", JOB, "-o a.json")
    assert answer("estimate --plan a.json")["fits"]


def test_a_write_protected_file_stays():
    Path("a.json").chmod(0o444)
    assert "write-protected" in refusal("estimate m", JOB, "-o a.json")


def test_stray_files_do_not_shadow_presets():
    words = "estimate qwen3-0.6b", JOB, "--framework caravan"
    expected = answer(*words)
    Path("caravan").write_bytes(b"\x7fELF\x02\x01\x01\0")
    Path("dgx-h100").write_text("notes on the machine\n")
    Path("qwen3-0.6b").touch()
    assert answer(*words, "-o plan.json") == expected
    assert answer("estimate --plan plan.json")["step_time_s"] == expected["step_time_s"]


def test_a_users_own_version_wins_only_where_it_is_named():
    expected = answer("estimate m", JOB)
    Path("generic").write_text(run("presets megatron").stdout)
    assert answer("estimate m", JOB) == expected
    megatron = answer("estimate m", JOB, "--framework megatron")["step_time_s"]
    assert answer("estimate m", JOB, "--framework generic")["step_time_s"] == megatron != expected["step_time_s"]
    Path("m").rename("qwen3-8b")
    Path("job.toml").write_text('version = 1\nmodel = "qwen3-8b"\n')
    for words in ("model qwen3-8b", "model --job job.toml"):
        assert answer(words)["parameters"] == answer("model qwen3-0.6b")["parameters"]
