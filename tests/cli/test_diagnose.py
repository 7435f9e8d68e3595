import gzip
import json
import resource
import subprocess

import pytest
from driver import SHARED, answer, command, needs_shared, refusal, run

LLAMA = "--cluster dgx-h100 --gpus 16 --seq 4096 --global-batch 64 --framework megatron --tp 2 --zero 1"
ARGUMENTS = {
    "bf16": True,
    "world_size": 16,
    "seq_length": 4096,
    "global_batch_size": 64,
    "micro_batch_size": 1,
    "tensor_model_parallel_size": 2,
    "expert_tensor_parallel_size": 2,
    "sequence_parallel": True,
    "use_distributed_optimizer": True,
    "recompute_granularity": None,
    "num_experts": None,
    "num_layers": 32,
    "hidden_size": 4096,
    "ffn_hidden_size": 14336,
    "num_attention_heads": 32,
    "group_query_attention": True,
    "num_query_groups": 8,
    "padded_vocab_size": 128256,
    "swiglu": True,
    "add_bias_linear": False,
    "normalization": "RMSNorm",
    "position_embedding_type": "rope",
    "hidden_dropout": 0.0,
    "untie_embeddings_and_output_weights": True,
}
TITAN_BANNER = """\
Building 2-D device mesh with ['dp_shard', 'tp'], [8, 2]
Building llama3 8B with TransformerModelArgs(dim=4096)
Applied full activation checkpointing to the model
Trainer is initialized with local batch size 2, global batch size 16, sequence length 8192, total steps 90
"""


def dump(**changes):
    lines = (f"  {key} {'.' * (48 - len(key))} {value}\n" for key, value in (ARGUMENTS | changes).items())
    return "------ arguments ------\n" + "".join(lines)


def steps(*times, start=1):
    return "".join(
        f" iteration {number:8}/ 900 | elapsed time per iteration (ms): {time} | lm loss: 7.5E+00 |\n"
        for number, time in enumerate(times, start)
    )


def titan_step(number, rate, second=0):
    return (
        f"[rank0]:[titan] 2026-01-31 23:{second // 60:02}:{second % 60:02},250 - INFO - \x1b[31mstep: {number:2}  "
        f"\x1b[32mloss: 8.1  memory: 40.00GiB(50.00%)  \x1b[34mtps: {rate:,}  mfu: 25.00%\x1b[39m\n"
    )


MEGATRON = dump() + steps(60000.0, 4000.0, 2010.0, 2000.0, 1990.0)


@pytest.fixture
def log(tmp_path):
    def write(content):
        path = tmp_path / "train.log"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


def origins(result):
    return {row["flag"]: (row["value"], row["from"]) for row in result["inputs"]}


def test_megatrons_arguments_give_the_same_prediction_as_the_flags(log):
    result = answer("diagnose", log(MEGATRON), "--cluster dgx-h100")
    plan = answer("estimate llama-3.1-8b", LLAMA)
    assert result["predicted"] == {key: plan[key] for key in result["predicted"]}
    model = answer("model llama-3.1-8b --seq 4096")
    share = 64 * 4096 / 2.0 / 16 / 989e12
    assert result["measured"]["step_time_s"] == 2.0
    assert result["measured"]["mfu"] == pytest.approx(share * model["flops_per_token"])
    assert result["measured"]["unmasked_mfu"] == pytest.approx(share * model["unmasked_flops_per_token"])
    assert result["unexplained_s"] == pytest.approx(2.0 - plan["step_time_s"])


def test_a_saved_model_has_the_logged_shape(log, tmp_path):
    text = dump(num_experts=8, moe_router_topk=2, padded_vocab_size=32000) + steps(1.0)
    run("diagnose", log(text), "--save-model", tmp_path / "model.toml")
    assert answer("model", tmp_path / "model.toml")["parameters"] == answer("model mixtral-8x7b")["parameters"]


def test_flags_override_the_log(log):
    result = answer("diagnose", log(MEGATRON), "--cluster dgx-h100 --nodes 4 --tp 4 --no-sequence-parallel")
    layout = result["predicted"]["layout"]
    assert (layout["tp"], layout["dp"], layout["sequence_parallel"]) == (4, 8, False)
    found = origins(result)
    assert [found[flag] for flag in ("--tp", "--seq", "--pp")] == [("4", "flag"), ("4096", "log"), ("1", "assumed")]


def test_a_typed_skew_displaces_the_logs_routing(log):
    path = log(dump(num_experts=8, moe_router_force_load_balancing=True) + steps(1.0))
    assert origins(answer("diagnose", path))["--routing"] == ("balanced", "log")
    assert "--routing" not in origins(answer("diagnose", path, "--routing-skew 1.5"))


@pytest.mark.parametrize("size", [10**8, 2**32 + 1])
def test_a_logged_count_out_of_range_is_named_and_can_be_overridden(log, size):
    path = log(dump(micro_batch_size=size) + steps(1.0))
    assert "by micro_batch_size it is not" in refusal("diagnose", path)
    assert origins(answer("diagnose", path, "--micro-batch 2"))["--micro-batch"] == ("2", "flag")


def test_an_unknown_recomputation_is_noted(log):
    result = answer("diagnose", log(dump(recompute_granularity="partial") + steps(1.0)))
    assert "--recompute" not in origins(result)
    assert any("'partial'" in note for note in result["notes"])


def test_the_batch_follows_from_the_logs_tokens_and_the_sequence(log):
    path = log(json.dumps({"step": 1, "step_time_s": 2.0, "tokens_per_s": 512.0, "loss": 1.0}) + "\n")
    assert origins(answer("diagnose", path, "--seq 128"))["--global-batch"] == ("8", "log")
    assert "must divide the log's 1024 tokens" in refusal("diagnose", path, "--seq 100")


def test_step_times_alone_are_measured_and_the_missing_flags_named(log):
    path = log(steps(9000.0, 500.0, 500.0))
    result = answer("diagnose", path)
    assert (result["measured"]["step_time_s"], result["measured"]["mfu"], result["predicted"]) == (0.5, None, None)
    assert "give --model, --gpus, --global-batch." in run("diagnose", path, "--cluster dgx-h100 --seq 8").stdout


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\u00a0"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-16-be"),
        lambda text: "".join(f"node-3: \x1b[1;32m[rank 7] {line}\x1b[0m\n" for line in text.splitlines()),
        lambda text: "".join(line * 3 for line in text.splitlines(keepends=True)),
        lambda text: text.replace("|\n", "|"),
        lambda text: text.replace("2000.0", "2,000.0/5,000.0"),
        lambda text: "x" * 3_000_000 + "\n" + text,
        lambda text: text + steps(2500.0, start=6).split("00.0")[0],
        lambda text: text + dump(seq_length=8),
        lambda text: dump(seq_length=8) + steps(*[7.0] * 20) + text,
        lambda text: text + dump() + steps(70000.0, 5000.0, 2000.0, start=4),
    ],
)
def test_the_form_of_a_log_does_not_change_the_answer(log, rewrite):
    measured = answer("diagnose", log(rewrite(MEGATRON)))["measured"]
    assert (measured["step_time_s"], measured["tokens_per_s"], measured["spikes"]["count"]) == (2.0, 64 * 2048, 0)


def test_a_pipe_larger_than_the_memory_is_read():
    def limit():
        resource.setrlimit(resource.RLIMIT_DATA, (32 << 20, 32 << 20))

    if subprocess.run(command("--version"), preexec_fn=limit, capture_output=True, check=False).returncode:
        pytest.skip("a sanitizer needs more memory than the limit")
    text = b"x" * (48 << 20) + b"\n" + MEGATRON.encode()
    done = subprocess.run(command("diagnose - --json"), input=text, preexec_fn=limit, capture_output=True, check=True)
    assert json.loads(done.stdout)["measured"]["step_time_s"] == 2.0


def test_timers_of_steps_are_kept_and_those_of_the_start_are_not(log):
    timers = "(min, max) time across ranks (ms):\n    batch-generator ..........: (10.00, 600.00)\n"
    text = dump() + "    load-checkpoint .....: (9.00, 9.00)\n" + "".join(steps(2e3, start=n) + timers for n in (1, 2))
    result = answer("diagnose", log(text))
    assert result["measured"]["timers"] == [{"name": "batch-generator", "time_s": 0.6}]
    assert "30% of a step spent on fetching data" in result["findings"][0]


def test_memory_beyond_the_device_questions_the_cluster(log):
    rank = "[Rank {}] memory (MB) | allocated: 1.0 | max allocated: 2.0 | reserved: 3.0 | max reserved: {}"
    result = answer("diagnose", log(MEGATRON + rank.format(0, 4.0) + rank.format(1, 102400.0)), "--cluster dgx-h100")
    assert result["measured"]["peak_reserved_bytes"] == 100 << 30
    assert "check --cluster" in " ".join(result["findings"])


def test_torchtitans_rate_becomes_a_step_time(log):
    ranks = (titan_step(1, 100) + titan_step(10, 4096, 18) + titan_step(20, 4096, 38)) * 2
    result = answer("diagnose", log(TITAN_BANNER + ranks), "--cluster dgx-h100")
    measured, layout = result["measured"], result["predicted"]["layout"]
    assert (measured["step_time_s"], measured["reports"], measured["logged_mfu"]) == (2.0, 2, 0.25)
    assert (layout["tp"], layout["dp"], layout["micro_batch"], layout["recompute"]) == (2, 8, 2, "full")
    assert origins(result)["--model"] == ("llama-3.1-8b", "log")


def test_torchtitan_without_its_banner_needs_timestamps_or_flags(log):
    path = log(titan_step(10, 4096, 50) + titan_step(20, 4096, 80))
    assert answer("diagnose", path)["measured"]["step_time_s"] == 3.0
    wrong_batch = answer("diagnose", path, "--gpus 1 --seq 4096 --global-batch 1")
    assert "By the timestamps a step takes 3" in wrong_batch["findings"][0]
    assert "give --gpus, --global-batch" in refusal("diagnose", log(titan_step(10, 4096)), "--seq 8")


def test_a_caravan_run_is_read_from_its_folder(tmp_path):
    lines = [
        json.dumps({"step": step, "predicted_step_time_s": 9, "step_time_s": time, "tokens_per_s": 1024 / time})
        for step, time in enumerate([3, 0.25, 0.25], 1)
    ]
    (tmp_path / "metrics.jsonl").write_text("\n".join(lines) + '\n{"step":4,"step_time_s":1')
    result = answer("diagnose", tmp_path, "--seq 64")
    assert (result["format"], result["measured"]["step_time_s"], result["measured"]["reports"]) == ("caravan", 0.25, 2)
    assert origins(result)["--global-batch"] == ("16", "log")


@pytest.mark.parametrize(
    ("content", "cause"),
    [("\n", "is empty"), ("hello\n", "--step-time"), (dump(), "no finished step"), (gzip.compress(b"x"), "zcat")],
    ids=["empty", "unknown", "no-step", "compressed"],
)
def test_a_log_without_steps_is_refused_with_the_cause(log, content, cause):
    assert cause in refusal("diagnose", log(content))


def test_the_better_layout_is_the_planners_best():
    result = answer("diagnose --step-time 9s --model llama-3.1-8b", LLAMA, "--recompute full")
    best = answer("plan llama-3.1-8b", LLAMA.split("--tp")[0], "--top 1")["plans"][0]
    assert result["better"]["plan"] == {key: best[key] for key in result["better"]["plan"]}
    assert {"argument": "--recompute-granularity", "old": "full", "new": None} in result["changes"]
    assert result["better"]["gain"] == pytest.approx(result["predicted"]["step_time_s"] / best["step_time_s"] - 1)
    assert result["within_range"] is False


SLOW_EXPERTS = {
    "world_size": 64,
    "global_batch_size": 256,
    "num_experts": 64,
    "moe_router_topk": 8,
    "ffn_hidden_size": 1024,
    "expert_model_parallel_size": 16,
    "expert_tensor_parallel_size": 1,
    "moe_token_dispatcher_type": "alltoall",
    "moe_grouped_gemm": True,
    "moe_permute_fusion": False,
    "overlap_grad_reduce": True,
    "tp_comm_overlap": False,
    "overlap_moe_expert_parallel_comm": False,
}


@pytest.mark.parametrize(
    ("cause", "argument", "mended"),
    [
        ("Permute fusion is off", "--moe-permute-fusion", {"moe_permute_fusion": True}),
        ("tensor parallelism are not overlapped", "--tp-comm-overlap", {"tp_comm_overlap": True}),
        ("all-to-all", "--overlap-moe-expert-parallel-comm", {"overlap_moe_expert_parallel_comm": True}),
        ("the alltoall dispatcher", "--moe-flex-dispatcher-backend", {"moe_token_dispatcher_type": "flex"}),
    ],
)
def test_a_cause_that_the_log_prints_is_named_with_its_cost_and_its_argument(log, cause, argument, mended):
    result = answer("diagnose", log(dump(**SLOW_EXPERTS) + steps(9e3)), "--cluster dgx-h100")
    (setting,) = [one for one in result["faster_settings"] if argument in [c["argument"] for c in one["changes"]]]
    after = answer("diagnose", log(dump(**SLOW_EXPERTS | mended) + steps(9e3)), "--cluster dgx-h100")
    assert setting["step_time_s"] == pytest.approx(after["predicted"]["step_time_s"])
    assert any(cause in finding and argument in finding for finding in result["findings"])
    assert argument not in " ".join(after["findings"])


def test_a_rack_without_graphs_or_grouped_gemm_is_told_so(log):
    slow = {"moe_grouped_gemm": False, "cuda_graph_impl": "none"}
    path = log(dump(**SLOW_EXPERTS | slow) + steps(9e3))
    findings = " ".join(answer("diagnose", path, "--cluster gb200-nvl72")["findings"])
    assert "Grouped GEMM is off" in findings
    assert "no CUDA graphs" in findings


@pytest.mark.parametrize("flags", ["--precision bf16", "--pp 4", "--framework generic"])
def test_what_the_log_says_yields_to_a_flag_that_it_cannot_go_with(log, flags):
    own = {"fp8": "hybrid", "fp8_recipe": "delayed", "cross_entropy_loss_fusion": False}
    own |= {"pipeline_model_parallel_size": 2, "decoder_last_pipeline_num_layers": 12}
    path = log(dump(**own) + steps(9e3))
    assert answer("diagnose", path, "--cluster dgx-h100")["predicted"]["layout"]["layers_per_chunk"] == [20, 12]
    assert answer("diagnose", path, "--cluster dgx-h100", flags)["predicted"]


def test_an_uncompiled_torchtitan_run_is_told_so(log):
    compiled = "Compiling each TransformerBlock with torch.compile\n"
    slow, fast = (
        answer("diagnose", log(TITAN_BANNER + line + titan_step(10, 4096)), "--cluster dgx-h100")
        for line in ("", compiled)
    )
    (setting,) = [one for one in slow["faster_settings"] if one["flags"] == "--compile"]
    assert setting["step_time_s"] == pytest.approx(fast["predicted"]["step_time_s"])
    assert "not compiled" in " ".join(slow["findings"])


NEMO_2 = """\
[NeMo I 2025-06-18 16:01:44 nemo_logging:393] Rank 0 has tensor model parallel group: [0, 1]
[NeMo I 2025-06-18 16:01:44 nemo_logging:393] Rank 0 has pipeline model parallel group: [0]
All distributed processes registered. Starting with 16 processes
[NeMo I 2025-06-18 16:01:45 num_microbatches_calculator:228] setting number of microbatches to constant 4
""" + "".join(
    f"Training epoch 0, iteration {step}/49 | lr: 7.4e-06 | global_batch_size: 64 | global_step: {step} | "
    f"reduced_train_loss: 11.9 | train_step_timing in s: {time} | consumed_samples: 64\n"
    for step, time in enumerate([30, 2, 2])
)
NEMO_1 = """\
    ************** Experiment configuration ***********
    trainer:
      devices: 8
      num_nodes: 2
      precision: bf16
    model:
      micro_batch_size: 2
      global_batch_size: 64
      tensor_model_parallel_size: 2
      encoder_seq_length: 4096
      fp8: false
""" + "".join(
    f"Epoch 0: :  4%| | {step + 1}/50 [00:47<49:46, reduced_train_loss=10.60, global_step={step}.000, "
    f"consumed_samples=64.00, train_step_timing in s={time}]\r" * 2
    for step, time in enumerate(["30.00", "2.000", "2.000"])
)
BRIDGE = """\
Configuration Summary (Non-Default Values vs Megatron Core)
[model] Non-default values (vs Mcore TransformerConfig):
  bf16: True  (Mcore default: False)
  ffn_hidden_size: 14336  (Mcore default: None)
  gated_linear_unit: True  (Mcore default: False)
  hidden_size: 4096  (Mcore default: 0)
  num_attention_heads: 32  (Mcore default: 0)
  num_layers: 32  (Mcore default: 0)
  num_query_groups: 8  (Mcore default: None)
  recompute_granularity: 'full'  (Mcore default: None)
  tensor_model_parallel_size: 2  (Mcore default: 1)
[train]:
  global_batch_size: 64
  micro_batch_size: 2
[dataset]:
  sequence_length: 4096
""" + steps(30000.0, 2000.0, 2000.0)
BRIDGE_YAML = """\
------- Task Configuration -------
data_parallel_size: 8
model:
  recompute_granularity: selective
  recompute_modules:
  - layernorm
  - mlp
  seq_length: 4096
  tensor_model_parallel_size: 2
train:
  global_batch_size: 64
  micro_batch_size: 2
""" + steps(30000.0, 2000.0, 2000.0)


@pytest.mark.parametrize("prefix", ["", " 0: [default0]:"])
@pytest.mark.parametrize(
    ("text", "kind", "more"),
    [
        (NEMO_2, "nemo", {"--gpus": "16"}),
        (NEMO_1, "nemo", {"--gpus": "16", "--seq": "4096", "--precision": "bf16"}),
        (BRIDGE, "megatron-bridge", {"--model": "llama-3.1-8b", "--seq": "4096", "--recompute": "full"}),
        (BRIDGE_YAML, "megatron-bridge", {"--gpus": "16", "--recompute-modules": "layernorm,mlp"}),
    ],
    ids=["nemo-2", "nemo-1", "bridge", "bridge-yaml"],
)
def test_nemo_and_megatron_bridge(log, prefix, text, kind, more):
    result = answer("diagnose", log("".join(prefix + line for line in text.splitlines(keepends=True))))
    assert (result["format"], result["measured"]["step_time_s"], result["measured"]["reports"]) == (kind, 2.0, 2)
    expected = {"--framework": "megatron", "--tp": "2", "--global-batch": "64", "--micro-batch": "2"} | more
    assert {flag: origins(result)[flag][0] for flag in expected} == expected


def trainer_state(timed=False, finished=False, indent=2):
    history = [{"loss": 1.5, "step": step, "num_tokens": step * 64 * 512.0} for step in (10, 20, 30)]
    for entry, runtime in zip(history, (50.0, 70.0, 90.0), strict=True):
        entry |= {"train_runtime": runtime} if timed else {}
    history.append({"eval_loss": 1.4, "eval_runtime": 7.0, "step": 30})
    if finished:
        rates = {"train_steps_per_second": 0.333, "train_samples_per_second": 21.333}
        history.append({"step": 30, "train_loss": 1.5, "train_runtime": 90.0} | rates)
    return json.dumps({"global_step": 30, "log_history": history, "train_batch_size": 2}, indent=indent, sort_keys=True)


@pytest.mark.parametrize("indent", [2, None])
@pytest.mark.parametrize(("timed", "time"), [(True, 2.0), (False, 3.0)])
def test_a_trainer_state_is_a_run_of_trl(tmp_path, indent, timed, time):
    (tmp_path / "trainer_state.json").write_text(trainer_state(timed, finished=True, indent=indent))
    result = answer("diagnose", tmp_path, "--model qwen3-0.6b --cluster dgx-h100 --gpus 8")
    assert (result["format"], result["measured"]["step_time_s"]) == ("transformers", time)
    flags = "--framework trl --seq 512 --global-batch 64 --micro-batch 2"
    plan = answer("estimate qwen3-0.6b --cluster dgx-h100 --gpus 8", flags)
    assert result["predicted"]["step_time_s"] == plan["step_time_s"]


def test_a_trainer_state_without_times_says_how_to_get_them(log):
    path = log(trainer_state())
    assert "include_num_input_tokens_seen" in refusal("diagnose", path, "--gpus 8 --seq 512 --global-batch 64")
    assert answer("diagnose", path, "--step-time 2s")["measured"]["tokens_per_s"] == 64 * 256


@pytest.mark.parametrize("ratio", [0.75, 1.02, 3])
def test_a_calibrated_cluster_reproduces_the_run(tmp_path, ratio):
    time = ratio * answer("estimate llama-3.1-8b", LLAMA)["step_time_s"]
    path = tmp_path / "cluster.toml"
    result = answer("diagnose --model llama-3.1-8b --step-time", time, LLAMA, "-o", path)
    again = answer("estimate llama-3.1-8b", LLAMA, "--cluster", path)
    assert again["step_time_s"] == pytest.approx(time, rel=1e-3)
    assert again["mfu"] == pytest.approx(result["measured"]["mfu"], rel=1e-3)
    assert result["within_range"] == (ratio == 1.02)


@pytest.mark.parametrize(("time", "cause"), [("0.1", "faster than the peak"), ("1h", "times slower"), ("0", "1.00 us")])
def test_an_implausible_calibration_is_refused(tmp_path, time, cause):
    assert cause in refusal("diagnose --model llama-3.1-8b --step-time", time, LLAMA, "-o", tmp_path / "cluster.toml")
    assert not list(tmp_path.iterdir())


def test_the_log_is_never_overwritten(log):
    path = log(MEGATRON)
    assert "overwrite" in refusal("diagnose", path, "--cluster dgx-h100 -o", path)


@needs_shared
@pytest.mark.parametrize(
    ("name", "flags", "kind", "time", "model"),
    [
        ("megatron_2021_tp4_pp4", "", "megatron-lm", 1.38, "(described)"),
        ("megatron_deepspeed", "", "megatron-deepspeed", 75.2, "(described)"),
        ("megatron_mi325x", "", "megatron-lm", 19.02, "llama-3.1-70b"),
        ("megatron_primus_mixtral_64gpu", "", "primus", 3.06, "mixtral-8x7b"),
        ("torchtitan_llama3_8b_32xh100", "--gpus 32 --seq 8192 --global-batch 32", "torchtitan", 8192 / 6785, None),
    ],
)
def test_real_logs(name, flags, kind, time, model):
    result = answer("diagnose", SHARED / f"data/samples/train/{name}.log", flags)
    assert (result["format"], origins(result).get("--model", [None])[0]) == (kind, model)
    assert result["measured"]["step_time_s"] == pytest.approx(time, rel=0.002)
