"""The exported script trains small models for some steps, with the real TRL and PEFT."""

import json
import math
import os
import shutil
import subprocess
import sys
from pathlib import Path

import datasets
import peft
import pytest
import tokenizers
import torch
import transformers
from deepspeed.runtime.zero.config import DeepSpeedZeroConfig
from driver import answer
from plans import changed_preset, cpu_cluster, export

SEQ = 16
JOB = f"--cluster dgx-h100 --seq {SEQ} --global-batch 4 --framework trl"
SMALL = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
MODELS = {
    "llama-3.1-8b": {},
    "qwen3-0.6b": {"head_dim": 16},
    "qwen3-30b-a3b": {"num_experts": 8, "moe_intermediate_size": 16},
    "mixtral-8x7b": {},
    "olmoe-1b-7b": {"num_experts": 8},
    "gpt-oss-20b": {
        "num_local_experts": 4,
        "router_aux_loss_coef": 0.001,
        "layer_types": ["sliding_attention", "full_attention"],
    },
    "deepseek-v3": {
        **{"n_routed_experts": 32, "moe_intermediate_size": 16, "first_k_dense_replace": 1},
        **{"q_lora_rank": 16, "kv_lora_rank": 16, "num_nextn_predict_layers": 0},
    },
}
TEXTS = [{"text": " ".join(map(str, range(2 + i % 7, 12 + i)))} for i in range(20)]
# 2 and 3 open the turns, and 1 ends them.
TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'user' %} 2 {{ m.content }} 1 "
    "{% else %} 3 {% generation %}{{ m.content }} 1 {% endgeneration %}{% endif %}{% endfor %}"
)


def text_of(folder, *words, gpus=1):
    return export(folder, "trl", *words, job=f"{JOB} --gpus {gpus}")["text"]


def script_for(folder, *words):
    names = {"__name__": "train"}
    exec(text_of(folder, *words), names)
    return names


def small_model(folder, preset, template=TEMPLATE, **changes):
    changed_preset(folder, preset, **SMALL | MODELS[preset] | changes)
    config = transformers.AutoConfig.from_pretrained(folder)
    vars(config).pop("quantization_config", None)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(32)}, unk_token="0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="1", chat_template=template)
    tokenizer.save_pretrained(folder)
    return folder


def trainer_for(folder, model, flags, rows=TEXTS):
    script = script_for(folder, model, flags)
    args = script["settings"](str(folder / "out"), use_cpu=True, max_steps=1, save_strategy="no")
    return script["trainer"](script["MODEL"], datasets.Dataset.from_list(rows), args)


def trained(trainer):
    return {name: weight for name, weight in trainer.model.named_parameters() if weight.requires_grad}


@pytest.mark.parametrize("method", ["full", "lora"])
@pytest.mark.parametrize("preset", MODELS)
def test_a_step_trains(tmp_path, preset, method):
    model = small_model(tmp_path / "model", preset)
    trainer = trainer_for(tmp_path, model, f"--micro-batch 2 --recompute full --method {method}")
    shapes = []
    trainer.model.get_input_embeddings().register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    assert trainer.train().training_loss == pytest.approx(math.log(32), rel=0.2)
    assert shapes == [(2, SEQ)] * 2

    weights = trained(trainer)
    assert {weight.dtype for weight in weights.values()} == {torch.float32}
    if method == "full":
        assert sum(weight.numel() for weight in weights.values()) == answer("model", model)["parameters"]
    else:
        assert all("lora_" in name for name in weights)
        assert trainer.model.get_input_embeddings().weight.dtype == torch.bfloat16
        assert any(".experts." in name for name in weights) == (preset not in ("llama-3.1-8b", "qwen3-0.6b"))


@pytest.mark.parametrize("preset", ["qwen3-30b-a3b", "mixtral-8x7b", "gpt-oss-20b"])
def test_the_gate_and_up_projections_share_an_adapter_of_twice_the_rank(tmp_path, preset):
    model = small_model(tmp_path / "model", preset)
    trainer = trainer_for(tmp_path, model, "--method lora --lora-rank 2 --lora-targets q,gate,up,down")
    experts, hidden, width = next(
        (len(weight), 32, weight[0].numel() // 32)
        for name, weight in trainer.model.named_parameters()
        if name.endswith(".down_proj")
    )
    found = sum(weight.numel() for name, weight in trained(trainer).items() if ".experts." in name)
    assert found == 2 * experts * (4 * (hidden + 2 * width) + 2 * (width + hidden))


def test_both_losses_agree_and_only_the_plain_one_makes_logits(tmp_path):
    model = small_model(tmp_path / "model", "llama-3.1-8b")
    losses, calls = [], []
    for flag in ("--fused-loss", "--no-fused-loss"):
        trainer = trainer_for(tmp_path, model, f"--precision fp32 {flag}")
        trainer.model.lm_head.register_forward_hook(lambda *_, flag=flag: calls.append(flag))
        losses.append(trainer.train().training_loss)
    assert losses[0] == pytest.approx(losses[1], rel=1e-5)
    assert set(calls) == {"--no-fused-loss"}


def test_sgd_keeps_a_momentum_and_experts_may_run_one_by_one(tmp_path):
    trainer = trainer_for(
        tmp_path, small_model(tmp_path / "model", "mixtral-8x7b"), "--optimizer sgd --no-grouped-gemm"
    )
    trainer.train()
    assert {key for state in trainer.optimizer.state.values() for key in state} == {"momentum_buffer"}
    assert trainer.model.config._experts_implementation == "eager"


def chat(question, reply):
    return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]}


def test_packed_chats_are_kept_apart_and_only_replies_are_trained(tmp_path):
    model = small_model(tmp_path / "model", "llama-3.1-8b")
    trainer = trainer_for(tmp_path, model, "--precision fp32", [chat("4 5 6", "8 9"), chat("7", "20")])
    batch = trainer.data_collator(list(trainer.train_dataset))
    assert batch["input_ids"].tolist() == [[2, 4, 5, 6, 1, 3, 8, 9, 1, 2, 7, 1, 3, 20, 1, 1]]
    assert batch["labels"][batch["labels"] >= 0].tolist() == [8, 9, 1, 20, 1]
    packed = trainer.model(input_ids=batch["input_ids"], position_ids=batch["position_ids"], use_cache=False)
    alone = trainer.model(input_ids=batch["input_ids"][:, 9:15])
    torch.testing.assert_close(packed.logits[:, 9:15], alone.logits)


def test_a_template_without_marks_trains_every_turn_and_says_so(tmp_path, capsys):
    unmarked = TEMPLATE.replace("{% generation %}", "").replace("{% endgeneration %}", "")
    trainer = trainer_for(tmp_path, small_model(tmp_path / "model", "llama-3.1-8b", unmarked), "", [chat("4", "8")])
    assert not trainer.args.assistant_only_loss
    assert "all turns are trained" in capsys.readouterr().err


@pytest.mark.parametrize("preset", ["deepseek-v2", "glm-5", "gpt3-175b", "minimax-m2.5", "qwen3.5-35b-a3b"])
def test_other_families_take_the_kernels_and_the_adapters(tmp_path, preset, monkeypatch):
    def on_meta(folder, *, revision, quantization_config, device_map, use_kernels, **options):
        with torch.device("meta"):
            config = transformers.AutoConfig.from_pretrained(folder).get_text_config()
            model = transformers.AutoModelForCausalLM.from_config(config, **options)
            raise Built(peft.get_peft_model(model, script["adapters"]()))

    class Built(Exception):
        pass

    model = changed_preset(tmp_path / "model", preset)
    script = script_for(tmp_path, model, "--method lora")
    monkeypatch.setattr(transformers.AutoTokenizer, "from_pretrained", lambda *_, **__: None)
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", on_meta)
    with pytest.raises(Built) as built:
        script["trainer"](model, TEXTS, script["settings"](str(tmp_path), use_cpu=True))
    assert built.value.args[0].get_nb_trainable_parameters()[0] > 0


def test_qlora_on_zero_3(tmp_path):
    script = script_for(tmp_path, "llama-3.1-8b --method qlora --lora-rank 8 --lora-targets q,v --zero 3")
    assert script["quantization"]().quantization_method() == "nf4"
    assert script["quantization"]().bnb_4bit_quant_storage == torch.bfloat16
    assert (script["adapters"]().r, script["adapters"]().target_modules) == (8, {"q_proj", "v_proj"})


def test_zero_1_is_deepspeeds(tmp_path):
    config = DeepSpeedZeroConfig(
        **script_for(tmp_path, "llama-3.1-8b --zero 1 --offload optimizer")["DEEPSPEED"]["zero_optimization"]
    )
    assert (config.stage, config.offload_optimizer.device) == (1, "cpu")


def on_ranks(folder, script, options, ranks=2):
    folder.mkdir(exist_ok=True)
    (folder / "train.py").write_text(script)
    (folder / "texts.jsonl").write_text("\n".join(map(json.dumps, TEXTS)))
    torchrun = f"-m torch.distributed.run --nproc-per-node {ranks} --standalone --local-addr 127.0.0.1"
    command = [sys.executable, *torchrun.split(), Path(__file__).with_name("trl_ranks.py"), "train.py"]
    subprocess.run(
        [*command, "--dataset", "texts.jsonl", *options.split()],
        cwd=folder,
        env=os.environ | {"HF_DATASETS_CACHE": str(folder / "cache")},
        check=True,
        timeout=600,
    )
    return [json.loads((folder / f"output/rank-{rank}.json").read_text()) for rank in range(ranks)]


def assert_learns_as_one_rank(folder, model, flags, report):
    whole = trainer_for(folder, model, f"{flags} --zero 0")
    whole.args.max_steps, whole.args.logging_steps = 2, 1
    whole.train()
    steps = whole.state.log_history[:2]
    assert report["losses"] == pytest.approx([step["loss"] for step in steps], rel=1e-3)
    assert report["norms"] == pytest.approx([step["grad_norm"] for step in steps], rel=0.05)


def test_fsdp_loads_once_shards_and_resumes(tmp_path):
    model = small_model(tmp_path / "model", "qwen3-0.6b")
    script = text_of(tmp_path, model, "--zero 3 --recompute full", gpus=2)
    first, second = on_ranks(tmp_path / "run", script, "--steps 1")
    assert (first["loaded"], second["loaded"]) == (first["held"] + second["held"], 0)
    assert first["held"] == second["held"]
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run/output")
    assert saved.num_parameters() == first["loaded"]

    resumed, _ = on_ranks(tmp_path / "run", script, "--steps 2 --resume")
    assert (resumed["steps_run"], resumed["losses"][0]) == (1, first["losses"][0])
    assert_learns_as_one_rank(tmp_path, model, "", resumed)


@pytest.mark.parametrize(("preset", "flags"), [("qwen3-0.6b", "--zero 2"), ("deepseek-v3", "--zero 3 --method lora")])
def test_a_model_beyond_the_hosts_memory_is_loaded_in_parts(tmp_path, preset, flags):
    model = small_model(tmp_path / "model", preset, intermediate_size=4096)
    cluster = tmp_path / "small-host.toml"
    cluster.write_text('version = 1\nbase = "dgx-h100"\nhost_memory = "1 MiB"\n')
    script = text_of(tmp_path, model, flags, "--recompute full --cluster", cluster, gpus=2)
    reports = on_ranks(tmp_path / "run", script, "--steps 2")
    assert max(report["loaded"] for report in reports) < sum(report["held"] for report in reports)
    assert (tmp_path / "run/output/checkpoint-2/trainer_state.json").exists()
    assert_learns_as_one_rank(tmp_path, model, flags, reports[0])


@pytest.mark.parametrize("method", ["full", "lora"])
def test_spread_experts_learn_as_one_rank_and_resume_under_another_ep(tmp_path, method):
    model = small_model(tmp_path / "model", "qwen3-30b-a3b", router_aux_loss_coef=0.1)
    flags = f"--method {method} --precision fp32 --attention eager --recompute full --global-batch 4 --micro-batch 1"
    on_ranks(
        tmp_path / "run", text_of(tmp_path, model, flags, "--zero 3 --ep 2", gpus=4), "--steps 4 --save-steps 2", 4
    )
    shutil.rmtree(tmp_path / "run/output/checkpoint-4")
    reports = on_ranks(
        tmp_path / "run", text_of(tmp_path, model, flags, "--zero 2 --ep 4", gpus=4), "--steps 4 --resume", 4
    )
    assert reports[0]["steps_run"] == 2

    whole = trainer_for(tmp_path, model, f"{flags} --zero 0")
    whole.args.max_steps, whole.args.logging_steps = 4, 1
    whole.train()
    assert reports[0]["losses"] == pytest.approx([step["loss"] for step in whole.state.log_history[:4]], rel=2e-4)
    assert reports[0]["norms"] == pytest.approx([step["grad_norm"] for step in whole.state.log_history[:4]], rel=2e-4)
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run/output")
    ids = torch.arange(8)[None]
    torch.testing.assert_close(saved(ids).logits, whole.model.eval()(ids).logits, rtol=0, atol=1e-3)


def test_spread_experts_beyond_the_hosts_memory_are_saved_in_shards(tmp_path):
    model = small_model(tmp_path / "model", "gpt-oss-20b", intermediate_size=1024)
    cluster = tmp_path / "small-host.toml"
    cluster.write_text('version = 1\nbase = "dgx-h100"\nhost_memory = "1 MiB"\n')
    flags = "--attention eager --zero 3 --ep 2 --cluster"
    reports = on_ranks(tmp_path / "run", text_of(tmp_path, model, flags, cluster, gpus=2), "--steps 2")
    assert_learns_as_one_rank(tmp_path, model, "--attention eager", reports[0])
    assert len(list((tmp_path / "run/output").glob("shard-*.safetensors"))) == 2
    saved, start = map(transformers.AutoModelForCausalLM.from_pretrained, (tmp_path / "run/output", model))
    torch.testing.assert_close(saved.state_dict(), start.state_dict(), rtol=0, atol=1e-4)
    assert not saved.model.layers[0].mlp.experts.down_proj.equal(start.model.layers[0].mlp.experts.down_proj)


def test_tune_times_its_trials_on_a_cpu(tmp_path, monkeypatch):
    # This environment borrows PyTorch, and so lacks its scripts.
    torchrun = tmp_path / "torchrun"
    torchrun.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m torch.distributed.run "$@"\n')
    torchrun.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    model = small_model(tmp_path / "model", "llama-3.1-8b")
    job = f"--gpus 2 --seq {SEQ} --global-batch 8 --framework trl --trials 2 --steps 4"
    tuned = answer("tune", model, job, "--cluster", cpu_cluster(tmp_path), "--out", tmp_path / "tuned")
    assert [trial["status"] for trial in tuned["trials"]] == ["ran", "ran"]
    assert not list((tmp_path / "tuned").rglob("*.safetensors"))
