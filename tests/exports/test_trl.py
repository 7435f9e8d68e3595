"""The exported script trains small models for a step, with the real TRL and PEFT."""

import math

import datasets
import pytest
import tokenizers
import transformers
from deepspeed.runtime.zero.config import DeepSpeedZeroConfig
from driver import answer
from plans import changed_preset, export

JOB = "--cluster dgx-h100 --gpus 1 --seq 16 --global-batch 4 --micro-batch 2 --precision fp32"
SMALL = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2}
SMALL |= {"num_attention_heads": 2, "num_key_value_heads": 2, "bos_token_id": 0, "eos_token_id": 1}
MODELS = {
    "llama-3.1-8b": {},
    "qwen3-30b-a3b": {"num_experts": 8, "moe_intermediate_size": 16},
    "deepseek-v3": {
        **{"n_routed_experts": 32, "moe_intermediate_size": 16, "first_k_dense_replace": 1},
        **{"q_lora_rank": 16, "kv_lora_rank": 16, "num_nextn_predict_layers": 0},
    },
}


def script_for(folder, *words):
    names = {"__name__": "train"}
    exec(export(folder, "trl", *words, job=JOB)["text"], names)
    return names


def small_model(folder, preset):
    changed_preset(folder, preset, **SMALL, **MODELS[preset])
    transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.from_pretrained(folder)).save_pretrained(
        folder
    )
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(32)}, unk_token="0"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="1").save_pretrained(folder)
    return folder


@pytest.mark.parametrize("method", ["full", "lora"])
@pytest.mark.parametrize("preset", MODELS)
def test_a_step_trains(tmp_path, preset, method):
    model = small_model(tmp_path / "model", preset)
    script = script_for(tmp_path, model, "--recompute full --method", method)
    args = script["settings"](str(tmp_path / "out"), use_cpu=True, max_steps=1, report_to="none")
    text = datasets.Dataset.from_dict({"text": [" ".join(map(str, range(2, 32)))] * 8})
    trainer = script["trainer"](script["MODEL"], text, args)
    assert trainer.train().training_loss == pytest.approx(math.log(32), rel=0.2)
    assert args.train_batch_size * args.gradient_accumulation_steps == 4

    trained = {name: weight.numel() for name, weight in trainer.model.named_parameters() if weight.requires_grad}
    if method == "full":
        assert sum(trained.values()) == answer("model", model)["parameters"]
    else:
        assert all("lora_" in name for name in trained)
        assert any(".experts." in name for name in trained) == (preset != "llama-3.1-8b")


def test_qlora_on_zero_3(tmp_path):
    script = script_for(tmp_path, "llama-3.1-8b --method qlora --lora-rank 8 --lora-targets q,v --zero 3")
    assert script["quantization"]().quantization_method() == "nf4"
    assert (script["adapters"]().r, script["adapters"]().target_modules) == (8, {"q_proj", "v_proj"})
    assert DeepSpeedZeroConfig(**script["DEEPSPEED"]["zero_optimization"]).stage == 3
