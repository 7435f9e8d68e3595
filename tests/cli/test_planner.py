import json
import shutil
import subprocess

import pytest
from driver import CARAVAN, ROOT, answer, refusal, run

MIXTRAL = "mixtral-8x7b --cluster dgx-h100 --gpus 64 --seq 4096 --global-batch 256"


def test_a_plans_layout_gives_the_same_estimate():
    best = answer("plan", MIXTRAL, "--top 1")["plans"][0]
    flags = run("plan", MIXTRAL).stdout.split("The best: ")[1].splitlines()[0]
    again = answer("estimate", MIXTRAL, flags)
    assert {key: again[key] for key in best} == best
    assert sum(best["layout"]["layers_per_stage"]) == 32
    assert best["peak_reserved_bytes"] == max(stage["reserved_bytes"] for stage in best["stages"])


def test_mfu_follows_from_the_models_flops():
    plan = answer("estimate", MIXTRAL, "--pp 4 --ep 8 --zero 1 --recompute full")
    flops = answer("model mixtral-8x7b --seq 4096")["flops_per_token"]
    assert plan["tokens_per_s"] == pytest.approx(256 * 4096 / plan["step_time_s"])
    assert plan["mfu"] == pytest.approx(plan["tokens_per_s"] * flops / 64 / 989e12)


def test_when_nothing_fits_it_says_by_how_much_and_what_would():
    job = "plan deepseek-v3 --cluster frontier --nodes 2 --global-batch 1024"
    misses = answer(job, code=3)
    assert [plan["fits"] for plan in misses["plans"]] == [False] * 5
    text = run(job, code=3).stdout
    assert "GiB over" in text
    remedy = text.split("a step:\n")[1].splitlines()[0]
    assert answer("estimate deepseek-v3 --cluster frontier", remedy)["fits"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("model missing/config.json", "no such file"),
        ("model mixtral-8x7b --seq 0", "--seq is 0"),
        ("plna", "did you mean 'plan'"),
        ("plan mixtral-8x7b --cluster dgx-h10 --gpus 8", "did you mean 'dgx-h100'"),
        ("estimate mixtral-8x7b --cluster dgx-h100", "--gpus or --nodes"),
        ("plan mixtral-8x7b --cluster frontier --gpus 100k", "frontier has 78,848"),
        (f"plan {MIXTRAL} --nodes 3", "contradicts"),
        (f"plan {MIXTRAL} --micro-bach 2", "did you mean '--micro-batch'"),
        (f"plan {MIXTRAL} --recompute some", "none, selective, full"),
        (f"estimate {MIXTRAL} --ep 3", "does not divide the 8 experts"),
    ],
)
def test_bad_input_names_its_cause(words, cause):
    assert cause in refusal(words)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_a_config_saved_on_windows_reads_the_same(tmp_path, encoding):
    text = (ROOT / "presets/models/qwen3-8b.json").read_text()
    (tmp_path / "config.json").write_text(text, encoding=encoding, newline="\r\n")
    assert answer("model", tmp_path)["parameters"] == 8_190_735_360


def test_without_the_worker_train_says_what_to_install(tmp_path):
    alone = shutil.copy(CARAVAN, tmp_path)
    done = subprocess.run([alone, "probe"], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "scripts/setup" in done.stderr


def test_a_name_cannot_steer_the_terminal(tmp_path):
    path = tmp_path / "red\x1b[31m.json"
    path.write_text(json.dumps({"model_type": "llama"}))
    assert "\x1b" not in run("model", path).stdout


@pytest.mark.parametrize("software", ["caravan", "megatron --selective feed-forward", "torchtitan", "generic"])
@pytest.mark.parametrize("recompute", ["none", "selective", "full"])
def test_every_kind_of_recomputation_can_be_searched(software, recompute):
    job = "plan tiny-moe --cluster dgx-h100 --gpus 2 --seq 64 --global-batch 4 --top 1 --framework"
    assert answer(job, software, "--recompute", recompute)["plans"][0]["layout"]["recompute"] == recompute


def test_caravan_is_planned_only_as_it_runs():
    job = "--cluster dgx-h100 --gpus 64 --seq 64 --global-batch 64 --framework caravan"
    for flag in ("--optimizer sgd", "--state-precision int8", "--loss-chunks 4"):
        assert "caravan has no choice of" in refusal("plan tiny-moe", job, flag)
    assert (
        run("plan llama-4-scout", job, "--ep 8")
        .stdout.splitlines()[2]
        .startswith("Warning: caravan cannot run this model")
    )
    assert "cannot run this model" in answer("plan llama-4-scout", job, "--ep 8")["warnings"][0]
    assert "cannot run this model" in refusal("plan llama-4-scout", job)
    assert "cannot run this model" not in run("plan tiny-moe", job).stdout
