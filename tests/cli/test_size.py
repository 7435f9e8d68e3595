"""`size`, against the papers of its laws, against laws that are known, and against `plan`."""

import json
import math
import random

import pytest
from driver import answer, refusal, run
from pages import HOSTILE, parse

SIZE = "size --cluster dgx-h100"


def best(*flags):
    return answer(SIZE, *flags)["options"][0]


@pytest.mark.parametrize(
    ("flops", "parameters", "tokens"),
    [
        (1.92e19, 0.4e9, 8e9),
        (1.21e20, 1e9, 20.2e9),
        (1.23e22, 10e9, 205.1e9),
        (5.76e23, 67e9, 1.5e12),
        (3.85e24, 175e9, 3.7e12),
    ],
)
def test_chinchillas_table_3(flops, parameters, tokens):
    option = best("--dense --flops", flops)
    assert (option["parameters"], option["tokens"]) == pytest.approx((parameters, tokens), rel=0.15)
    assert option["flops"] == pytest.approx(flops, rel=1e-3)
    assert option["extrapolated"] == (parameters > 16e9)
    assert option["loss"] == pytest.approx(
        1.8172 + 482.01 / option["parameters"] ** 0.3478 + 2085.43 / option["tokens"] ** 0.3658
    )


@pytest.mark.parametrize(
    ("flops", "table"),
    [
        (1e20, {0: (1.7e9, 9.7e9), 64: (990e6, 17e9), 256: (669e6, 24.9e9)}),
        (1e21, {0: (5.7e9, 29.3e9), 64: (3.8e9, 44.3e9), 256: (2.85e9, 58.4e9)}),
    ],
)
def test_the_joint_laws_table_1(flops, table):
    options = {each["experts"]: each for each in answer(SIZE, "--law joint-moe --gpus 16 --flops", flops)["options"]}
    for experts, published in table.items():
        assert (options[experts]["active_parameters"], options[experts]["tokens"]) == pytest.approx(published, rel=0.1)


def test_the_data_constrained_papers_figure_1():
    """For 9.3e21 FLOPs on 25B unique tokens it has 6.34B parameters on 242B tokens, where 8.67B would be usual."""
    option = best("--law data-constrained --flops 9.25e21 --unique-tokens 25B")
    assert (option["parameters"], option["tokens"]) == pytest.approx((6.34e9, 242e9), rel=0.15)
    assert option["loss"] == pytest.approx(2.2256, abs=0.003)


def test_the_files_are_those_that_plan_gives_and_the_run_keeps_to_its_limits(tmp_path):
    options = answer(SIZE, "--gpus 16 --deadline 10d --budget 7k --gpu-price 3 --out", tmp_path)["options"]
    assert [each["loss"] for each in options] == sorted(each["loss"] for each in options)
    for each in options:
        assert 6990 < each["cost_usd"] <= 7000
        assert each["duration_s"] <= 10 * 86400
        assert each["loss_range"][0] < each["loss"] < each["loss_range"][1]
    option = options[0]
    assert answer("model", tmp_path)["parameters"] == option["parameters"]
    job = json.loads((tmp_path / "plan.json").read_text())["job"]
    flags = (
        f"--cluster dgx-h100 --gpus 16 --global-batch {job['global_batch']} --tokens {option['tokens']} --gpu-price 3"
    )
    assert answer("plan", tmp_path, flags)["plans"][0]["run"]["cost_usd"] == pytest.approx(option["cost_usd"])
    run("export", tmp_path / "plan.json", "--to", option["plan"]["software"]["framework"])


def test_slow_links_make_experts_less_worth_their_money(tmp_path):
    slow = tmp_path / "slow.toml"
    slow.write_text(
        'version = 1\nbase = "dgx-h100"\nlinks.nvlink.bandwidth = "10 GB/s"\nlinks.network.bandwidth = "10 Gb/s"\n'
    )
    by_flops = answer("size --gpus 16 --flops 1e21 --cluster", slow)["options"]
    by_time = answer("size --gpus 16 --deadline 5d --cluster", slow)["options"]
    assert by_time[0]["experts"] < by_flops[0]["experts"] == 256


def test_serving_and_scarce_data_shift_the_best_size():
    plain, served, scarce = (
        best("--dense --budget 100k", more) for more in ("", "--served-tokens 1T", "--unique-tokens 50B")
    )
    assert served["parameters"] < plain["parameters"] / 1.5
    assert served["lifetime_cost_usd"] == pytest.approx(
        served["cost_usd"] + 1e6 * served["serving_per_million_tokens_usd"]
    )
    assert served["lifetime_cost_usd"] <= 100e3
    assert scarce["epochs"] == scarce["tokens"] / 50e9
    assert min(served["loss"], scarce["loss"]) > plain["loss"]


def test_a_target_costs_what_the_budget_that_reaches_it_does():
    loss = best("--dense --gpus 32 --budget 30k")["loss"]
    option = best("--dense --gpus 32 --target-loss", loss)
    assert loss - 1e-3 < option["loss"] <= loss
    assert option["cost_usd"] == pytest.approx(30e3, rel=0.05)
    assert (
        "beyond the limits" in answer(SIZE, "--dense --budget 10k --target-loss", loss, code=3)["rejected"][0]["reason"]
    )
    assert "no size reaches" in run(SIZE, "--target-loss 1.5", code=3).stdout


def test_no_row_misses_its_target():
    for each in answer("size --cluster rtx4090 --target-loss 2.1")["options"]:
        assert each["loss"] <= 2.1
    assert "fits in memory" in run(SIZE, "--gpus 8 --target-loss 1.86 --dense", code=3).stdout


def test_heavy_serving_leaves_a_small_model():
    assert best("--budget 20k --served-tokens 5T --dense")["loss"] < 2.6


def test_little_data_gets_a_small_model_and_leaves_the_money():
    option = best("--budget 20k --unique-tokens 100M --dense")
    assert option["parameters"] <= 100e6
    assert option["epochs"] <= 40
    assert option["cost_usd"] < 100


def test_a_larger_vocabulary_earns_nothing_and_no_loss_is_worse_than_a_guess():
    assert best("--dense --flops 1e19 --vocabulary 256000")["loss"] > best("--dense --flops 1e19")["loss"]
    assert best("--dense --flops 1e11 --vocabulary 256 --seq 64")["loss_range"][1] == pytest.approx(math.log(256))


def true_loss(active, total, tokens):
    return 1.5 + 300 / (active * (total / active) ** 0.3) ** 0.3 + 900 / tokens**0.32


def ladder(path, seed=0, sparsities=(1,)):
    rng = random.Random(seed)
    rungs = [(n * s, n, n * d) for n in (3e7, 1e8, 3e8) for d in (8, 20, 50) for s in sparsities]
    rows = [f"{t:.0f},{n:.0f},{d:.0f},{true_loss(n, t, d) * math.exp(rng.gauss(0, 0.004)):.4f}\n" for t, n, d in rungs]
    path.write_text("parameters,active_parameters,tokens,loss\n" + "".join(rows))
    return path


def test_a_fitted_law_finds_the_true_one_within_its_range(tmp_path):
    held = 0
    for seed in range(20):
        [option] = answer(SIZE, "--gpus 8 --flops 3e20 --law", ladder(tmp_path / "runs.csv", seed))["options"]
        truth = true_loss(option["parameters"], option["parameters"], option["tokens"])
        assert option["loss"] == pytest.approx(truth, rel=0.04)
        assert option["loss_range"][1] - option["loss_range"][0] < 0.1 * truth
        held += option["loss_range"][0] < truth < option["loss_range"][1]
    assert held >= 16


def test_a_law_offers_experts_as_far_as_its_runs_have_them(tmp_path):
    options = answer(SIZE, "--gpus 8 --flops 1e20 --law", ladder(tmp_path / "runs.csv", sparsities=(1, 6)))["options"]
    assert [each["experts"] for each in options] == [64, 32, 16, 0]
    for each in options:
        assert each["loss"] == pytest.approx(
            true_loss(each["active_parameters"], each["parameters"], each["tokens"]), rel=0.015
        )


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("size,steps\n1,2\n", "needs the columns"),
        ("parameters,tokens,loss\n1M,20M,4\n2M,40M,3.5\n", "2 different runs"),
        ("parameters,tokens,loss\n1.3,26B,2.5\n", "line 2"),
        ("parameters,tokens,loss\n1M,9M,4\n1M,40M,3.6\n2M,20M,9\n4M,20M,3.5\n4M,80M,3.1\n2M,80M,3.3\n", "line 4"),
        ("parameters,tokens,loss\n1M,20M,-1\n", "above 0"),
        ("parameters,tokens,loss,data\n1M,20M,4,web\n2M,40M,2,code\n", "cannot be compared"),
    ],
)
def test_a_ladder_that_says_nothing_is_refused(tmp_path, table, cause):
    (tmp_path / "runs.csv").write_text(table)
    assert cause in refusal(SIZE, "--flops 1e20 --law", tmp_path / "runs.csv")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--gpus 8", "--deadline"),
        ("--flops 1e20 --law kaplan", "joint-moe"),
        ("--budget 1k --method lora", "pretraining"),
    ],
)
def test_bad_flags_are_named(flags, cause):
    assert cause in refusal(SIZE, flags)


def test_only_its_own_files_are_replaced(tmp_path):
    for _ in range(2):
        run(SIZE, "--dense --flops 1e19 --out", tmp_path)
    (tmp_path / "config.json").write_text("{}")
    assert "another folder" in refusal(SIZE, "--dense --flops 1e19 --out", tmp_path)
    assert (tmp_path / "config.json").read_text() == "{}"


def test_the_page_has_a_chart_and_names_stay_text(tmp_path):
    (tmp_path / "site.toml").write_text(
        f'version = 1\nbase = "dgx-h100"\n[accelerator]\nname = {json.dumps(HOSTILE)}\n'
    )
    run("size --dense --flops 1e19 --cluster", tmp_path / "site.toml", "--html", tmp_path / "page.html")
    page = parse((tmp_path / "page.html").read_text())
    assert HOSTILE in page.text
    assert not page.all("script")
    assert page.sections["sizes"].all("svg")
