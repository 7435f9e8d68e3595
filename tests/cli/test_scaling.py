import pytest
from driver import answer, refusal, run

LLAMA = "plan llama-3.1-8b --cluster dgx-h100 --seq 4096"
DATA_PARALLEL = "--tp 1 --cp 1 --pp 1 --micro-batch 1 --zero 1 --recompute selective --offload none"


def test_each_size_has_the_plan_that_it_would_have_alone():
    result = answer(LLAMA, "--global-batch 192 --gpus 8..48")
    assert [point["gpus"] for point in result["scaling"]] == [8, 16, 32, 48]
    alone = {gpus: answer(LLAMA, "--global-batch 192 --gpus", gpus)["plans"] for gpus in (8, 16, 32, 48)}
    for point in result["scaling"]:
        best = alone[point["gpus"]][0]
        assert point["plan"] == best
        assert point["efficiency"] == pytest.approx(
            alone[8][0]["step_time_s"] * 8 / best["step_time_s"] / point["gpus"]
        )
    assert result["plans"] == alone[48]


def test_the_default_batch_is_the_same_at_all_sizes():
    result = answer(LLAMA, "--nodes 64..384", DATA_PARALLEL)
    assert [point["gpus"] for point in result["scaling"]] == [512, 1024, 2048, 3072]
    for point in result["scaling"]:
        tokens = point["plan"]["tokens_per_s"] * point["plan"]["step_time_s"]
        assert tokens == pytest.approx(result["job"]["global_batch"] * 4096)


def test_a_drop_names_the_link_newly_crossed():
    first, second = answer(LLAMA, "--global-batch 16 --gpus 8..16 --no-overlap", DATA_PARALLEL)["scaling"]
    shares = [each["plan"]["phases"]["gradient_sync_s"] / each["plan"]["step_time_s"] for each in (first, second)]
    assert first["cause"] is None
    assert second["cause"].startswith(f"gradient sync grew from {shares[0]:.1%} to {shares[1]:.1%}")
    assert "now across network" in second["cause"]


def test_a_drop_names_too_few_micro_batches():
    layout = "--tp 1 --cp 1 --pp 8 --schedule 1f1b --micro-batch 1"
    cause = answer(LLAMA, "--global-batch 64 --gpus 32..64", layout)["scaling"][1]["cause"]
    assert cause.startswith("pipeline wait grew")
    assert "8 micro-batches in place of 16" in cause


def test_a_drop_names_a_batch_that_does_not_divide():
    first, second = answer(LLAMA, "--global-batch 8 --gpus 8..16 --pp 1 --cp 1 --micro-batch 1")["scaling"]
    assert first["plan"]["layout"]["dp"] == 8
    assert "the batch does not divide by the DP 16" in second["cause"]


def test_sizes_without_a_plan_say_why_and_are_not_ranked():
    words = (LLAMA, "--global-batch 8 --gpus 1..16", DATA_PARALLEL)
    result = answer(*words)
    smallest, *_, largest = result["scaling"]
    assert (smallest["plan"], smallest["efficiency"]) == (None, None)
    assert "GiB over" in smallest["cause"]
    assert "--global-batch 8 is not a multiple of 16" in largest["cause"]
    assert next(point for point in result["scaling"] if point["plan"])["efficiency"] == 1
    assert result["job"]["gpus"] == 8
    assert largest["cause"] in run(*words).stdout


def test_a_range_in_which_nothing_fits_gives_the_nearest_misses():
    result = answer("plan llama-3.1-405b --cluster dgx-h100 --gpus 2..8", code=3)
    assert [point["plan"] for point in result["scaling"]] == [None] * 3
    assert (result["job"]["gpus"], result["plans"][0]["fits"]) == (8, False)


@pytest.mark.parametrize(("model", "step"), [("llama-3.1-8b", 1), ("llama-3.1-70b", 8)])
def test_without_a_size_it_finds_the_fewest_that_fit(model, step):
    job = f"plan {model} --cluster dgx-a100-40g --global-batch 240"
    result = answer(job)
    gpus = result["fewest_gpus"]
    assert gpus % step == 0
    assert gpus > step
    assert result["plans"] == answer(job, "--offload none --gpus", gpus)["plans"]
    for fewer in range(step, gpus, step):
        run(job, "--offload none --top 1 --gpus", fewer, code=(2, 3))
    assert f"The fewest that fit without offloading: {gpus} GPUs" in run(job).stdout


def test_offloading_is_used_only_when_asked_for():
    assert answer(LLAMA, "--offload optimizer")["fewest_gpus"] < answer(LLAMA)["fewest_gpus"]


def test_the_fewest_respects_the_users_degrees():
    assert answer(LLAMA, "--pp 5 --tp 2")["fewest_gpus"] == 40


def test_one_machine_is_used_whole(tmp_path):
    path = tmp_path / "one.toml"
    path.write_text('version = 1\nbase = "dgx-h100"\ngpus = 8\n')
    result = answer("plan qwen3-0.6b --cluster", path)
    assert result["job"]["gpus"] == 8
    assert "fewest_gpus" not in result


def test_no_size_of_a_small_cluster_fits(tmp_path):
    path = tmp_path / "five.toml"
    path.write_text('version = 1\nbase = "dgx-h100"\ngpus = 40\n')
    result = answer("plan llama-3.1-405b --cluster", path, code=3)
    assert (result["fewest_gpus"], result["job"]["gpus"]) == (None, 40)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--gpus 64..8", "must start at its low end"),
        ("--gpus 8..", "a range is two counts"),
        ("--gpus 8...64", "a range is two counts"),
        ("--nodes 1..2..4", "a range is two counts"),
        ("--gpus 0..8", "--gpus is 0"),
        ("--gpus 8..many", "'many'"),
        ("--gpus 8..16 --nodes 2", "not both"),
        ("--gpus 8..100k --cluster frontier", "frontier has 78,848"),
        ("--gpus 8..16 --tp 3", "does not suit 32 heads"),
        ("--tp 3", "at any size"),
    ],
)
def test_a_bad_range_or_size_names_its_cause(words, cause):
    assert cause in refusal(LLAMA, words)
