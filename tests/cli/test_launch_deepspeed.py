"""DeepSpeed's configs, written and read, without DeepSpeed."""

import json

import pytest
from driver import ROOT, answer, refusal, run
from plans import assert_same_job, changed_preset, save

CLUSTER = "--cluster dgx-h100 --gpus 16"
JOB = f"{CLUSTER} --seq 2048 --global-batch 64 --framework deepspeed"
MODEL = "llama-3.1-8b --seq 2048"


def estimate(*words):
    return answer("estimate", *words, code=(0, 3))


def written(folder, config):
    path = folder / "ds.json"
    path.write_text(config if isinstance(config, str) else json.dumps(config))
    return path


def assert_reads_back(folder, plan):
    planned = estimate("--plan", plan)
    found = estimate("--from", written(folder, run("export", plan, "--to deepspeed").stdout), CLUSTER)
    assert_same_job(found, planned)


@pytest.mark.parametrize(
    "flags",
    [
        "llama-3.1-8b --zero 0 --no-overlap",
        "llama-3.1-8b --zero 0 --precision fp32 --attention eager",
        "llama-3.1-8b --zero 1 --precision fp16 --gradient-precision fp32 --micro-batch 2",
        "llama-3.1-70b --zero 2 --tp 4 --no-sequence-parallel --offload optimizer --recompute full",
        "qwen3-30b-a3b --zero 1 --ep 8 --routing balanced --token-size 2B",
        "deepseek-v3 --zero 3 --routing-skew 1.5",
    ],
)
def test_a_layout_reads_back(tmp_path, flags):
    assert_reads_back(tmp_path, save(tmp_path, flags, job=JOB))


@pytest.mark.parametrize("model", ["llama-3.1-8b", "llama-3.1-70b", "mixtral-8x7b", "qwen3-30b-a3b", "gpt-oss-20b"])
def test_what_a_search_picks_reads_back(tmp_path, model):
    assert_reads_back(tmp_path, save(tmp_path, model, command="plan", job=JOB))


def test_a_model_that_has_no_name_reads_back(tmp_path):
    config = changed_preset(tmp_path / "llama-3.1-8b", "llama-3.1-8b", num_hidden_layers=3) / "config.json"
    plan = save(tmp_path, config, job=JOB)
    config.unlink()
    assert_reads_back(tmp_path, plan)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("llama-3.1-8b --pp 2", "--pp 1"),
        ("llama-3.1-8b --cp 2", "--cp 1"),
        ("llama-3.1-8b --tp 2", "--no-sequence-parallel"),
        ("llama-3.1-8b --zero 0 --gradient-precision fp32", "--zero 1"),
        ("gpt-oss-20b --ep 2", "AutoEP"),
        ("mixtral-8x7b --ep 2 --dispatch dedup", "--dispatch alltoall"),
    ],
)
def test_what_no_config_can_say_is_refused(tmp_path, flags, cause):
    assert cause in refusal("export", save(tmp_path, flags, job=JOB), "--to deepspeed")


@pytest.mark.parametrize("comment", ["// ZeRO-2\n", "/* ZeRO-2 */"])
def test_a_config_may_start_with_a_comment(tmp_path, comment):
    path = written(tmp_path, {"train_batch_size": 16, "zero_optimization": {"stage": 2}, "bf16": {"enabled": True}})
    job = ("qwen3-0.6b --cluster dgx-h100 --gpus 8 --seq 4096 --from", path)
    plain = estimate(*job)
    path.write_text(comment + path.read_text())
    assert estimate(*job) == plain


def test_what_is_left_out_has_deepspeeds_default(tmp_path):
    found = estimate("--from", written(tmp_path, {"train_batch_size": 64}), MODEL, CLUSTER)
    assert (found["layout"]["zero"], found["layout"]["micro_batch"]) == (0, 4)
    assert (found["software"]["precision"], found["software"]["overlap"]) == ("fp32", False)


@pytest.mark.parametrize(
    ("sizes", "micro_batch", "batch"),
    [
        ({"train_micro_batch_size_per_gpu": 2}, 2, 32),
        ({"train_micro_batch_size_per_gpu": 2, "gradient_accumulation_steps": 3}, 2, 96),
        ({"train_batch_size": 96, "gradient_accumulation_steps": 2}, 3, 96),
        ({"train_micro_batch_size_per_gpu": 1, "tensor_parallel": {"autotp_size": 4}}, 1, 4),
        ({"train_batch_size": 32, "tensor_parallel": {"autotp_size": 4}}, 2, 8),
    ],
)
def test_the_sizes_of_the_batch_give_each_other(tmp_path, sizes, micro_batch, batch):
    found = estimate("--from", written(tmp_path, sizes), MODEL, CLUSTER)
    assert (found["layout"]["micro_batch"], found["job"]["global_batch"]) == (micro_batch, batch)


def test_what_is_auto_must_be_typed(tmp_path):
    config = dict.fromkeys(["train_batch_size", "train_micro_batch_size_per_gpu", "gradient_clipping"], "auto")
    config |= {"bf16": {"enabled": "auto"}, "zero_optimization": {"stage": 3, "reduce_bucket_size": "auto"}}
    path = written(tmp_path, config)
    assert "give MODEL, --seq, --global-batch" in refusal("estimate --from", path, CLUSTER)
    assert "give --micro-batch" in refusal("estimate --from", path, MODEL, CLUSTER, "--global-batch 32")
    found = estimate("--from", path, MODEL, CLUSTER, "--global-batch 32 --micro-batch 2")
    assert (found["layout"]["zero"], found["software"]["precision"], found["launch"]["unread"]) == (3, "bf16", [])


def test_only_what_bears_on_the_cost_is_unread(tmp_path):
    zero = {"stage": 3, "zero_quantized_weights": True, "zero_quantized_gradients": False, "reduce_bucket_size": 2e9}
    zero |= {"offload_param": {"device": "cpu", "pin_memory": True}, "offload_optimizer": {"device": "nvme"}}
    config = {"train_batch_size": 16, "zero_optimization": zero, "steps_per_print": 9, "scheduler": {"type": "X"}}
    found = estimate("--from", written(tmp_path, config), MODEL, CLUSTER)
    assert found["layout"]["offload"] == "optimizer"
    assert {line.split(":")[0].removeprefix("zero_optimization.") for line in found["launch"]["unread"]} == {
        "zero_quantized_weights",
        "reduce_bucket_size",
        "offload_param.device",
        "offload_optimizer.device",
    }


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ('{"train_batch_size": 16,', "ds.json"),
        ({"train_batch_size": "many"}, "must be a number"),
        ({"train_batch_size": 0}, "whole number"),
        ({"train_batch_size": 20}, "not a multiple"),
        ({"train_batch_size": 16, "zero_optimization": {"stage": 7}}, "--zero"),
        ({"train_batch_size": 16, "bf16": {"enabled": True}, "fp16": {"enabled": True}}, "both"),
        ({"train_batch_size": 16, "caravan": {"recompute": "some"}}, "caravan.recompute"),
        ({"train_batch_size": 16, "log_history": []}, "no launch"),
        ((ROOT / "presets/models/qwen3-8b.json").read_text(), "no launch"),
    ],
)
def test_a_bad_config_is_refused(tmp_path, config, cause):
    assert cause in refusal("estimate --from", written(tmp_path, config), MODEL, CLUSTER)


def test_advice_is_in_the_configs_own_keys(tmp_path):
    path = written(tmp_path, {"train_batch_size": 64, "bf16": {"enabled": True}})
    assert "zero_optimization.stage" in run("plan --from", path, MODEL, CLUSTER).stdout
