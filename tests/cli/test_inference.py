"""`inference`, against arithmetic on the models' published shapes. tests/model compares its caches with real ones."""

import csv
import json
import random

import pytest
from driver import ROOT, answer, refusal, run
from pages import HOSTILE, parse

LLAMA = "inference llama-3.1-70b --cluster dgx-h100 --context 8192"


def test_grouped_heads_split_only_as_far_as_they_go():
    whole = 80 * 2 * 8 * 128 * 8192 * 2
    for tp, parts in ((4, 4), (8, 8), (16, 8)):
        given = answer(LLAMA, f"--tp {tp} --concurrency 3")
        assert (given["kv_cache_per_request_bytes"], given["kv_cache_per_gpu_bytes"]) == (whole, 3 * whole / parts)
    assert given["weights_bytes"] == 2 * 70_553_706_496


def test_a_latent_cache_is_whole_on_every_gpu():
    given = answer("inference deepseek-v3 --cluster dgx-h200 --context 1000 --weights fp8 --tp 8 --concurrency 1")
    assert given["kv_cache_per_gpu_bytes"] == given["kv_cache_per_request_bytes"] == 61 * 576 * 1000 * 2


def test_quantised_weights_and_cache():
    given = answer("inference gpt-oss-120b --cluster dgx-h100 --context 4096 --kv-cache fp8 --tp 1")
    assert given["kv_cache_per_request_bytes"] == 18 * (4096 + 128) * 2 * 8 * 64
    assert given["weights_bytes"] == pytest.approx(60.8 * 2**30, rel=0.03)  # its model card, arXiv 2508.10925


EXPERTS, ATTENTION = 48 * 128 * 3 * 2048 * 768, 48 * 2048 * (2 * 4096 + 2 * 512)
FOUR_BITS = {"weights": {"num_bits": 4, "type": "int"}}


@pytest.mark.parametrize(
    ("stored", "flags", "expert_bits", "attention_bits"),
    [
        ({"quant_method": "fp8"}, "", 8, 8),
        ({"quant_method": "fp8"}, "--weights bf16", 16, 16),
        ({"quant_method": "awq", "bits": 4}, "", 4.25, 4.25),
        ({"quant_method": "modelopt", "quant_algo": "NVFP4", "ignore": ["lm_head"]}, "", 4.5, 4.5),
        ({"quant_method": "mxfp4", "modules_to_not_convert": ["model.layers.*.self_attn"]}, "", 4.25, 16),
        (
            {"quant_method": "compressed-tensors", "config_groups": {"a": FOUR_BITS}, "ignore": ["re:.*self_attn.*"]},
            "",
            4.25,
            16,
        ),
        ({"quant_method": "fp8", "modules_to_not_convert": ["model.layers.0.self_attn.q_proj"]}, "", 8, 8),
        ({"quant_method": "aqlm"}, "--weights int8", 8, 8),
        (None, "--weights fp4", 4.5, 16),
    ],
)
def test_weights_are_as_the_config_stores_them(tmp_path, stored, flags, expert_bits, attention_bits):
    config = json.loads((ROOT / "presets/models/qwen3-30b-a3b.json").read_text()) | {"quantization_config": stored}
    (tmp_path / "config.json").write_text(json.dumps(config))
    job = ("inference", tmp_path, "--cluster dgx-b200 --context 1000 --tp 1")
    saved = (EXPERTS * (16 - expert_bits) + ATTENTION * (16 - attention_bits)) / 8
    assert answer(*job, flags)["weights_bytes"] == 2 * 30_532_122_624 - saved
    if stored == {"quant_method": "aqlm"}:
        assert "--weights" in refusal(*job)


def test_data_parallel_attention_holds_each_cache_once_and_a_share_of_the_experts():
    given = answer("inference qwen3-30b-a3b --cluster dgx-h100 --context 1000 --ep 48 --max-batch 96")
    assert (given["gpus"], given["batch"]) == (48, 96)
    assert given["kv_cache_per_gpu_bytes"] == 2 * given["kv_cache_per_request_bytes"]
    assert given["weights_per_gpu_bytes"] == given["weights_bytes"] - 2 * EXPERTS * (1 - 3 / 128)
    assert "must divide" in refusal("inference qwen3-30b-a3b --cluster dgx-h100 --context 1000 --tp 4 --ep 8")


def test_prompts_hold_up_decoding_unless_they_are_reused_or_go_elsewhere():
    plain, reused, apart = (
        answer(LLAMA, "--tp 8 --concurrency 64", more) for more in ("", "--reused-prefix 0.9", "--disaggregate")
    )
    assert apart["time_per_token_s"] < reused["time_per_token_s"] < plain["time_per_token_s"]
    assert reused["time_to_first_token_s"] < plain["time_to_first_token_s"] / 3
    assert (plain["prefill"], apart["gpus"]) == (None, 8 + apart["prefill"]["gpus"])
    flops = 2 * 68e9 * 7680 * apart["requests_per_s"]
    assert flops / apart["prefill"]["gpus"] < 989e12


def test_an_idle_pool_gives_a_short_prompt_a_step_of_its_own():
    job = "inference llama-3.1-8b --cluster dgx-h100 --context 256 --request-rate 1 --tp 1"
    apart, plain = (answer(job, more)["time_to_first_token_s"] for more in ("--disaggregate", ""))
    assert apart == pytest.approx(plain, rel=0.2)


def test_deepseeks_own_cost():
    """deepseek-ai/open-infra-index: $87,072 for 168B output tokens."""
    day = "--context 5594 --output-tokens 1211 --reused-prefix 0.563 --time-per-token 47.6ms --gpu-price 2"
    given = answer("inference deepseek-v3 --cluster dgx-h800 --disaggregate --ep 144 --prefill-ep 32", day)
    assert 0.52 / 1.5 < given["cost_per_million_tokens_usd"] < 0.52 * 1.5


@pytest.fixture
def bound_by_memory(tmp_path):
    """A GPU on which a step takes a second for each terabyte that it reads."""
    path = tmp_path / "gpu.toml"
    path.write_text(
        'version = 1\ngpus = 1\n[accelerator]\nname = "x"\nmemory = "1 TiB"\nmemory_bandwidth = "1000 GB/s"\n'
        'memory_efficiency = 1\npeak = {bf16 = "1000000 TFLOP/s"}\n'
    )
    engine = tmp_path / "engine.toml"
    engine.write_text(
        'version = 1\nbase = "vllm"\nhost = {step = 0, sequence = 0, issue = 0}\nrouting.popular_experts = 1\n'
        "kernels = {weight_reads = 1, cache_reads = 1}\n"
    )
    return path, "--engine", engine


def test_a_step_reads_the_weights_and_the_cache(bound_by_memory):
    flags = "--context 100000 --output-tokens 2 --concurrency 1 --cluster"
    given = answer("inference llama-3.1-8b", flags, *bound_by_memory)
    read = given["weights_bytes"] - 2 * 128256 * 4096 + given["kv_cache_per_request_bytes"]
    assert given["time_per_token_s"] == pytest.approx(read / 1e12, rel=0.002)


@pytest.mark.parametrize("batch", [1, 8, 64])
def test_a_step_reads_only_the_experts_that_it_touches(bound_by_memory, batch):
    rng = random.Random(1)
    touched = sum(len({e for _ in range(batch) for e in rng.sample(range(128), 8)}) for _ in range(300)) / 300
    expert = 48 * 3 * 2048 * 768 * 2
    flags = f"--context 2001 --output-tokens 2000 --concurrency {batch} --cluster"
    given = answer("inference qwen3-30b-a3b", flags, *bound_by_memory)
    weights = given["weights_bytes"] - (128 - touched) * expert - 2 * 151936 * 2048
    assert given["time_per_token_s"] == pytest.approx((weights + given["kv_cache_per_gpu_bytes"] / 2) / 1e12, rel=0.03)


def test_a_tighter_target_takes_more_gpus():
    gpus = []
    for target in (0.2, 0.04, 0.02):
        given = answer(LLAMA, f"--concurrency 200 --time-per-token {target}")
        assert given["time_per_token_s"] <= target
        assert given["replicas"] * given["batch"] >= 200
        assert given["weights_per_gpu_bytes"] + given["kv_cache_per_gpu_bytes"] <= 0.9 * 81559 * 2**20
        assert given["gpus"] == min(option["gpus"] for option in given["options"] if option["serves"])
        gpus.append(given["gpus"])
    assert gpus[0] < gpus[1] < gpus[2]


def test_a_rate_is_met_and_priced():
    given = answer(LLAMA, "--request-rate 20 --gpu-price 3 --gpu-power 1000 --output-tokens 100")
    assert given["replicas"] * given["batch"] / given["latency_s"] >= 20
    assert given["cost_per_million_tokens_usd"] == pytest.approx(given["gpus"] * 3 / 3600 / 2000 * 1e6)
    assert given["energy_per_request_kwh"] == pytest.approx(given["gpus"] / 3600 / 20)


def test_a_target_out_of_reach_is_explained():
    given = answer(LLAMA, "--time-to-first-token 1ms", code=3)
    assert given["cost_per_million_tokens_usd"] is None
    assert "needs" in given["options"][0]["obstacle"]
    assert "first token" in given["options"][-1]["obstacle"]


@pytest.mark.parametrize("model", sorted(path.stem for path in (ROOT / "presets/models").iterdir()))
def test_every_preset_is_served(model):
    given = answer("inference", model, "--cluster dgx-b200 --context 2048 --weights bf16")
    assert given["weights_bytes"] == 2 * answer("model", model)["parameters"]
    assert 0 < given["time_per_token_s"] < given["latency_s"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--tp 3", "heads"),
        ("--output-tokens 8192", "8,191"),
        ("--concurrency 1 --request-rate 1", "not both"),
        ("--ep 2", "has none"),
        ("--engine vlm", "did you mean 'vllm'"),
        ("--prefill-tp 2", "--disaggregate"),
    ],
)
def test_bad_flags_are_named(flags, message):
    assert message in refusal(LLAMA, flags)


def test_names_stay_text_in_the_sheet_and_the_page(tmp_path):
    name = "=" + HOSTILE
    (tmp_path / "site.toml").write_text(f'version = 1\nbase = "dgx-h100"\n[accelerator]\nname = {json.dumps(name)}\n')
    job = ("inference qwen3-8b --context 4096 --cluster", tmp_path / "site.toml")
    given = answer(*job, "--html", tmp_path / "page.html")
    first, *_ = csv.DictReader(run(*job, "--csv").stdout.splitlines())
    assert first["accelerator"] == "'" + name
    assert float(first["latency_s"]) == pytest.approx(given["latency_s"])
    page = parse((tmp_path / "page.html").read_text())
    assert name in page.text
    assert not page.all("script")
    assert page.sections["batch"].all("svg")
    assert page.sections["deployments"].rows[0]["Batch"] == str(given["batch"])
