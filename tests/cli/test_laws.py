"""No report holds a NaN, an infinity or a negative figure, even at the ends of what the readers accept."""

import json
import random
import re

import pytest
from driver import answer, run

RATES = ["10kB/s", "50GB/s", "50GB/s", "9e29TB/s"]
TIMES = ["0s", "1e-300s", "5us", "5us", "9e29d"]
SIZES = ["1MiB", "80GiB", "9e29PiB", "9e29PiB"]
SHARES = [0.001, 1, 1]
# JSON writes a NaN as null, so only these may be null: each stands for something that does not apply.
MAY_BE_NULL = {"routing", "skew_limit", "mtbf_s", "link", "phase", "obstacle", "prefill"}
MAY_BE_NULL |= {"dispatch", "routing_skew", "state_precision", "gradient_precision", "loss_chunks"}
MAY_BE_NULL |= {"fp8_recipe", "tp_overlap", "ep_overlap", "cp_comm", "cuda_graphs", "compile", "fused_loss"}
MAY_BE_NULL |= {"grouped_gemm", "permute_fusion", "launch_refusal", "released", "best_measured"}
MAY_BE_NEGATIVE = {"headroom_bytes"}


def table(pick, name, /, **choices):
    lines = [f"{key} = {json.dumps(pick(values))}" for key, values in choices.items()]
    return "\n".join([f"[{name}]" if name else "version = 1", *lines, ""])


def any_model(pick):
    widths = [1, 1024, 1024, 65536]
    text = table(
        pick, "", layers=[1, 1, 2, 5], hidden=[*widths, 2**20], vocabulary=[1, 32000, 2**24], tied=[False, True]
    )
    latent = {"kv_rank": widths} if pick([True, False, False]) else {}
    text += table(pick, "attention", heads=[1, 8], head_dim=[1, 128, 8192], **latent)
    if pick([True, False]):
        return text + table(pick, "mlp", width=widths)
    experts = pick([2, 8, 256])
    return text + table(pick, "moe", experts=[experts], top_k=[1, 2, experts], width=widths)


def any_cluster(pick):
    link = {"bandwidth": RATES, "latency": TIMES, "efficiency": SHARES, "busy": [0, 1], "point_to_point": SHARES}
    flops = ["1MFLOP/s", "900TFLOP/s", "900TFLOP/s", "9e29PFLOP/s"]
    node = {"gpus_per_node": [1, 2, 8], "host_memory": SIZES, "host_memory_bandwidth": RATES, "straggling": [0, 1]}
    device = {"memory": SIZES, "memory_bandwidth": RATES, "launch": TIMES, "host_link": RATES}
    return (
        table(pick, "", **node, **pick([{}, {"storage_bandwidth": RATES}]))
        + table(pick, "accelerator", name=["chip"], kind=["gpu", "cpu"], host_speed=[0.001, 1, 1000], **device)
        + table(pick, "accelerator.peak", bf16=flops, fp32=flops)
        + table(pick, "accelerator.gemm", efficiency=SHARES, fill=[0, 0, 1e12], edge=[0, 0, 1e9])
        + table(pick, "accelerator.attention", efficiency=SHARES, half_length=[0, 1e9])
        + table(pick, "links.inner", kind=["direct", "mesh"], span=["node"], **link)
        + table(pick, "links.outer", kind=["network"], **link)
    )


def flags(pick, **choices):
    chosen = {name.replace("_", "-"): pick(values) for name, values in choices.items()}
    return " ".join(f"--{name} {value}" for name, value in chosen.items() if value is not None)


def any_training(pick, verb):
    gpus = pick([1, 1, 2, 4])
    job = flags(pick, gpus=[gpus], seq=[1, 2048, 2**24], global_batch=[gpus, gpus, 2**24])
    software = flags(pick, framework=["generic", "megatron", "caravan", "torchtitan"], attention=["flash", "eager"])
    layout = flags(pick, recompute=["none", "full"], zero=[0, 3]) if verb == "estimate" else "--top 2 --pp 1"
    if pick([True, False]):
        return f"{job} {software} {layout}"
    times = [None, None, "1ns", "100d", "36500d"]
    whole_run = flags(
        pick,
        tokens=[1, "1T", "1e18"],
        failure_rate=[None, None, 0, "1e-300", "1e7"],
        checkpoint_time=[*times, "0s"],
        checkpoint_interval=times,
        restart_time=[*times, "0s"],
        time_limit=[None, *times],
        spares=[None, 0, 2**20],
        gpu_price=[None, 0, "1e6"],
    )
    return f"{job} {software} {layout} {whole_run}"


def any_serving(pick):
    load = pick([{}, {"concurrency": [1, 2**28]}, {"request_rate": ["1e-6", "1e9"]}])
    return flags(
        pick,
        context=[2, 4096, 2**24],
        max_batch=[None, 1, 2**16],
        time_per_token=[None, None, "1ns", "36500d"],
        weights=["bf16", "int4"],
        gpu_price=[None, 0, "1e6"],
        **load,
    )


def bad_figures(value, key=""):
    if isinstance(value, dict):
        if value.get("ends") is False or value.get("obstacle"):  # what never ends or cannot serve has no time or cost
            value = {name: member for name, member in value.items() if member not in (None, [None, None])}
        return [bad for name, member in value.items() for bad in bad_figures(member, name)]
    if isinstance(value, list):
        return [bad for item in value for bad in bad_figures(item, key)]
    if isinstance(value, str):
        return bad_words(value)
    if value is None:
        return [] if key in MAY_BE_NULL else [f"{key} is null"]
    return [] if value >= 0 or key in MAY_BE_NEGATIVE else [f"{key} is {value}"]


def bad_words(text):
    return [line for line in text.splitlines() if re.search(r"\b(nan|inf)(\b|[kMBT]\b)|(?<![\w)])-\$?\d", line)]


def faults(verb, seed, folder):
    pick = random.Random(f"{verb} {seed}").choice
    (folder / "model.toml").write_text(any_model(pick))
    (folder / "cluster.toml").write_text(any_cluster(pick))
    words = [verb, folder / "model.toml", "--cluster", folder / "cluster.toml"]
    words.append(any_serving(pick) if verb == "inference" else any_training(pick, verb))
    return bad_figures(answer(*words, code=(0, 3))) + bad_words(run(*words, code=(0, 3)).stdout)


@pytest.mark.parametrize(("verb", "cases"), [("estimate", 9), ("plan", 6), ("inference", 12)])
def test_every_figure_is_finite_and_not_negative(verb, cases, tmp_path):
    for seed in range(cases):
        assert faults(verb, seed, tmp_path) == [], seed
