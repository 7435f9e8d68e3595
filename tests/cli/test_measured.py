"""--measured. The oracle is the planner itself, on a cluster or a framework that differs from the one it is told of."""

import csv
import random

import pytest
from driver import ROOT, answer, refusal, run

JOB = {
    "model": "qwen3-30b-a3b",
    "cluster": "dgx-h100",
    "gpus": 32,
    "seq": 4096,
    "global_batch": 256,
    "framework": "megatron",
}
FLAGS = "qwen3-30b-a3b --gpus 32 --seq 4096 --global-batch 256"
ASKED = f"{FLAGS} --cluster dgx-h100 --framework megatron"
LAYOUTS = [
    {"tp": 1, "pp": 1, "ep": 32, "micro_batch": 1, "zero": 1},
    {"tp": 1, "pp": 4, "ep": 8, "micro_batch": 1, "zero": 1},
    {"tp": 2, "pp": 1, "ep": 16, "micro_batch": 2, "zero": 1},
]
OTHER = {"tp": 1, "pp": 2, "ep": 16, "micro_batch": 1, "zero": 1}


def flags(layout):
    return " ".join(f"--{key.replace('_', '-')} {value}" for key, value in layout.items())


def table(folder, rows, name="runs.csv"):
    with (folder / name).open("w") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(rows)
    return folder / name


def estimate(layout, *words):
    return answer("estimate", flags(layout), *words, code=(0, 3))


def written(folder, text):
    (folder / "true.toml").write_text(f"version = 1\n{text}\n")
    return folder / "true.toml"


def width(plan):
    return plan["step_time_range_s"][1] / plan["step_time_s"]


def row_for(plan):
    keys = ("tp", "cp", "pp", "vpp", "ep", "etp", "micro_batch", "zero", "recompute")
    return JOB | {key: plan["layout"][key] for key in keys}


@pytest.fixture
def slow_network(tmp_path):
    """The true cluster, and runs on it."""
    true = written(tmp_path, 'base = "dgx-h100"\nlinks.network.bandwidth = "40 Gb/s"')
    truth = (FLAGS, "--framework megatron --cluster", true)
    return truth, table(
        tmp_path, [JOB | each | {"step_time_s": estimate(each, *truth)["step_time_s"]} for each in LAYOUTS]
    )


def test_a_slow_network_is_learnt_as_one(slow_network):
    truth, runs = slow_network
    before, after = estimate(OTHER, ASKED), estimate(OTHER, ASKED, "--measured", runs)
    expected = estimate(OTHER, *truth)["step_time_s"]
    assert before["step_time_s"] < 0.7 * expected
    assert after["step_time_s"] == pytest.approx(expected, rel=0.1)
    assert after["learnt"]["factors"]["network"] == pytest.approx(10, rel=0.25)
    assert after["learnt"]["factors"]["kernels"] == pytest.approx(1, abs=0.1)
    assert (
        "transfers across the network take"
        in run("estimate", flags(OTHER), ASKED, "--measured", runs, code=(0, 3)).stdout
    )


def test_the_pick_after_learning_is_the_true_clusters(slow_network):
    truth, runs = slow_network

    def true_time_of_pick(*words):
        best = next(line for line in run("plan", *words).stdout.splitlines() if line.startswith("The best: "))
        return answer("estimate", best.removeprefix("The best: "), *truth)["step_time_s"]

    assert true_time_of_pick(ASKED, "--measured", runs) <= 1.02 * true_time_of_pick(*truth) < true_time_of_pick(ASKED)


def test_slow_kernels_are_not_blamed_on_the_links(tmp_path):
    profile = written(tmp_path, 'base = "megatron"\nspeed.gemm = 0.7\nspeed.attention = 0.7')
    job = {"model": "llama-3.1-70b", "gpus": 64, "seq": 8192, "global_batch": 128}
    asked = "llama-3.1-70b --cluster dgx-h100 --gpus 64 --seq 8192 --global-batch 128 --framework"
    layouts = [{"tp": tp, "pp": pp, "zero": 1} for tp, pp in ((8, 4), (4, 8), (8, 8), (4, 16))]
    times = [estimate(each, asked, profile)["step_time_s"] for each in layouts]
    runs = table(
        tmp_path, [JOB | job | each | {"step_time_s": time} for each, time in zip(layouts[:3], times, strict=False)]
    )
    after = estimate(layouts[3], asked, "megatron --measured", runs)
    assert after["step_time_s"] == pytest.approx(times[3], rel=0.06)
    assert after["learnt"]["factors"]["kernels"] > 1.1
    assert after["learnt"]["factors"]["network"] == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("factor", [0.7, 1.5, 3])
def test_runs_that_are_all_off_alike_carry_over(tmp_path, factor):
    rows = [JOB | each | {"step_time_s": factor * estimate(each, ASKED)["step_time_s"]} for each in LAYOUTS]
    after = estimate(OTHER, ASKED, "--measured", table(tmp_path, rows))
    assert after["step_time_s"] == pytest.approx(factor * estimate(OTHER, ASKED)["step_time_s"], rel=0.08)


def test_runs_that_agree_narrow_the_range_and_change_nothing_else(tmp_path):
    runs = table(tmp_path, [JOB | each | {"step_time_s": estimate(each, ASKED)["step_time_s"]} for each in LAYOUTS])
    before, after, same = (
        estimate(OTHER, ASKED),
        *(estimate(each, ASKED, "--measured", runs) for each in (OTHER, LAYOUTS[1])),
    )
    assert after["step_time_s"] == pytest.approx(before["step_time_s"], rel=1e-3)
    assert 1 < width(same) < width(after) < 1 + 0.6 * (width(before) - 1)


def test_a_pick_that_ran_slowly_is_not_picked_again(tmp_path):
    pick = answer("plan", ASKED)["plans"][0]
    runs = table(tmp_path, [row_for(pick) | {"step_time_s": 1.6 * pick["step_time_s"]}])
    again = answer("plan", ASKED, "--measured", runs)
    assert row_for(again["plans"][0]) != row_for(pick)
    assert again["learnt"]["runs"][0]["after_s"] == pytest.approx(1.6 * pick["step_time_s"], rel=0.03)


def test_pruning_changes_nothing_after_learning(tmp_path):
    job = JOB | {"model": "gpt-oss-20b", "gpus": 8, "global_batch": 16, "zero": 1, "micro_batch": 1}
    asked = "gpt-oss-20b --cluster dgx-h100 --framework megatron --gpus 8 --seq 4096 --global-batch 16"
    rows = [job | {"pp": pp, "ep": ep} for pp, ep in ((1, 8), (2, 4), (4, 1))]
    for row, factor in zip(rows, (1.1, 0.7, 1), strict=True):
        plan = estimate({key: row[key] for key in ("pp", "ep", "zero")}, asked)
        row |= {
            "step_time_s": factor * plan["step_time_s"],
            "peak_reserved_bytes": round(factor * plan["peak_reserved_bytes"]),
        }
    pruned, all_ = (
        answer("plan", asked, "--measured", table(tmp_path, rows), flag)["plans"] for flag in ("", "--exhaustive")
    )
    assert pruned == all_


def test_a_layout_that_ran_out_of_memory_no_longer_fits(tmp_path):
    pick = answer("plan", ASKED)["plans"][0]
    runs = table(tmp_path, [row_for(pick) | {"step_time_s": "", "oom": "true"}])
    layout = {key: value for key, value in row_for(pick).items() if key not in JOB}
    assert not answer("estimate", flags(layout), ASKED, "--measured", runs, code=3)["fits"]
    assert row_for(answer("plan", ASKED, "--measured", runs)["plans"][0]) != row_for(pick)


ROOMY = {"tp": 1, "pp": 4, "ep": 8, "micro_batch": 1, "zero": 1, "recompute": "full"}


def test_a_stray_lack_of_memory_rules_out_only_its_own_layout(tmp_path):
    runs = table(tmp_path, [JOB | ROOMY | {"oom": "true"}])
    assert not estimate(ROOMY, ASKED, "--measured", runs)["fits"]
    assert (
        estimate(OTHER, ASKED, "--measured", runs)["peak_reserved_bytes"]
        == estimate(OTHER, ASKED)["peak_reserved_bytes"]
    )


def test_a_lack_of_memory_is_set_aside_if_the_same_run_went_through(tmp_path):
    ran = JOB | ROOMY | {"peak_reserved_bytes": 25e9}
    both, alone = (
        estimate(ROOMY, ASKED, "--measured", table(tmp_path, rows))
        for rows in ([JOB | ROOMY | {"oom": 1.0}, ran], [ran])
    )
    assert both["fits"]
    assert both["learnt"]["factors"] == alone["learnt"]["factors"]
    assert "set aside" in both["learnt"]["notes"][0]


def test_one_slow_run_does_not_outvote_its_repeats(tmp_path):
    time = estimate(OTHER, ASKED)["step_time_s"]
    rows = [JOB | OTHER | {"step_time_s": factor * time} for factor in (1, 1.01, 0.99, 10)]
    after = estimate(OTHER, ASKED, "--measured", table(tmp_path, rows))
    assert after["step_time_s"] == pytest.approx(time, rel=0.03)
    assert "line 5 is too far" in after["learnt"]["findings"][-1]


def test_a_faster_run_that_leaves_too_little_room_is_named(tmp_path):
    rows = [JOB | each | {"step_time_s": estimate(each, ASKED)["step_time_s"]} for each in LAYOUTS]
    time = answer("plan", ASKED)["plans"][0]["step_time_s"]
    runs = table(tmp_path, [*rows, JOB | OTHER | {"step_time_s": 0.5 * time, "peak_reserved_bytes": 75 * 2**30}])
    assert any("--headroom 0 allows that" in line for line in answer("plan", ASKED, "--measured", runs)["findings"])


@pytest.mark.parametrize("seed", range(12))
def test_any_table_gives_a_plan_that_can_be_read_back(tmp_path, seed):
    pick = random.Random(seed)
    rows = []
    for _ in range(pick.randint(1, 8)):
        row = JOB | pick.choice([*LAYOUTS, OTHER]) | {"recompute": pick.choice(["none", "full"])}
        ran = {"step_time_s": pick.uniform(3, 30), "peak_reserved_bytes": round(pick.uniform(20e9, 80e9))}
        rows.append(row | pick.choice([ran, ran, {"oom": "true"}]))
    learnt = estimate(OTHER, ASKED, "--measured", table(tmp_path, rows), "-o", tmp_path / "plan.json")
    assert answer("estimate --plan", tmp_path / "plan.json", code=(0, 3))["fits"] == learnt["fits"]
    assert 1 < width(learnt) < 100
    assert all(run["fits_after"] for run in learnt["learnt"]["runs"] if not run["oom"])


def test_a_layout_that_ran_fits(tmp_path):
    layout = {"pp": 2, "ep": 8, "micro_batch": 2, "zero": 1, "recompute": "none", "routing": "dropless"}
    before = answer("estimate", flags(layout), ASKED, code=3)
    runs = table(tmp_path, [JOB | layout | {"step_time_s": before["step_time_s"]}])
    assert answer("estimate", flags(layout), ASKED, "--measured", runs)["fits"]


def test_activations_are_told_from_state(tmp_path):
    profile = written(tmp_path, 'base = "megatron"\nfootprint = { activation = 2, norm = 2, routed_copies = 1.5 }')
    truth = (FLAGS, "--cluster dgx-h100 --framework", profile)
    layouts = [LAYOUTS[0], LAYOUTS[0] | {"recompute": "full"}]
    rows = [
        JOB | {"recompute": "none"} | each | {"peak_reserved_bytes": estimate(each, *truth)["peak_reserved_bytes"]}
        for each in layouts
    ]
    after = estimate(OTHER, ASKED, "--measured", table(tmp_path, rows))
    expected = estimate(OTHER, *truth)["peak_reserved_bytes"]
    assert estimate(OTHER, ASKED)["peak_reserved_bytes"] < 0.85 * expected
    assert after["peak_reserved_bytes"] == pytest.approx(expected, rel=0.05)


def test_a_saved_plan_keeps_what_was_learnt(slow_network, tmp_path):
    planned = answer("plan", ASKED, "--measured", slow_network[1], "-o", tmp_path / "plan.json")["plans"][0]
    slow_network[1].unlink()
    assert run("estimate --plan", tmp_path / "plan.json").stderr == ""
    again = answer("estimate --plan", tmp_path / "plan.json")
    for key in ("step_time_s", "step_time_range_s", "peak_reserved_bytes"):
        assert again[key] == pytest.approx(planned[key])


def test_rent_prices_with_the_users_kernels(tmp_path):
    job = "llama-3.1-8b --seq 4096 --global-batch 64 --framework megatron"
    layout = {"tp": 2, "micro_batch": 4, "zero": 1, "recompute": "full"}
    time = estimate(layout, job, "--cluster dgx-h100 --gpus 8")["step_time_s"]
    row = JOB | layout | {"model": "llama-3.1-8b", "gpus": 8, "global_batch": 64, "step_time_s": 1.5 * time}
    offers = ("--tokens 1B --offers", ROOT / "presets/offers/examples.csv")
    before, after = (answer("rent", job, *offers, *words) for words in ((), ("--measured", table(tmp_path, [row]))))

    def ratio(instance):
        costs = [
            min(each["cost_usd"] for each in rental["options"] if each["instance"] == instance)
            for rental in (after, before)
        ]
        return costs[0] / costs[1]

    assert ratio("gpu_8x_h100_sxm5") > 1.3
    assert 1.05 < ratio("gpu_8x_b200_sxm6") < ratio("gpu_8x_h100_sxm5")
    assert len(after["learnt"]["runs"]) == 1


def test_an_empty_cell_is_searched_for_and_a_missing_column_is_the_default(tmp_path):
    row = JOB | {"pp": 4, "ep": 8, "zero": 1, "step_time_s": 5}
    layouts = [
        estimate(OTHER, ASKED, "--measured", table(tmp_path, [each]))["learnt"]["runs"][0]["layout"]
        for each in (row, row | {"vpp": ""})
    ]
    assert "1f1b" in layouts[0]
    assert "interleaved" in layouts[1]


def test_a_sheet_reads_as_the_plain_table(tmp_path):
    (tmp_path / "sheet.csv").write_text(
        "Our runs\n\nModel;Cluster;GPUs;Seq;Global batch;Framework;PP;EP;Zero;Released;Overlap;step_time_s;OOM;Notes\n"
        "qwen3-30b-a3b;dgx-h100;32;4.096;256;megatron;4;8;1;2025-09-01;FALSE;6,25;FALSE;first\n",
        encoding="utf-16",
    )
    plain = table(
        tmp_path, [JOB | {"pp": 4, "ep": 8, "zero": 1, "released": "2025-09", "overlap": "false", "step_time_s": 6.25}]
    )
    ours, theirs = (estimate(OTHER, ASKED, "--measured", path) for path in (plain, tmp_path / "sheet.csv"))
    assert ours["step_time_s"] == theirs["step_time_s"]
    assert "'Notes'" in theirs["learnt"]["notes"][0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"micro_bach": 2}, "did you mean 'micro_batch'"),
        ({"step_time_s": 5000}, "line 2: it took"),
        ({"step_time_s": 0.05}, "above the peak"),
        ({"step_time_s": -1}, "seconds above zero"),
        ({"peak_reserved_bytes": 70}, "must be in bytes"),
        ({"peak_reserved_bytes": 2**38}, "one device has"),
        ({"peak_reserved_bytes": 70 * 2**20}, "are predicted"),
        ({"peak_reserved_bytes": 2**35, "peak_allocated_bytes": 2**36}, "more than it reserved"),
        ({"expert_tensor_parallel_size": 2}, "did you mean 'etp'"),
        ({"vp": 2}, "did you mean 'vpp'"),
        ({"oom": "perhaps"}, "true or false"),
        ({"tp": 3}, "line 2"),
        ({"recompute": "some"}, "line 2: --recompute"),
        ({"model": "no-such"}, "line 2"),
        ({"step_time_s": ""}, "has no run with"),
    ],
)
@pytest.mark.parametrize("asked", [f"estimate {ASKED}", f"plan {FLAGS} --cluster dgx-h100"])
def test_bad_tables_are_refused(tmp_path, asked, change, message):
    assert message in refusal(asked, "--measured", table(tmp_path, [JOB | LAYOUTS[1] | {"step_time_s": 5} | change]))


def test_too_many_runs_are_refused(tmp_path):
    assert "more than 500" in refusal(
        "estimate", ASKED, "--measured", table(tmp_path, 501 * [JOB | {"step_time_s": 5}])
    )


LOG = ROOT / "examples/logs/megatron.log"


def test_diagnose_adds_a_log_once_and_keeps_what_the_table_had(tmp_path):
    runs = tmp_path / "runs.csv"
    runs.write_text(
        "# ours\nmodel;cluster;gpus;seq;global_batch;ep;step_time_s;note\n"
        "qwen3-30b-a3b;dgx-h100;32;4096;256;8;6,5;a, b\n"
    )
    words = ("diagnose", LOG, "--cluster dgx-h100 --save-model", tmp_path / "model.toml", "--add-to", runs)
    before = estimate(OTHER, ASKED, "--measured", runs)["learnt"]["runs"]
    diagnosis = answer(*words)
    assert "was already in" in run(*words).stdout
    old, new = estimate(OTHER, ASKED, "--measured", runs)["learnt"]["runs"]
    assert (old["layout"], old["step_time_s"], old["before_s"]) == (before[0]["layout"], 6.5, before[0]["before_s"])
    assert new["step_time_s"] == pytest.approx(diagnosis["measured"]["step_time_s"])
    assert new["before_s"] == pytest.approx(diagnosis["predicted"]["step_time_s"])
    assert runs.read_text().startswith("# ours\n")
    assert "a, b" in runs.read_text()


def test_diagnose_adds_a_log_that_ran_out_of_memory(tmp_path):
    start = LOG.read_text().split(" iteration ")[0].rsplit("\n", 1)[0]
    (tmp_path / "oom.log").write_text(
        f"{start}\n[rank3]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB\n"
    )
    assert "--add-to" in refusal("diagnose", tmp_path / "oom.log")
    added = answer(
        "diagnose",
        tmp_path / "oom.log",
        "--cluster dgx-h100 --save-model",
        tmp_path / "model.toml",
        "--add-to",
        tmp_path / "runs.csv",
    )
    assert (added["oom"], added.get("measured")) == (True, None)
    (learnt,) = estimate(OTHER, ASKED, "--measured", tmp_path / "runs.csv")["learnt"]["runs"]
    assert (learnt["oom"], learnt["fits_after"]) == (True, False)


def test_diagnose_leaves_another_kind_of_file_alone(tmp_path):
    (tmp_path / "notes.csv").write_text("a,b\n1,2\n")
    assert "no table of runs" in refusal(
        "diagnose --step-time 5s --model", ASKED, "--ep 8 --add-to", tmp_path / "notes.csv"
    )
    assert (tmp_path / "notes.csv").read_text() == "a,b\n1,2\n"


def test_a_run_that_could_not_have_fitted_unsharded_is_taken_as_sharded(tmp_path):
    job = "estimate qwen3-30b-a3b --cluster dgx-h100 --gpus 32 --global-batch 256 --framework megatron --ep 8 --zero 1"
    (table := tmp_path / "runs.csv").write_text("ep,micro_batch,recompute,peak_reserved_bytes\n8,1,selective,70e9\n")
    before, after = (
        answer(job, "--seq 4096 --recompute selective", *more, code=(0, 3)) for more in ([], ["--measured", table])
    )
    assert after["peak_reserved_bytes"] > 0.9 * min(70e9, before["peak_reserved_bytes"])
