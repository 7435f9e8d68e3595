"""The launch for torchtitan, written and read back. tests/exports holds what needs the framework."""

import ast
import random

import pytest
from driver import ROOT, answer, refusal, run
from plans import JOB, changed_preset, export, save

PLANNED = f"{JOB} --framework torchtitan"
ON_BLACKWELL = "--cluster dgx-b200"
LACKED = {"glm-5", "gpt3-175b", "llama-4-maverick", "llama-4-scout", "minimax-m2.5", "olmoe-1b-7b"}
PRESETS = sorted({path.stem for path in (ROOT / "presets/models").iterdir()} - LACKED)


def read(tmp_path, text, *flags, name="launch.py", code=(0, 3)):
    (tmp_path / name).write_text(text)
    return answer("estimate --cluster dgx-h100 --gpus 64 --from", tmp_path / name, *flags, code=code)


def launch(tmp_path, *flags):
    return export(tmp_path, "torchtitan", *flags, job=PLANNED)["text"]


def assert_round_trip(tmp_path, machines):
    planned = answer("estimate --plan", tmp_path / "plan.json", code=(0, 3))
    text = run("export", tmp_path / "plan.json", "--to torchtitan").stdout
    ast.parse(text)
    (tmp_path / "launch.py").write_text(text)
    found = answer("estimate --from", tmp_path / "launch.py", machines, code=(0, 3))
    assert found["launch"]["unread"] == []
    for key in ("layout", "software", "job", "peak_allocated_bytes"):
        assert found[key] == planned[key]
    assert found["step_time_s"] == pytest.approx(planned["step_time_s"])


@pytest.mark.parametrize("model", PRESETS)
def test_the_pick_for_a_preset_reads_back_as_itself(tmp_path, model):
    pick = random.Random(model).choice
    cluster, precision = pick([("dgx-h100", "bf16"), ("dgx-b200", "bf16"), ("dgx-b200", "fp8")])
    machines = f"--cluster {cluster} --gpus {512 if answer('model', model)['parameters'] > 1e11 else pick([16, 64])}"
    flags = f"--framework torchtitan --precision {precision}" + " --no-mtp" * model.startswith("qwen3.5")
    run("plan", model, machines, flags, "-o", tmp_path / "plan.json")
    assert_round_trip(tmp_path, machines)


@pytest.mark.parametrize(
    "flags",
    [
        "llama-3.1-8b --tp 2 --cp 2 --pp 2 --vpp 4 --recompute selective --loss-chunks 4",
        "llama-3.1-8b --zero 0 --pp 4 --schedule gpipe --precision fp32",
        "llama-3.1-8b --zero 2 --tp 8 --pp 8 --no-sequence-parallel",
        "llama-3.1-8b --zero 3 --tp 8 --pp 8 --no-tp-overlap",
        "llama-3.1-8b --zero 0 --tp 8 --pp 8",
        "llama-3.1-8b --zero 3 --shard-degree 1",
        "llama-3.1-8b --offload optimizer --recompute full --state-precision bf16 --no-compile --token-size 2B",
        "llama-3.1-8b --method lora --lora-rank 4 --lora-targets q_proj,k_proj,v_proj --micro-batch 2",
        "qwen3-8b --pp 4 --schedule zb-v --cp 2 --cp-comm all-to-all",
        f"qwen3-8b --precision nvfp4 {ON_BLACKWELL}",
        "mixtral-8x7b --pp 4 --ep 8 --schedule dualpipe-v --layers-per-chunk 3,5,5,5,5,5,4,0 --routing balanced",
        "qwen3-30b-a3b --ep 8 --shard-degree 16 --zero 2 --optimizer muon --routing-skew 1.5",
        "qwen3-30b-a3b --ep 8 --method lora",
        "gpt-oss-20b --cp 2 --ep 8",
        "deepseek-v2 --ep 32 --dispatch deepep",
        f"deepseek-v3 --ep 64 --dispatch hybridep --precision fp8 {ON_BLACKWELL}",
    ],
)
def test_every_setting_reads_back(tmp_path, flags):
    machines = f"{ON_BLACKWELL if ON_BLACKWELL in flags else '--cluster dgx-h100'} --gpus 64"
    save(tmp_path, flags.replace(ON_BLACKWELL, ""), job=PLANNED.replace("--cluster dgx-h100 --gpus 64", machines))
    assert_round_trip(tmp_path, machines)


@pytest.mark.parametrize(
    "model", ["llama-3.1-8b", "mixtral-8x7b", "gpt-oss-20b", "kimi-k2", "qwen3.5-35b-a3b --no-mtp"]
)
def test_a_plan_made_from_a_launch_exports_the_same_model(tmp_path, model):
    first = launch(tmp_path, model)
    read(tmp_path, first, "-o", tmp_path / "again.json")
    second = run("export", tmp_path / "again.json", "--to torchtitan").stdout
    assert len({text[text.index("def model_config") : text.index("def plan")] for text in (first, second)}) == 1


def test_an_edit_of_the_launch_is_followed(tmp_path):
    text = launch(tmp_path, "qwen3-30b-a3b --ep 8")
    for old, new in [("expert_parallel_degree=8", "expert_parallel_degree=2 * 2"), ("n_layers=48", "n_layers=6")]:
        text = text.replace(old, new)
    model = changed_preset(tmp_path / "model", "qwen3-30b-a3b", num_hidden_layers=6)
    expected = answer("estimate", model, PLANNED, "--ep 4")
    assert read(tmp_path, text)["step_time_s"] == pytest.approx(expected["step_time_s"])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("llama-3.1-8b --precision fp8", "only MXFP8 and NVFP4, on Blackwell"),
        ("llama-3.1-8b --tp 2 --method lora --tp-overlap", "async TP with LoRA; plan again with --no-tp-overlap"),
        ("llama-3.1-8b --tp 2 --optimizer muon", "Muon with --tp"),
        ("llama-3.1-8b --cp 2 --cp-comm ring", "--cp-comm ring"),
        ("llama-3.1-8b --cp 16 --cp-comm all-to-all", "does not divide the heads"),
        ("llama-3.1-8b --cp 64", "multiple of 128"),
        ("llama-3.1-8b --cp 2 --zero 0", "always shards"),
        ("llama-3.1-8b --loss-chunks 3", "--loss-chunks 1"),
        ("llama-3.1-8b --pp 2 --layers-per-chunk 32,0 --method lora", "a chunk that has no layer"),
        ("gpt-oss-20b --cp 2 --cp-comm all-to-all", "sinks"),
        ("qwen3-30b-a3b --ep 8 --dispatch allgather", "--dispatch alltoall"),
        ("qwen3-30b-a3b --method lora --lora-rank 4", "multiple of 8"),
        ("mixtral-8x7b --method lora", "weights of a mixtral model"),
        ("deepseek-v3 --method lora", "latent attention"),
        ("qwen3.5-35b-a3b", "--no-mtp"),
    ],
)
def test_what_torchtitan_would_stop_at_is_refused(tmp_path, flags, cause):
    assert cause in refusal("export", save(tmp_path, flags, job=PLANNED), "--to torchtitan")


def test_tp_must_divide_the_vocabulary(tmp_path):
    model = changed_preset(tmp_path / "model", "qwen3-8b", vocab_size=151669)
    assert "vocabulary" in refusal("export", save(tmp_path, model, "--tp 2", job=PLANNED), "--to torchtitan")


@pytest.mark.parametrize("flags", ["--optimizer muon", "--method lora", "--seq 65536 --cp-comm ring"])
def test_a_search_keeps_to_what_exports(tmp_path, flags):
    machines = "--cluster dgx-h100 --gpus 64"
    run("plan llama-3.1-70b --framework torchtitan", machines, flags, "-o", tmp_path / "plan.json")
    run("export", tmp_path / "plan.json", "--to torchtitan")


def test_weights_are_loaded_when_there_are_some_or_adapters_need_them(tmp_path):
    model = changed_preset(tmp_path / "model", "qwen3-8b")
    assert "initial_load_in_hf=True" not in launch(tmp_path, model)
    assert "initial_load_in_hf=True" in launch(tmp_path, model, "--method lora")
    (model / "model.safetensors").touch()
    assert "initial_load_in_hf=True" in launch(tmp_path, model)
    changed_preset(model, "qwen3-8b", quantization_config={"quant_method": "awq"})
    assert "quantized weights" in refusal("export", save(tmp_path, model, job=PLANNED), "--to torchtitan")


MODULE = """
import os
from dataclasses import replace
from torchtitan.config import transform
from torchtitan.distributed.activation_remat import FullActivationRematConfig as Full
from torchtitan_recipes.models.llama3 import llama3_8b

SEQ = 4 * 1024


def spread(config, tp, shards=None):
    if shards is None:
        shards = 8
    degrees = config.parallelism
    degrees.tensor_parallel_degree = tp
    degrees.data_parallel_shard_degree = shards
    degrees.data_parallel_replicate_degree = 64 // tp // shards


def mine():
    config = llama3_8b(seq_len=SEQ)
    spread(config, tp=2)
    config.training = replace(config.training, num_tokens_per_microbatch_per_dp_rank=2 * SEQ, steps=10)
    config.activation_remat = Full()
    config.optim.optimizer.optimizers[0].lr = 1e-5
    MORE
    return config
"""


def test_a_users_module_is_followed_through_its_functions(tmp_path):
    found = read(tmp_path, MODULE.replace("MORE", "config.metrics.log_freq = 1"))
    flags = "--tp 2 --shard-degree 8 --micro-batch 2 --recompute full --no-tp-overlap --loss-chunks 8"
    expected = answer("estimate llama-3.1-8b", PLANNED.replace("256", "64"), flags)
    assert found["launch"]["unread"] == []
    assert (found["layout"], found["step_time_s"]) == (expected["layout"], expected["step_time_s"])


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("config.parallelism.context_parallel_degree = int(os.environ['CP'])", "context_parallel_degree"),
        ("config.parallelism.fsdp_symm_mem_scope = 'all'", "fsdp_symm_mem_scope"),
        ("if os.environ.get('BIG'): config.parallelism.tensor_parallel_degree = 8", "tensor_parallel_degree"),
        ("config.training.dtype = 'bfloat16'", "training.dtype"),
        ("config.model.layers = config.model.layers[:4]", "model.layers"),
        ("for layer in config.model.layers: layer.attention.n_heads = 2", "n_heads"),
        ("config = transform.apply_transforms(config, [Mine()])", "Mine"),
        ("config.override.imports.append('fused')", "override.imports"),
        ("config.optim.optimizer.optimizers[0].amsgrad = True", "amsgrad"),
        ("elsewhere.tune(config)", "elsewhere.tune"),
        ("return config\ndef other():\n    config = llama3_8b(SEQ)", "def mine()"),
    ],
)
def test_what_cannot_be_told_or_priced_is_named(tmp_path, line, named):
    (unread,) = read(tmp_path, MODULE.replace("MORE", line))["launch"]["unread"]
    assert named in unread


def test_a_config_that_starts_from_an_unknown_one_takes_no_defaults(tmp_path):
    (tmp_path / "launch.py").write_text(MODULE.replace("llama3_8b", "llama9").replace("MORE", ""))
    assert "give MODEL, --seq" in refusal("estimate --cluster dgx-h100 --gpus 64 --from", tmp_path / "launch.py")


JOB_FILE = """
[model]
name = "llama3"
flavor = "70B"
converters = ["float8"]
[optimizer]
name = "AdamW"
lr = 1e-4
[training]
local_batch_size = 16
seq_len = 8192
[parallelism]
tensor_parallel_degree = 4
pipeline_parallel_degree = 4
pipeline_parallel_microbatch_size = 2
enable_async_tensor_parallel = true
[activation_checkpoint]
mode = "full"
[compile]
enable = true
[quantize.linear.float8]
filter_fqns = ["output"]
"""


def test_a_job_file_of_an_older_release(tmp_path):
    found = read(tmp_path, JOB_FILE, name="job.toml")
    flags = "--tp 4 --pp 4 --micro-batch 2 --layers-per-chunk 20,21,20,19 --recompute full --precision fp8"
    job = "--cluster dgx-h100 --gpus 64 --seq 8192 --global-batch 64 --framework torchtitan --loss-chunks 1"
    expected = answer("estimate llama-3.1-70b", job, flags, "--tp-overlap")
    assert found["launch"]["unread"] == []
    assert (found["layout"], found["step_time_s"]) == (expected["layout"], expected["step_time_s"])


def test_a_job_file_takes_torchtitans_defaults(tmp_path):
    found = read(tmp_path, '[model]\nname = "qwen3"\nflavor = "4B"\n[training]\nfancy = 1\n', name="job.toml")
    assert found["job"] == {"gpus": 64, "seq": 2048, "global_batch": 8 * 64}
    assert (found["layout"]["zero"], found["layout"]["recompute"]) == (3, "selective")
    assert found["software"]["compile"] is False
    assert found["launch"]["unread"] == ["training.fancy = 1"]


def test_advice_is_in_torchtitans_own_fields(tmp_path):
    (tmp_path / "launch.py").write_text(launch(tmp_path, "llama-3.1-8b --tp 8"))
    advice = run("plan --cluster dgx-h100 --gpus 64 --tp 1 --from", tmp_path / "launch.py").stdout
    assert "set parallelism.tensor_parallel_degree to 1, from 8" in advice


@pytest.mark.parametrize(
    "body",
    [
        "def plan():\n    return plan()",
        "def plan():\n    c = Trainer.Config()\n    c.training = c\n    c.loss = c\n    return c",
        "def plan():\n    a = [X()]\n" + "    a = [a, a]\n" * 200 + "    return Trainer.Config(loss=a)",
        "a = 'x'\n" + "a = a + a\n" * 200,
        "def plan():\n    return " + "(" * 100_000,
        "def plan():\n    return Trainer.Config(" + "a + " * 100_000 + ")",
        "def plan():\n    return '''",
    ],
    ids=range(7),
)
def test_a_module_without_end_is_refused(tmp_path, body):
    (tmp_path / "launch.py").write_text(f"import torchtitan\n{body}\n")
    assert "launch.py" in refusal("estimate --cluster dgx-h100 --gpus 64 --from", tmp_path / "launch.py")
