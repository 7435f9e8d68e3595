"""Each family against transformers: loss and gradient norm at every step, and the saved model."""

import functools
import json

import oracle
import pytest
import torch
import transformers
from driver import read_lines, refusal, run
from jobs import SHORT, TEXT

BASE = {
    "vocab_size": 256,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 44,
    "initializer_range": 0.1,
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 4.0,
    "low_freq_factor": 0.25,
    "high_freq_factor": 1.0,
    "original_max_position_embeddings": 8,
}
YARN = {"type": "yarn", "factor": 8.0, "original_max_position_embeddings": 512, "mscale": 0.7, "mscale_all_dim": 1.3}
WINDOWS = {"use_sliding_window": True, "sliding_window": 5}
LATENT = {
    "model_type": "deepseek_v3",
    "num_key_value_heads": 4,
    "kv_lora_rank": 14,
    "qk_nope_head_dim": 6,
    "qk_rope_head_dim": 8,
    "v_head_dim": 10,
    "moe_intermediate_size": 12,
    "n_routed_experts": 16,
    "num_experts_per_tok": 3,
    "first_k_dense_replace": 1,
}
MODELS = {
    "llama": {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True, "rope_scaling": LLAMA3},
    "mistral": {"sliding_window": 7, "head_dim": 12},
    "qwen2": {"max_window_layers": 1, **WINDOWS},
    "qwen3": {"head_dim": 12, "layer_types": ["sliding_attention", "full_attention"], **WINDOWS},
    "mixtral": {"num_local_experts": 4, "num_experts_per_tok": 2, "sliding_window": 9, "router_aux_loss_coef": 0.0},
    "qwen3_moe": {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 16, "router_aux_loss_coef": 0.2},
    "olmoe": {"num_experts": 8, "num_experts_per_tok": 2, "attention_bias": True, "clip_qkv": 2.0},
    "deepseek_v3": LATENT | {"q_lora_rank": 18, "num_hidden_layers": 3, "rope_scaling": YARN, "attention_bias": True},
    "direct_queries": LATENT
    | {"q_lora_rank": None, "rope_interleave": False, "rms_norm_eps": 0.01, "router_aux_loss_coef": 0.5}
    | {"n_shared_experts": 2, "n_group": 4, "topk_group": 2, "norm_topk_prob": False, "routed_scaling_factor": 1.5},
}
BIAS_RATES = {"deepseek_v3": 0.01}


def config_of(name):
    return BASE | {"model_type": name} | MODELS[name]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    @functools.cache
    def make(name):
        folder = tmp_path_factory.mktemp(name)

        def save(model):
            # Norms of one and biases of zero would hide a mix-up, and a config with every key would hide the defaults.
            for tensor in model.state_dict().values():
                if tensor.dim() == 1:
                    tensor.add_(0.1 * torch.randn_like(tensor))
            model.save_pretrained(folder)
            (folder / "config.json").write_text(json.dumps(config_of(name)))

        recipe = oracle.Recipe(bias_rate=BIAS_RATES.get(name, 0))
        steps, model = oracle.reference(save, TEXT, recipe, base={}, **config_of(name))
        return folder, steps, model.state_dict()

    return make


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("llama", "--ranks 4 --pp 2"),
        ("llama", "--ranks 2 --tp 2 --kernels fused --recompute selective"),
        ("mistral", "--ranks 4 --pp 2 --zero 1"),
        ("mistral", "--ranks 2 --tp 2 --kernels plain"),
        ("qwen2", "--ranks 4 --pp 2 --kernels fused"),
        ("qwen2", "--ranks 2 --tp 2"),
        ("qwen3", "--ranks 4 --pp 2 --kernels plain"),
        ("qwen3", "--ranks 2 --tp 2"),
        ("olmoe", "--ranks 4 --pp 2 --ep 2"),
        ("olmoe", "--ranks 2 --tp 2 --ep 2 --kernels fused --recompute full"),
        ("deepseek_v3", "--ranks 4 --pp 2 --ep 2 --schedule zb-v"),
        ("deepseek_v3", "--ranks 2 --tp 2 --ep 2 --kernels fused --recompute selective --zero 1"),
        ("direct_queries", "--ranks 4 --pp 2 --ep 2 --kernels plain"),
        ("direct_queries", "--ranks 2 --tp 2 --etp 2"),
    ],
)
def test_every_family_follows_transformers(reference, tmp_path, any_cpu, name, layout):
    check_against_transformers(reference, tmp_path, name, layout, ["--cluster", any_cpu])


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("layout", ["--ranks 4 --pp 2", "--ranks 2 --tp 2", "--ranks 2 --zero 3"])
def test_every_family_follows_transformers_through_the_gpus_own_kernels(reference, tmp_path, gpu, name, layout):
    has_experts = any("experts" in key for key in MODELS[name])
    check_against_transformers(reference, tmp_path, name, layout + (" --ep 2" if has_experts else ""), gpu.flags())


def check_against_transformers(reference, tmp_path, name, layout, where):
    folder, expected, trained = reference(name)
    files = ["--data", TEXT, "--out", tmp_path, *where]
    done = run("train", folder, *files, oracle.FLAGS, layout, "--bias-rate", BIAS_RATES.get(name, 0))
    assert "ignores" not in done.stderr
    assert "no use for" not in done.stderr
    actual = read_lines(tmp_path / "metrics.jsonl")
    for key in ("loss", "grad_norm"):
        assert [step[key] for step in actual] == pytest.approx([step[key] for step in expected], rel=2e-4), key
    saved = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "final").state_dict()
    torch.testing.assert_close(saved, trained, rtol=0, atol=2e-4)


def write_config(folder, name, **keys):
    path = folder / "model.json"
    path.write_text(json.dumps(config_of(name) | keys))
    return path


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("llama", "model_type", "olmo2"),
        ("llama", "is_causal", False),
        ("llama", "partial_rotary_factor", 0.5),
        ("qwen2", "per_layer_config", {"0": {"intermediate_size": 8}}),
        ("olmoe", "sliding_window", 8),
        ("olmoe", "head_dim", 12),
        ("deepseek_v3", "scoring_func", "softmax"),
        ("deepseek_v3", "topk_method", "greedy"),
        ("deepseek_v3", "moe_layer_freq", 2),
        ("deepseek_v3", "mlp_layer_types", ["sparse", "dense", "sparse"]),
        ("deepseek_v3", "num_key_value_heads", 2),
        ("deepseek_v3", "qk_rope_head_dim", 7),
        ("deepseek_v3", "n_group", 3),
        ("deepseek_v3", "n_group", 16),
        ("deepseek_v3", "topk_group", 9),
        ("deepseek_v3", "topk_group", 1),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(train, tmp_path, name, key, value):
    assert f": {key} is " in refusal(*train(write_config(tmp_path, name, **{key: value}), SHORT))
