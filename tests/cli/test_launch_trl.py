"""TRL's launches, written and read, without TRL."""

import ast
import json
import subprocess
import sys
import textwrap

import pytest
from driver import answer, refusal, run
from plans import assert_same_job, changed_preset, save

CLUSTER = "--cluster dgx-h100 --gpus 8"
JOB = f"{CLUSTER} --seq 2048 --global-batch 64 --framework trl"


def estimate(*words):
    return answer("estimate", *words, code=(0, 3))


def written(folder, name, text):
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(text).lstrip("\n"))
    return path


def read(path, flags=CLUSTER):
    """The layout, the software and the job as one, and what was not read."""
    found = estimate("--from", path, flags)
    return found["layout"] | found["software"] | found["job"] | {"model": found["model"]}, found["launch"]["unread"]


def assert_says(path, flags=CLUSTER, unread=(), **expected):
    settings, doubts = read(path, flags)
    assert {key: settings[key] for key in expected} == expected
    assert len(doubts) == len(unread), doubts
    assert all(any(word in doubt for doubt in doubts) for word in unread), doubts


def script_of(folder, *words):
    return run("export", save(folder, *words, job=JOB), "--to trl").stdout


def assert_reads_back(folder, plan, target="trl", name="train.py"):
    planned = estimate("--plan", plan)
    (folder / name).write_text(run("export", plan, "--to", target).stdout)
    found = estimate("--from", folder / name, CLUSTER)
    assert_same_job(found, planned)


@pytest.mark.parametrize(
    "flags",
    [
        "llama-3.1-8b --zero 0 --compile --no-fused-loss --state-precision int8",
        "llama-3.1-8b --zero 0 --precision fp32 --attention eager --optimizer sgd",
        "llama-3.1-8b --zero 1 --precision fp16 --no-overlap --gradient-precision fp32 --offload optimizer",
        "llama-3.1-8b --zero 2 --micro-batch 4 --offload activations --method lora --lora-targets v,q",
        "llama-3.1-405b --zero 3 --recompute full --method qlora --lora-rank 8",
        "llama-3.1-405b --zero 3 --offload all",
        "qwen3-30b-a3b --zero 3 --method lora --no-grouped-gemm --routing balanced",
        "deepseek-v3 --zero 3 --method lora --lora-targets kv_b,up,gate",
        "qwen3.5-35b-a3b --zero 2",
    ],
)
def test_a_layout_reads_back(tmp_path, flags):
    assert_reads_back(tmp_path, save(tmp_path, flags, job=JOB))


@pytest.mark.parametrize("method", ["full", "lora"])
@pytest.mark.parametrize("model", ["qwen3-0.6b", "qwen3-32b", "gpt-oss-20b"])
def test_what_a_search_picks_reads_back(tmp_path, model, method):
    assert_reads_back(tmp_path, save(tmp_path, model, "--method", method, command="plan", job=JOB))


def test_a_folder_and_a_bare_config_read_back(tmp_path):
    folder = changed_preset(tmp_path / 'a "model" {0}', "qwen3-8b", num_hidden_layers=3)
    assert_reads_back(tmp_path, save(tmp_path, folder, job=JOB))
    plan = save(tmp_path, folder / "config.json", job=JOB)
    (folder / "config.json").unlink()
    assert_reads_back(tmp_path, plan)


def test_a_slurm_job_reads_back(tmp_path):
    assert_reads_back(tmp_path, save(tmp_path, "qwen3-8b --zero 3 --method lora", job=JOB), "slurm", "job.sh")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("per_device_train_batch_size=1", "per_device_train_batch_size=4", {"micro_batch": 4, "global_batch": 256}),
        ('"reshard_after_forward": True', '"reshard_after_forward": False', {"zero": 2}),
        ("fsdp=True", "fsdp=False", {"zero": 0, "unread": ["sync_each_batch"]}),
        (" r=16", " r=4", {"lora_rank": 4}),
        ('attn_implementation="flex_attention"', 'attn_implementation="eager"', {"attention": "eager"}),
        ("run = PlainLossTrainer", "run = trl.SFTTrainer", {"fused_loss": True}),
    ],
)
def test_the_answer_follows_an_edit(tmp_path, old, new, expected):
    script = script_of(tmp_path, "qwen3-8b --zero 3 --method lora --no-fused-loss")
    assert old in script
    assert_says(written(tmp_path, "train.py", script.replace(old, new)), **expected)


def test_the_script_asks_for_its_packages_before_it_imports_them(tmp_path):
    path = written(tmp_path, "train.py", script_of(tmp_path, "qwen3-8b --method qlora"))
    for name, version in {"trl": "1.20.0", "transformers": "5.100", "accelerate": "2.0", "peft": "0.22"}.items():
        written(tmp_path, f"{name}-{version}.dist-info/METADATA", f"Name: {name}\nVersion: {version}\n")
    done = subprocess.run([sys.executable, "-S", path], capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert "pip install 'bitsandbytes>=0.46', or plan again with --method lora" in done.stderr


def test_only_a_model_beyond_the_hosts_memory_is_loaded_in_parts(tmp_path):
    for model, is_spread in {"llama-3.1-70b": False, "deepseek-v3": True}.items():
        functions = [getattr(node, "name", "") for node in ast.parse(script_of(tmp_path, model, "--zero 3")).body]
        assert ("shard" in functions) == is_spread


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("qwen3-8b --optimizer muon", "--optimizer"),
        ("qwen3-8b --state-precision bf16", "--state-precision"),
        ("qwen3-8b --zero 1 --optimizer sgd", "--zero 0, 2 or 3"),
        ("qwen3-8b --zero 3 --no-overlap", "--overlap"),
        ("qwen3-8b --zero 3 --gradient-precision bf16", "--gradient-precision fp32"),
        ("mixtral-8x7b --method lora --lora-targets up", "one tensor"),
        ("llama-4-scout", "every token"),
    ],
)
def test_what_trl_lacks_is_refused(tmp_path, flags, cause):
    assert cause in refusal("export", save(tmp_path, flags, job=JOB), "--to trl")


def test_trls_defaults_hold_for_what_is_left_out(tmp_path):
    path = written(tmp_path, "run.sh", "trl sft --model_name_or_path qwen3-8b --dataset_name chats --output_dir out")
    assert_says(path, micro_batch=8, global_batch=64, seq=1024, zero=0, recompute="full", precision="bf16")


def test_the_plain_trainer_has_other_defaults(tmp_path):
    script = """
        from transformers import AutoModelForCausalLM, Trainer, TrainingArguments as Arguments
        model = AutoModelForCausalLM.from_pretrained("qwen3-8b")
        Trainer(model, Arguments("out", learning_rate=1e-5)).train()
    """
    path = written(tmp_path, "train.py", script)
    assert "give --seq" in refusal("estimate --from", path, CLUSTER)
    assert_says(path, f"{CLUSTER} --seq 512", ["dtype"], recompute="none", precision="fp32", fused_loss=False)


USERS_SCRIPT = '''
    """Run it with:
    trl sft --per_device_train_batch_size 99
    """
    import argparse, dataclasses, torch
    from peft import LoraConfig
    from transformers import AutoModelForCausalLM, BitsAndBytesConfig
    from trl import SFTConfig, SFTTrainer

    @dataclasses.dataclass
    class Recipe:
        rank: int = 32
        length: int = 1024

    def load(name):
        quantization = BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_compute_dtype=torch.bfloat16)
        return AutoModelForCausalLM.from_pretrained(name, quantization_config=quantization, torch_dtype=torch.bfloat16)

    def main():
        parser = argparse.ArgumentParser()
        parser.add_argument("--batch", type=int, default=2)
        parser.add_argument("--no-lora", action="store_true")
        options = parser.parse_args()
        recipe = Recipe(length=4 * 1024)
        common = dict(optim="paged_adamw_8bit", logging_steps=1)
        common["gradient_accumulation_steps"] = 16 // options.batch
        args = SFTConfig("out", per_device_train_batch_size=options.batch, max_length=recipe.length, **common)
        args.gradient_checkpointing = False
        lora = LoraConfig(r=recipe.rank, lora_dropout=0.1, target_modules=["q_proj", "o_proj"])
        SFTTrainer(load("qwen3-8b"), args=args, peft_config=None if options.no_lora else lora).train()

    if __name__ == "__main__":
        main()
'''


def test_a_users_script(tmp_path):
    path = written(tmp_path, "train.py", USERS_SCRIPT)
    assert_says(path, model="qwen3-8b", micro_batch=2, global_batch=128, seq=4096, recompute="none")
    assert_says(path, method="qlora", lora_rank=32, lora_targets=["q_proj", "o_proj"], state_precision="int8")


def test_a_users_script_under_its_command(tmp_path):
    written(tmp_path, "train.py", USERS_SCRIPT)
    path = written(tmp_path, "run.sh", "B=4\ntorchrun --nnodes=2 --nproc-per-node 8 train.py --batch $B --no-lora")
    assert_says(
        path,
        "--cluster dgx-h100",
        ["load_in_4bit", "torch_dtype"],
        gpus=16,
        micro_batch=4,
        global_batch=256,
        method="full",
    )


def test_what_only_running_would_tell_is_not_guessed(tmp_path):
    script = """
        import os, trl
        size = 2
        if os.environ.get("LARGE"):
            size = 16
        args = trl.SFTConfig(per_device_train_batch_size=size, max_length=None, seed=int(os.environ["SEED"]), **more())
        trl.SFTTrainer("qwen3-8b", args)
    """
    path = written(tmp_path, "train.py", script)
    assert "give --seq, --global-batch" in refusal("estimate --from", path, CLUSTER)
    assert_says(path, f"{CLUSTER} --seq 512 --global-batch 8", ["per_device_train_batch_size=size", "**more()"])


def test_a_command_with_the_files_that_it_names(tmp_path):
    accelerate = """
        distributed_type: FSDP
        fsdp_config:
          fsdp_activation_checkpointing: true   # by FSDP
          fsdp_offload_params: true
          fsdp_sharding_strategy: SHARD_GRAD_OP
        num_processes: 4
        tpu_env: []
    """
    recipe = """
        model_name_or_path: "qwen3-8b"
        dtype: bfloat16
        chat_template: |
          max_length: 1
        use_peft: true
        lora_target_modules:
        - k_proj
        - 'lm_head'
        gradient_checkpointing: false
        gradient_checkpointing_kwargs: {use_reentrant: false}
        max_length: 4096
        per_device_train_batch_size: 1
    """
    written(tmp_path, "configs/fsdp.yaml", accelerate)
    config = written(tmp_path, "configs/recipe.yaml", recipe)
    assert_says(config, unread=["lm_head"], zero=0, seq=4096, lora_targets=["k_proj"], recompute="none")
    command = """
        #!/bin/bash
        accelerate launch --config_file configs/fsdp.yaml sft.py --config configs/recipe.yaml \\
          --per_device_train_batch_size=2 --lora_target_modules q_proj v_proj --use_dora --no_packing 2>&1 | tee log
    """
    path = written(tmp_path, "scripts/run.sh", command)
    expected = {"gpus": 4, "global_batch": 8, "zero": 2, "offload": "optimizer", "recompute": "full"}
    assert_says(path, "--cluster dgx-h100", ["--use_dora"], lora_targets=["q_proj", "v_proj"], **expected)


def test_deepspeed_by_its_config_or_by_trls_name_for_one(tmp_path):
    command = "trl sft --model_name_or_path qwen3-8b"
    assert_says(written(tmp_path, "run.sh", f"{command} --accelerate_config zero3"), zero=3)
    path = written(tmp_path, "run.sh", f"{command} --deepspeed ds.json")
    assert_says(path, unread=["--deepspeed ds.json"])
    zero = {"stage": 2, "offload_optimizer": {"device": "cpu"}, "zero_hpz_partition_size": 8}
    written(tmp_path, "ds.json", json.dumps({"train_batch_size": "auto", "zero_optimization": zero}))
    assert_says(path, unread=["zero_hpz_partition_size"], framework="trl", zero=2, offload="optimizer")


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        ("--fsdp full_shard --gradient_accumulation_steps 2", "sync_each_batch"),
        ("--dtype bfloat16", "--dtype"),
        ("--use_peft", "fp32"),
        ("--optim galore_adamw", "galore"),
        ("--use_liger_kernel", "liger"),
        ("""--accelerator_config '{"split_batches": true}'""", "split_batches"),
        ("--novel_trick 3", "--novel_trick 3"),
        ("--gradient_checkpointing $SAVE", "$SAVE"),
    ],
)
def test_what_is_not_priced_is_named(tmp_path, flags, word):
    assert_says(written(tmp_path, "run.sh", f"trl sft --model_name_or_path qwen3-8b {flags}"), unread=[word])


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("run.sh", "trl dpo --model_name_or_path qwen3-8b", "only supervised"),
        ("a.py", "import trl\ntrl.GRPOTrainer('qwen3-8b')", "only supervised"),
        ("a.py", "import trl\ntrl.TrlParser(trl.SFTConfig)", "command line"),
        ("a.yaml", "model_name_or_path: qwen3-8b\nmax_length: long", "must be a number"),
        ("a.yaml", "model_name_or_path: qwen3-8b\nper_device_train_batch_size: -1", "whole number"),
        ("a.yaml", "model_name_or_path: qwen3-8b\nbf16: maybe", "true or false"),
        ("a.yaml", "model_name_or_path: " + "{a: " * 999 + "}" * 999, "nested"),
        ("a.py", "import trl\ndef f(**k): return f(**k, **k, **f())\ntrl.SFTConfig(**f())", "MODEL"),
        ("a.yaml", "name: something else", "no launch"),
    ],
    ids=range(9),
)
def test_a_bad_launch_is_refused(tmp_path, name, text, cause):
    assert cause in refusal("estimate --from", written(tmp_path, name, text), CLUSTER)


def test_advice_is_in_trls_own_arguments(tmp_path):
    path = written(tmp_path, "run.sh", "trl sft --model_name_or_path qwen3-32b")
    assert "fsdp_config.reshard_after_forward" in run("plan --from", path, CLUSTER).stdout
