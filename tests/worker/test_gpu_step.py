"""What a whole step asks of a GPU, by the emulated one's trace, and the commands that check a cluster on it."""

import json
from collections import Counter

import pytest
from corpora import make_chats, write_lines
from driver import ROOT, answer, read_lines, run
from jobs import TEXT

MODEL = json.loads((ROOT / "presets/models/tiny-moe.json").read_text()) | {"hidden_size": 32, "head_dim": 16}
LAYERS = MODEL["num_hidden_layers"]
# For the loss and the gradient norm, and for the experts' loads.
WAITS_OF_ANY_STEP = 2


@pytest.fixture
def train(tmp_path):
    def train(device, *flags, cluster=None, data=TEXT, **keys):
        (tmp_path / "config.json").write_text(json.dumps(MODEL | keys))
        files = ["--data", data, "--out", tmp_path / "out", "--fresh --checkpoint-every 0", *device.flags(cluster)]
        run("train", tmp_path / "config.json", *files, "--precision bf16 --seq 16 --global-batch 16", *flags)
        return read_lines(tmp_path / "out/metrics.jsonl")

    return train


@pytest.fixture
def one_step(train, emulated, tmp_path, monkeypatch):
    """What the first GPU does in a run's second step, and how often."""

    def one_step(*flags, **keys):
        counts = []
        for steps in (1, 2):
            trace = tmp_path / f"trace-{steps}"
            trace.unlink(missing_ok=True)
            monkeypatch.setenv("CARAVAN_EMULATED_TRACE", str(trace))
            train(emulated, "--balance off --steps", steps, *flags, **keys)
            counts.append(Counter((line["kind"], line["name"]) for line in read_lines(trace) if line["device"] == 0))
        return counts[1] - counts[0]

    return one_step


def of_kind(step, wanted):
    return {name: count for (kind, name), count in step.items() if kind == wanted}


def waits(step):
    """Without the one for the step's last event, which tells its times."""
    assert step["wait", "event"] <= 1
    return sum(of_kind(step, "wait").values()) - step["wait", "event"]


@pytest.mark.parametrize(
    "flags",
    [
        "--micro-batch 4 --capacity-factor 1.1 --bias-rate 0.01",
        "--micro-batch 2 --ranks 4 --pp 2 --zero 1",
        "--micro-batch 2 --ranks 4 --tp 2 --zero 3 --recompute full",
    ],
)
def test_without_expert_parallelism_the_host_waits_only_at_the_end(one_step, flags):
    assert waits(one_step(flags)) == WAITS_OF_ANY_STEP


@pytest.mark.parametrize("dispatch", ["flat", "dedup"])
def test_a_dispatch_waits_once_even_with_two_hops(one_step, nodes_of_two, dispatch):
    step = one_step("--micro-batch 2 --ranks 4 --ep 4 --dispatch", dispatch, cluster=nodes_of_two)
    dispatches = 2 * LAYERS
    assert waits(step) == WAITS_OF_ANY_STEP + dispatches
    assert step["kernel", "FindHolders"] == dispatches * (2 if dispatch == "dedup" else 1)


def test_a_gpu_without_a_grouped_gemm_waits_once_a_layer(one_step, monkeypatch):
    monkeypatch.setenv("CARAVAN_EMULATED_SM", "80")
    assert waits(one_step("--micro-batch 16")) == WAITS_OF_ANY_STEP + LAYERS


def test_whole_sequences_take_cudnn_and_all_else_flash_attention(one_step, tmp_path):
    def library(*flags, **keys):
        step = one_step("--micro-batch 16", *flags, **keys)
        assert waits(step) == WAITS_OF_ANY_STEP
        assert list(of_kind(step, "attention").values()) == [LAYERS, LAYERS]
        return " ".join(of_kind(step, "attention"))

    chats = write_lines(tmp_path / "chats.jsonl", [{"messages": chat} for chat in make_chats(40)])
    assert "cudnn" in library()
    assert "flash" in library("--deterministic")
    assert "flash" in library(use_sliding_window=True, sliding_window=5)
    assert "flash" in library(data=chats)


def test_gathered_layers_do_not_pile_up_under_zero_3(train, emulated):
    def peak(layers):
        keys = {"num_hidden_layers": layers, "mlp_only_layers": list(range(layers)), "intermediate_size": 2048}
        return train(emulated, "--steps 2 --ranks 2 --zero 3 --recompute full", **keys)[-1]["peak_memory_bytes"]

    # A layer's shard of master weights, gradients and moments. Its gathered weights would add a quarter.
    state = 3 * 32 * 2048 * 16 / 2
    assert (peak(9) - peak(3)) / 6 == pytest.approx(state, rel=0.1)


@pytest.mark.parametrize("layout", ["--tp 2", "--ep 2 --dispatch flat", "--ep 2 --dispatch dedup"])
def test_the_predicted_peak_of_memory_is_a_little_above_the_runs(emulated, tmp_path, layout):
    keys = {"hidden_size": 128, "head_dim": 64, "num_experts": 16, "num_experts_per_tok": 8, "num_hidden_layers": 2}
    (tmp_path / "config.json").write_text(json.dumps(MODEL | keys))
    files = [tmp_path / "config.json", "--data", TEXT, "--out", tmp_path / "out", "--cluster dgx-h100"]
    result = answer("train", *files, "--steps 1 --seq 64 --global-batch 16 --micro-batch 8 --ranks 2", layout)
    [step] = read_lines(tmp_path / "out/metrics.jsonl")
    assert 0.98 < result["predicted"]["peak_allocated_bytes"] / step["peak_memory_bytes"] < 1.12


def test_a_run_repeats_bit_for_bit(train, gpu):
    def figures():
        steps = train(gpu, "--steps 4 --ranks 4 --pp 2 --ep 2 --micro-batch 2 --dispatch dedup --deterministic")
        return [(step["loss"], step["grad_norm"]) for step in steps]

    assert figures() == figures()


def test_the_probe_of_emulated_gpus_gives_a_cluster_to_train_on(emulated, tmp_path):
    found = answer("probe --device cuda --ranks 2 -o", tmp_path / "gpus.toml")
    assert found["collectives"]
    assert "grouped_gemm = true" in (tmp_path / "gpus.toml").read_text()
    files = ["--data", TEXT, "--out", tmp_path / "out", "--cluster", tmp_path / "gpus.toml"]
    assert "in bf16" in run("train tiny-moe", *files, "--steps 1 --seq 8 --global-batch 2 --ranks 2").stderr


@pytest.mark.parametrize(("precision", "peak"), [("bf16", "989 TFLOP/s"), ("fp32", "67 TFLOP/s")])
def test_a_probed_h100_keeps_its_data_sheets_peak(emulated, tmp_path, monkeypatch, precision, peak):
    monkeypatch.setenv("CARAVAN_EMULATED_NAME", "NVIDIA H100 80GB HBM3")
    run("probe --device cuda --ranks 1 --quick --precision", precision, "-o", tmp_path / "gpu.toml")
    assert f'{precision} = "{peak}"' in (tmp_path / "gpu.toml").read_text()


def test_accept_passes_what_is_exact_and_names_a_spoiled_gpu(emulated, tmp_path):
    words = ["accept --device cuda --ranks 2 --memory-test 2MiB --inject memory:1 --storage", tmp_path]
    checks = {check["name"]: check for check in answer(*words, code=1)["checks"]}
    for name in ("gemm_checksum", "gemm_agreement", "training_loss", "checkpoint_restore"):
        assert checks[name]["status"] == "pass"
    assert checks["memory_pattern"]["status"] == "fail"
    assert "rank 1 on" in checks["memory_pattern"]["detail"]
