"""What `plan` recommends by default: a framework that can launch it, room to spare, real routing and a sound batch."""

import json
import re

import pytest
from driver import answer, refusal, run

H100 = "--cluster dgx-h100"
MIXTRAL = f"mixtral-8x7b {H100} --gpus 64 --global-batch 256"
QWEN = f"qwen3-235b-a22b {H100} --gpus 256 --global-batch 2048"
H100_BYTES = 81559 * 2**20


def test_the_chosen_framework_is_named_and_launches(tmp_path):
    result = answer("plan", MIXTRAL, "-o", tmp_path / "plan.json")
    chosen = result["software"]["framework"]
    assert result["frameworks"][0]["framework"] == chosen
    assert {each["framework"] for each in result["frameworks"]} == {"megatron", "torchtitan", "trl"}
    assert result["plans"] == answer("plan", MIXTRAL, "--framework", chosen)["plans"]
    assert result["launch_refusal"] is None
    assert json.loads((tmp_path / "plan.json").read_text())["software"]["framework"] == chosen
    assert answer("export", tmp_path / "plan.json", "--to", chosen)["text"]
    assert f"The plan is for {chosen}" in run("plan", MIXTRAL).stdout


@pytest.mark.parametrize("job", [MIXTRAL, QWEN, f"deepseek-v3 {H100} --gpus 512 --framework generic"])
def test_the_printed_flags_give_the_plan_again(job):
    flags = re.search("The best: (.*)", run("plan", job).stdout)[1]
    best, again = answer("plan", job)["plans"][0], answer("estimate", job, flags)
    assert (again["step_time_s"], again["headroom_bytes"]) == (best["step_time_s"], best["headroom_bytes"])


def test_adapters_go_to_a_framework_that_loads_the_weights():
    result = answer(f"plan llama-3.1-70b {H100} --gpus 8 --global-batch 32 --method lora")
    assert "megatron" not in [each["framework"] for each in result["frameworks"]]
    assert result["launch_refusal"] is None


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("qwen3-8b --framework megatron --method lora", "lora"),
        ("llama-4-scout --framework caravan", "cannot run this model"),
        ("qwen3-8b --framework deepspeed --recompute selective", "selective"),
        ("qwen3-8b --method qlora --precision fp8", "no framework can launch this job"),
    ],
)
def test_what_cannot_be_launched_is_refused(flags, cause):
    assert cause in refusal("plan", flags, H100, "--gpus 16")


@pytest.mark.parametrize(
    "flags", ["--framework deepspeed --pp 4", "--framework torchtitan --ep 8 --dispatch as-routed"]
)
def test_typed_degrees_are_priced_all_the_same_with_a_warning(flags):
    job = f"deepseek-v2 {H100} --gpus 256 --global-batch 512"
    assert "cannot express" in answer("plan", job, flags)["launch_refusal"]
    assert "a prediction only" in run("plan", job, flags).stdout


@pytest.mark.parametrize("framework", ["megatron", "torchtitan", "trl", "deepspeed", "generic"])
def test_every_plan_keeps_memory_free(framework):
    result = answer("plan", MIXTRAL, "--top 20 --framework", framework)
    assert result["headroom"] >= 0.05
    assert min(plan["headroom_bytes"] for plan in result["plans"]) >= result["headroom"] * H100_BYTES


def test_headroom_trades_speed_for_room():
    job = f"llama-3.1-70b {H100} --gpus 32 --global-batch 64 --framework megatron --headroom"
    edge, roomy = (answer("plan", job, share)["plans"][0] for share in (0, 0.4))
    assert edge["headroom_bytes"] < 0.4 * H100_BYTES <= roomy["headroom_bytes"]
    assert edge["step_time_s"] < roomy["step_time_s"]


def test_a_job_that_fits_only_at_the_edge_is_told_so():
    job = f"llama-3.1-8b {H100} --gpus 8 --global-batch 8 --framework megatron --offload none --headroom 0.9"
    result = answer("plan", job, code=3)
    assert result["plans"][0]["headroom_bytes"] > 0
    assert any(remedy["change"].startswith("--headroom 0") for remedy in result["remedies"])


def test_a_saved_plan_recomputes_as_much_as_the_pick(tmp_path):
    job = f"llama-3.1-8b {H100} --gpus 8 --global-batch 8 --seq 4k --framework generic"
    layout = "--tp 1 --pp 1 --cp 1 --zero 3 --offload none --recompute selective"
    cheap, more = (answer("estimate", job, layout, "--selective", parts) for parts in ("cheap", "feed-forward"))
    between = (cheap["headroom_bytes"] + more["headroom_bytes"]) / 2 / H100_BYTES
    assert cheap["fits"]
    run("plan", job, layout, "--headroom", between, "-o", tmp_path / "plan.json")
    assert answer("estimate --plan", tmp_path / "plan.json")["step_time_s"] == more["step_time_s"]


def test_routing_is_real_and_a_bias_balances_better_than_a_loss():
    def skew(model, *flags):
        job = f"{H100} --gpus 1024 --pp 8 --ep 32 --zero 1 --framework megatron"
        return answer("estimate", model, job, *flags, code=(0, 3))["routing"]["assumed_skew"]

    assert skew("deepseek-v3", "--routing balanced") == 1
    assert 1.1 < skew("deepseek-v3") < 1.5 < skew("qwen3-235b-a22b")


def test_of_plans_that_tie_a_measured_kind_leads_whatever_the_top():
    result = answer("plan", QWEN, "--global-batch 8192 --framework megatron")
    best, fastest = result["plans"][:2]
    assert not result["unmeasured"]
    assert fastest["step_time_s"] < best["step_time_s"] < fastest["step_time_range_s"][1]
    degrees = [f"--{key} {fastest['layout'][key]}" for key in ("tp", "pp", "ep", "zero", "offload")]
    assert answer("estimate", QWEN, "--global-batch 8192 --framework megatron", *degrees, code=(0, 3))["unmeasured"]
    for top in (1, 30):
        assert answer("plan", QWEN, "--global-batch 8192 --framework megatron --top", top)["plans"][0] == best


@pytest.mark.parametrize(("text", "tokens"), [("128k", 131072), ("8K", 8192), ("1M", 2**20), ("4096", 4096)])
def test_a_length_is_counted_in_binary(text, tokens):
    assert answer(f"estimate qwen3-0.6b {H100} --gpus 1 --seq", text, code=(0, 3))["job"]["seq"] == tokens


@pytest.mark.parametrize(("gpus", "seq"), [(8, 4096), (768, 4096), (2048, 4096), (1024, 131072)])
def test_the_default_batch_is_about_four_million_tokens(gpus, seq):
    job = answer(f"plan llama-3.1-70b {H100} --framework megatron --top 1 --gpus {gpus} --seq {seq}", code=(0, 3))[
        "job"
    ]
    assert 0.7 < job["global_batch"] * seq / 2**22 < 1.4


@pytest.mark.parametrize("verb", ["plan", "estimate"])
def test_the_default_batch_grows_only_as_far_as_the_layout_needs(verb):
    assert answer(verb, f"qwen3-8b {H100} --gpus 2048 --framework trl --zero 3")["job"]["global_batch"] == 2048
