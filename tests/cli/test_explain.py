import json
import re
import subprocess

import pytest
from driver import answer, command, run

JOB = "--gpus 64 --seq 4096 --global-batch 256"
MIXTRAL = f"mixtral-8x7b --cluster dgx-h100 {JOB} --framework generic"
COMPUTE = ("forward_s", "backward_s", "optimizer_s")


def changed_cluster(tmp_path, line):
    path = tmp_path / "cluster.toml"
    path.write_text(f'version = 1\nbase = "dgx-h100"\n{line}\n')
    return path


def what_if(result, link):
    [found] = [each for each in result["what_ifs"] if each["link"] == link]
    return found


def versus(flags, *words, code=0):
    """The flags stay one word, which the driver would split."""
    done = subprocess.run(
        [*command("plan", MIXTRAL, *words), "--versus", flags], capture_output=True, text=True, check=False
    )
    assert done.returncode == code, done.stderr
    return done


def versus_answer(flags, *words):
    return json.loads(versus(flags, *words, "--json").stdout)


def test_ties_follow_the_stated_rule():
    job = (MIXTRAL, "--vpp 1 --cp 1 --etp 1 --zero 1 --offload none --top 300")
    result = answer("plan", *job)
    best, *others = result["plans"]
    error = best["step_time_range_s"][1] / best["step_time_s"] - 1

    def ties(plan):
        differing = sum(abs(time - best["phases"][phase]) for phase, time in plan["phases"].items())
        return plan["step_time_s"] <= 1.01 * best["step_time_s"] + error * differing

    expected = [i for i, plan in enumerate(others, 1) if ties(plan)]
    assert 0 < len(expected) < len(others)
    assert result["ties"] == expected
    named = re.search(r"Plans (.*) tie with the best", run("plan", *job).stdout)[1]
    assert named in (", ".join(str(i + 1) for i in expected), f"2 to {len(expected) + 1}")


def test_the_bottleneck_is_the_largest_phase_that_is_not_compute():
    result = answer("estimate", MIXTRAL, "--tp 8 --ep 8 --etp 2 --zero 1 --cp 2 --pp 2")
    losses = {phase: time for phase, time in result["phases"].items() if phase not in COMPUTE}
    assert result["bottleneck"]["cause"] + "_s" == max(losses, key=losses.get)
    assert result["bottleneck"]["share"] == pytest.approx(max(losses.values()) / result["step_time_s"])


@pytest.mark.parametrize(("tp", "link"), [(8, "nvlink"), (16, "network")])
def test_the_bottleneck_names_the_link_that_it_crosses(tp, link):
    worst = answer("estimate llama-3.1-8b --cluster dgx-h100", JOB, f"--tp {tp} --zero 1")["bottleneck"]
    assert (worst["cause"], worst["link"]) == ("tensor_parallel", link)


def test_recomputation_is_a_loss_though_it_is_compute():
    job = "estimate qwen3-0.6b --cluster dgx-h100 --gpus 1 --global-batch 8"
    plain, full = answer(job), answer(job, "--recompute full")
    assert full["bottleneck"]["cause"] == "recomputation"
    extra = sum(full["phases"][phase] - plain["phases"][phase] for phase in COMPUTE)
    assert full["bottleneck"]["time_s"] == pytest.approx(extra)
    assert [each["change"] for each in full["what_ifs"]] == ["memory"]


def test_the_loss_slows_the_last_stage_and_activations_fill_the_first():
    worst = answer("estimate llama-3.1-8b --cluster dgx-h100", JOB, "--pp 4 --zero 1")["bottleneck"]
    assert (worst["slowest_stage"], worst["fullest_stage"]) == (3, 0)
    assert worst["stage_imbalance"] > 1.05


@pytest.mark.parametrize(("link", "doubled"), [("nvlink", "900 GB/s"), ("network", "800 Gb/s")])
def test_a_faster_link_buys_what_a_cluster_file_with_it_gives(tmp_path, link, doubled):
    layout = "--pp 4 --ep 8 --zero 1 --routing balanced"
    result = answer("estimate", MIXTRAL, layout)
    faster = changed_cluster(tmp_path, f'links.{link}.bandwidth = "{doubled}"')
    step = answer("estimate mixtral-8x7b --cluster", faster, JOB, layout)["step_time_s"]
    assert step < result["step_time_s"]
    assert what_if(result, link)["step_time_s"] == pytest.approx(step)
    assert what_if(result, link)["speedup"] == pytest.approx(result["step_time_s"] / step)


def test_links_that_the_job_does_not_cross_are_left_out():
    result = answer("estimate qwen3-0.6b --cluster frontier --gpus 8 --global-batch 8")
    assert [each["link"] for each in result["what_ifs"]] == ["package", "infinity-fabric", None]


def test_more_memory_buys_a_layout_that_did_not_fit(tmp_path):
    job = "qwen3-8b --gpus 2 --global-batch 64 --cluster"
    small = changed_cluster(tmp_path, 'accelerator.memory = "80GiB"')
    found = what_if(answer("estimate", job, small, "--pp 2 --recompute full"), None)
    assert found["speedup"] > 1.1
    assert not answer("estimate", job, small, found["flags"], code=3)["fits"]
    large = changed_cluster(tmp_path, 'accelerator.memory = "120GiB"')
    assert answer("estimate", job, large, found["flags"])["step_time_s"] == pytest.approx(found["step_time_s"])


def test_memory_gets_no_credit_for_a_layout_that_fits_already():
    result = answer("estimate qwen3-0.6b --cluster dgx-h100 --gpus 1 --global-batch 8 --recompute full")
    assert what_if(result, None)["speedup"] == 1


def test_what_if_searches_again_within_the_users_flags(tmp_path):
    job = "llama-3.1-70b --gpus 32 --global-batch 64 --top 1 --cp 1 --offload none --framework generic --cluster"
    small = changed_cluster(tmp_path, 'accelerator.memory = "60GiB"')
    found = what_if(answer("plan", job, small, "--what-if"), None)
    large = changed_cluster(tmp_path, 'accelerator.memory = "90GiB"')
    assert found["searched"]
    assert found["step_time_s"] == pytest.approx(answer("plan", job, large)["plans"][0]["step_time_s"])


def test_a_named_layout_loses_phase_by_phase():
    result = versus_answer("--tp 8 --pp=4")
    best, rival = result["plans"][0], answer("plan", MIXTRAL, "--tp 8 --pp 4")["plans"][0]
    gaps = {phase: time - best["phases"][phase] for phase, time in rival["phases"].items()}
    assert result["versus"]["verdict"] == "slower"
    assert result["versus"]["plan"] == rival
    assert result["versus"]["phase_gaps"] == pytest.approx(gaps)
    assert result["versus"]["gap_s"] == pytest.approx(sum(gaps.values()))
    named_first = result["findings"][-1].split(" more in ")[1]
    assert named_first.replace("-", " ").startswith(max(gaps, key=gaps.get)[:-2].replace("_", " "))
    assert "Difference" in versus("--tp 8 --pp 4").stdout


def test_a_named_layout_may_lack_memory():
    rival = versus_answer("--tp 1 --pp 1 --ep 1 --etp 1 --zero 0 --offload none", "--headroom 0")["versus"]
    assert rival["verdict"] == "does_not_fit"
    assert rival["shortfall_bytes"] == -answer("estimate", MIXTRAL, rival["flags"], code=3)["headroom_bytes"]


def test_a_named_layout_may_break_a_rule():
    rival = versus_answer("--ep 3")["versus"]
    assert rival["verdict"] == "illegal"
    assert rival["rule"].startswith("--ep 3 does not divide the 8 experts")


def test_a_named_layout_may_beat_a_narrowed_search():
    assert versus_answer("--tp 1", "--tp 16")["versus"]["verdict"] == "faster"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (" ", "name a layout"),
        ("--tp", "--tp needs a value"),
        ("--tp 0", "--tp is 0"),
        ("--micro-bach 2", "did you mean '--micro-batch'"),
        ("--gpus 8", "'--gpus' is not a layout flag"),
        ("--sequence-parallel --no-sequence-parallel", "contradict"),
    ],
)
def test_bad_flags_inside_versus_are_named(flags, cause):
    message = versus(flags, code=2).stderr
    assert "in --versus" in message
    assert cause in message


def test_a_what_if_that_gains_nothing_is_not_mentioned():
    result = answer("estimate qwen3-0.6b --cluster dgx-h100 --gpus 1 --global-batch 8")
    gains = [what_if for what_if in result["what_ifs"] if what_if["speedup"] > 1.0006]
    assert len(gains) < len(result["what_ifs"])
    assert sum(finding.startswith("With ") for finding in result["findings"]) == len(gains)


def test_speed_per_gpu_follows_from_the_models_flops_and_the_data_sheet():
    plan = answer("estimate llama-3.1-8b --cluster dgx-h100 --gpus 16 --global-batch 64 --zero 1")
    tokens = 64 * 4096 / plan["step_time_s"] / 16
    assert plan["tokens_per_gpu_per_s"] == pytest.approx(tokens)
    assert plan["flops_per_gpu_per_s"] == pytest.approx(tokens * answer("model llama-3.1-8b")["flops_per_token"])
    assert plan["flops_per_gpu_per_s"] == pytest.approx(plan["mfu"] * 989e12, rel=1e-3)
