"""A job file gives the answer that its flags give."""

import pytest
from driver import answer, refusal, run

JOB = """version = 1
model = "qwen3-0.6b"
cluster = "dgx-h100"
nodes = 2
global_batch = 64
seq = "2k"
framework = "megatron"
overlap = false

[estimate]
pp = 2
layers-per-chunk = [15, 13]
tokens = 1e10

[train]
lr = 3e-4
"""
FLAGS = "estimate qwen3-0.6b --cluster dgx-h100 --global-batch 64 --seq 2k --framework megatron --pp 2 --tokens 10B"
FLAGS += " --layers-per-chunk 15,13"


@pytest.fixture
def job(tmp_path):
    (tmp_path / "job.toml").write_text(JOB)
    return tmp_path / "job.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_equals_the_flags(job, encoding):
    job.write_bytes(JOB.replace("\n", "\r\n").encode(encoding))
    assert answer("estimate --job", job) == answer(FLAGS, "--nodes 2 --no-overlap")


def test_typed_flags_win(job):
    assert answer("estimate --gpus 8 --overlap --job", job) == answer(FLAGS, "--gpus 8 --overlap")
    assert answer("model llama-2-7b --job", job) == answer("model llama-2-7b --seq 2k")


def test_no_output_replaces_an_input(job, tmp_path):
    profile = tmp_path / "ours.toml"
    profile.write_text(run("presets megatron").stdout)
    assert "overwrite an input" in refusal("estimate --job", job, "-o", job)
    assert "overwrite an input" in refusal("estimate --job", job, "--framework", profile, "-o", profile)
    assert job.read_text() == JOB


def test_a_bad_value_names_the_file(job):
    job.write_text(JOB.replace("nodes = 2", "nodes = 0"))
    assert "job.toml: --nodes is 0" in refusal("estimate --job", job)


def test_it_serves_beside_the_plan_that_it_made(job, tmp_path):
    plan = tmp_path / "plan.json"
    step = answer("estimate --job", job, "-o", plan)["step_time_s"]
    job.write_text('data = "text.txt"\n' + JOB.partition("[estimate]")[0])
    assert answer("estimate --job", job, "--plan", plan)["step_time_s"] == step
    assert run("export", plan, "--to slurm --job", job).stdout == run("export", plan, "--to slurm").stdout


def test_a_plan_displaces_the_layout_that_the_search_started_from(job, tmp_path):
    job.write_text("tp = 2\n" + JOB.partition("[estimate]")[0])
    plan = tmp_path / "plan.json"
    saved = answer("estimate --job", job, "--pp 2 -o", plan)["layout"]
    assert (saved["tp"], saved["pp"]) == (2, 2)
    assert answer("estimate --job", job, "--plan", plan)["layout"] == saved
    job.write_text(f'plan = "{plan}"\n{job.read_text()}')
    assert answer("estimate --job", job)["layout"] == saved


def test_home_is_found_after_an_equals_sign(job, monkeypatch):
    monkeypatch.setenv("HOME", str(job.parent))
    assert answer(f"estimate --job=~/{job.name}") == answer("estimate --job", job)


def test_a_table_wins_over_the_top(job):
    job.write_text(JOB.replace("pp = 2", "pp = 2\ngpus = 4\noverlap = true"))
    assert answer("estimate --job", job) == answer(FLAGS, "--gpus 4 --overlap")


def test_one_file_plans_and_exports(job, tmp_path):
    plan = tmp_path / "plan.json"
    job.write_text(f"{JOB}\n[export]\nplan = '{plan}'\nto = 'megatron'\n")
    run("estimate --job", job, "-o", plan)
    assert run("export --job", job).stdout == run("export", plan, "--to megatron").stdout


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("cluster =", "clutser =", "did you mean 'cluster'"),
        ("lr =", "warmpu =", "train: unknown key 'warmpu'; did you mean 'warmup'"),
        ("[train]", "[trian]", "did you mean 'train'"),
        ("nodes = 2", "nodes = [2, 4]", "nodes is a list of 2, but must be a number or text"),
        ("nodes = 2", "global-batch = 8", "are one key"),
        ("overlap = false", "overlap = 'no'", "overlap is 'no'"),
        ("version = 1", "", "version = 1"),
        ("version = 1", "version = 2", "versions up to 1"),
    ],
)
def test_a_mistake_names_the_file_and_the_cause(job, old, new, message):
    job.write_text(JOB.replace(old, new))
    error = refusal("estimate --job", job)
    assert message in error
    assert str(job) in error
