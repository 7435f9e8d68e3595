import json

import pytest
import torch
import transformers
from driver import answer

ODD = {"vocab_size": 101, "hidden_size": 48, "num_hidden_layers": 5, "num_attention_heads": 6, "intermediate_size": 77}
GROUPED = ODD | {"num_key_value_heads": 2, "head_dim": 10}

CASES = [
    ("llama", {}),
    ("llama", GROUPED | {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    ("qwen3", {}),
    ("qwen3", ODD | {"num_key_value_heads": None, "attention_bias": True}),
    ("mixtral", {}),
    ("mixtral", GROUPED | {"num_local_experts": 3, "sliding_window": 8}),
    ("qwen3_moe", {}),
    ("qwen3_moe", GROUPED | {"num_experts": 9, "decoder_sparse_step": 2, "mlp_only_layers": [3]}),
    ("qwen3_moe", GROUPED | {"num_experts": 0}),
    ("deepseek_v3", {}),
    ("deepseek_v3", ODD | {"q_lora_rank": None, "n_shared_experts": 2, "attention_bias": True}),
    ("deepseek_v3", ODD | {"first_k_dense_replace": 0, "attention_bias": True, "v_head_dim": 7}),
]


@pytest.mark.parametrize(("family", "keys"), CASES)
def test_parameters_equal_transformers_count(tmp_path, family, keys):
    config = transformers.AutoConfig.for_model(family, **keys)
    with torch.device("meta"):
        expected = sum(p.numel() for p in transformers.AutoModelForCausalLM.from_config(config).parameters())

    (tmp_path / "short.json").write_text(json.dumps({"model_type": family, **keys}))
    assert answer("model", tmp_path / "short.json")["parameters"] == expected
    config.save_pretrained(tmp_path)
    assert answer("model", tmp_path)["parameters"] == expected
