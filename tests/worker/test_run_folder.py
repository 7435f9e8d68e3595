"""No run loses another's results in `--out`."""

import json
import os
import shutil
import subprocess

import oracle
import pytest
from driver import command, read_lines, refusal, run
from jobs import ENDLESS, SHORT, running_job
from pages import parse


def test_a_second_run_keeps_the_first_and_can_start_from_it(train, tmp_path):
    run(*train("tiny-moe", SHORT))
    first = read_lines(tmp_path / "out/metrics.jsonl")
    run(*train(tmp_path / "out/final", SHORT))
    assert read_lines(tmp_path / "out/earlier/1/metrics.jsonl") == first
    assert (tmp_path / "out/earlier/1/final/model.safetensors").exists()
    assert read_lines(tmp_path / "out/metrics.jsonl")[0]["loss"] < first[0]["loss"]


def test_a_folder_in_use_is_refused(train, tmp_path):
    with running_job(train("tiny-moe", ENDLESS), tmp_path / "out/metrics.jsonl"):
        for ranks in (1, 2):
            assert "in use by another run" in refusal(*train("tiny-moe", SHORT, "--ranks", ranks))
    assert not (tmp_path / "out/earlier").exists()


def test_a_model_stays_until_it_is_replaced_and_then_joins_its_metrics(train, tmp_path):
    out = tmp_path / "out"
    run(*train("tiny-moe", SHORT))
    metrics, weights = ((out / name).read_bytes() for name in ("metrics.jsonl", "final/model.safetensors"))
    for n in (1, 2):
        with running_job(train(out / "final", ENDLESS), out / f"earlier/{n}/metrics.jsonl") as (job, _):
            job.kill()
        (out / "metrics.jsonl").write_text("{}\n")
    run(*train(out / "final", SHORT))
    assert (out / "earlier/1/metrics.jsonl").read_bytes() == metrics
    assert (out / "earlier/1/final/model.safetensors").read_bytes() == weights
    assert list(out.glob("earlier/*/final*")) == [out / "earlier/1/final"]


def test_an_unfinished_model_is_kept(train, tmp_path):
    run(*train("tiny-moe", SHORT))
    (tmp_path / "out/final.partial").mkdir()
    (tmp_path / "out/final.partial/weights").touch()
    run(*train("tiny-moe", SHORT))
    assert (tmp_path / "out/earlier/1/final.partial/weights").exists()


@pytest.mark.parametrize("name", ["dangling", "dangling/run", "x" * 300, "new/" + "x" * 300, "."], ids=lambda s: s[:12])
def test_a_folder_that_cannot_be_used_is_refused_before_any_work(train, tmp_path, name):
    (tmp_path / "dangling").symlink_to("absent")
    (tmp_path / "earlier").touch()
    assert refusal(*train("tiny-moe", SHORT, "--out", tmp_path / name)).startswith("caravan: --out")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_model_among_the_users_own_checkpoints_is_not_moved(train, tmp_path, monkeypatch):
    oracle.make_model().save_pretrained(tmp_path / "checkpoints/base")
    monkeypatch.chdir(tmp_path)
    before = files_in(tmp_path)
    assert "checkpoints/base, which Caravan did not write" in refusal(*train("checkpoints/base", SHORT, "--out ."))
    assert files_in(tmp_path) == before


@pytest.mark.parametrize(
    "name", ["final/notes.md", "final.partial/x", "tensorboard/events", "metrics.jsonl", "run.json", "report.html"]
)
def test_no_other_file_of_the_users_is_moved(train, tmp_path, name):
    path = tmp_path / "out" / name
    path.parent.mkdir(parents=True)
    path.write_text('{"step": 1}\n')
    assert "which Caravan did not write" in refusal(*train("tiny-moe", SHORT))
    assert list(files_in(tmp_path / "out")) == [path]


def resuming(words):
    return [word for word in words if word != "--fresh"]


def test_what_the_user_adds_to_a_run_is_not_moved(train, tmp_path):
    out = tmp_path / "out"
    (out / "checkpoints").mkdir(parents=True)
    (out / "notes.md").touch()
    run(*train("tiny-moe", SHORT))
    assert not (out / "earlier").exists()
    (out / "final/README.md").touch()
    assert "already complete" in run(*resuming(train("tiny-moe", SHORT))).stdout
    assert "final/README.md" in refusal(*resuming(train("tiny-moe", SHORT, "--steps 4")))
    (out / "final/README.md").rename(out / "checkpoints/README.md")
    assert "checkpoints/README.md" in refusal(*train("tiny-moe", SHORT))
    (out / "checkpoints/README.md").unlink()
    assert "lies in" in refusal(*train("tiny-moe", SHORT, "--validation", out / "report.html"))


def test_a_run_killed_while_it_wrote_its_model_gets_its_report(train, tmp_path):
    out = tmp_path / "out"
    run(*train("tiny-moe", SHORT))
    (out / "final").rename(out / "final.partial")
    (out / "report.html").unlink()
    record = json.loads((out / "run.json").read_text())
    del record["starts"][0]["ending"]
    (out / "run.json").write_text(json.dumps(record))
    run(*resuming(train("tiny-moe", SHORT)))
    sections = parse((out / "report.html").read_text()).sections
    assert "Trained for 3 steps" in sections["summary"].text
    assert "loss" in sections
    assert (out / "final/model.safetensors").exists()


@pytest.mark.parametrize("resumed", [False, True])
def test_a_run_that_another_overtakes_looks_again_under_the_lock(train, tmp_path, any_cpu, resumed):
    """The late run waits for its cluster file, which it opens after it has first read the folder."""
    if resumed:
        run(*train("tiny-moe", SHORT, "--steps 1"))
    cluster = tmp_path / "cluster.toml"
    os.mkfifo(cluster)
    words = command(*resuming(train("tiny-moe", SHORT, "--steps 5 --cluster", cluster)))
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as late:
        with cluster.open("w") as pipe:
            run(*resuming(train("tiny-moe", SHORT, "--lr-schedule constant --lr 4e-4")))
            metrics = read_lines(tmp_path / "out/metrics.jsonl")
            cluster.unlink()
            shutil.copy(any_cpu, cluster)
            pipe.write(any_cpu.read_text())
        assert "from the checkpoint of step 3" in late.communicate(timeout=120)[1]
    *before, last = read_lines(tmp_path / "out/metrics.jsonl")
    assert (before[:3], last["step"], last["lr"]) == (metrics, 5, 4e-4)
