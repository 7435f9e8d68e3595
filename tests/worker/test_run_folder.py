"""No run loses another's results in `--out`."""

import pytest
from driver import read_lines, refusal, run
from jobs import ENDLESS, SHORT, running_job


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
    (tmp_path / "out/final.partial").mkdir(parents=True)
    (tmp_path / "out/final.partial/weights").touch()
    run(*train("tiny-moe", SHORT))
    assert (tmp_path / "out/earlier/1/final.partial/weights").exists()


@pytest.mark.parametrize("name", ["dangling", "dangling/run", "x" * 300, "new/" + "x" * 300, "."], ids=lambda s: s[:12])
def test_a_folder_that_cannot_be_used_is_refused_before_any_work(train, tmp_path, name):
    (tmp_path / "dangling").symlink_to("absent")
    (tmp_path / "earlier").touch()
    assert refusal(*train("tiny-moe", SHORT, "--out", tmp_path / name)).startswith("caravan: --out")
