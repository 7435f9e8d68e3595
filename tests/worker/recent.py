"""Small models of the recent families, and a reference run that needs to know nothing of their routers."""

import json

import oracle
import pytest
import torch
import transformers
from driver import read_lines, run
from jobs import TEXT
from test_families import BASE, LATENT, YARN, config_of

FLAGS = oracle.FLAGS + " --aux-loss 0 --bias-rate 0"
ROUTED = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 12}
SHARED = ROUTED | {"shared_expert_intermediate_size": 20}
LOCAL = {"num_local_experts": 8, "num_experts_per_tok": 2, "intermediate_size": 12}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention"],
    "head_dim": 16,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 6,
    "linear_value_head_dim": 5,
}
MODELS = {
    "gpt_oss": LOCAL | {"head_dim": 12, "sliding_window": 7, "swiglu_limit": 0.8},
    "qwen3_next": HYBRID | SHARED | {"attention_bias": True},
    "qwen3_5_text": HYBRID | {"tie_word_embeddings": True, "linear_conv_kernel_dim": 3},
    "qwen3_5_moe_text": HYBRID | SHARED,
    "glm4_moe": {"n_routed_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 12, "head_dim": 12}
    | {"use_qk_norm": True, "attention_bias": True, "routed_scaling_factor": 2.0, "num_nextn_predict_layers": 0},
    "kimi_k2": LATENT | {"q_lora_rank": 18, "n_group": 1, "topk_group": 1, "num_nextn_predict_layers": 0},
    "deepseek_v2": LATENT
    | {"model_type": "deepseek_v2", "q_lora_rank": None, "rope_scaling": YARN, "mlp_bias": True}
    | {"topk_method": "group_limited_greedy", "n_group": 4, "topk_group": 2, "routed_scaling_factor": 3.0},
    "qwen2_moe": SHARED,
    "minimax_m2": LOCAL | {"head_dim": 12, "rotary_dim": 8, "bos_token_id": 1, "eos_token_id": 2},
    "granitemoe": LOCAL
    | {"embedding_multiplier": 3.0, "attention_multiplier": 0.2, "residual_multiplier": 0.4, "logits_scaling": 2.0}
    | {"tie_word_embeddings": True},
    "ministral": {"head_dim": 12, "sliding_window": 5, "layer_types": ["full_attention", "sliding_attention"]},
}


def config(name, **keys):
    return (BASE | {"model_type": name} | MODELS[name] if name in MODELS else config_of(name)) | keys


def has_experts(name):
    return any("experts" in key for key in config(name))


def load(folder, **keys):
    model, found = transformers.AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True, **keys)
    assert not found["missing_keys"]
    return model


def save(folder, name, seed=0, **keys):
    """Norms of one and biases of zero would hide a mix-up, and a config with every key would hide the defaults."""
    model = oracle.make_model(seed, base={}, **config(name, **keys))
    for key, tensor in model.state_dict().items():
        if tensor.dim() == 1 or key.endswith("_bias"):
            tensor.add_(0.1 * torch.randn_like(tensor))
        # Most heads would otherwise forget each token at once.
        if key.endswith("A_log"):
            tensor.sub_(3)
    model.save_pretrained(folder)
    (folder / "config.json").write_text(
        json.dumps(config(name, **keys) | ({"model_type": name} if name in MODELS else {}))
    )
    return model


class Ties:
    """Notes whether a slightly different input would have made any router choose otherwise."""

    def __init__(self, model):
        self.found = False
        self.noise = torch.Generator().manual_seed(0)
        for module in model.modules():
            if type(module).__name__.endswith("Router"):
                module.register_forward_hook(self.watch)

    def watch(self, router, inputs, output):
        with torch.no_grad():
            x, *rest = inputs
            step = 2e-5 * torch.randn(x.shape, generator=self.noise)
            for other in (x + step, x - step):
                self.found |= not router.forward(other, *rest)[2].sort().values.equal(output[2].sort().values)


def adamw(weights, **keys):
    groups = [
        {"params": [w for w in weights if w.dim() >= 2], "weight_decay": 0.1},
        {"params": [w for w in weights if w.dim() < 2], "weight_decay": 0.0},
    ]
    return [torch.optim.AdamW(groups, **{"lr": 1e-3, "betas": (0.9, 0.95), "eps": 1e-8} | keys)]


def batches(seq=oracle.SEQ):
    return torch.tensor(list(TEXT.read_bytes())).unfold(0, seq + 1, seq).split(oracle.BATCH)[: oracle.STEPS]


def cross_entropy(logits, targets):
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def plain_loss(model, batch):
    loss = cross_entropy(model(batch[:, :-1], use_cache=False).logits, batch[:, 1:])
    return loss, {"loss": loss}


def train(model, loss_of=plain_loss, optimizers=None, seq=oracle.SEQ):
    """`loss_of` gives what is minimised, and the figures of a step."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimizers = optimizers or adamw(weights)
    steps = []
    for batch in batches(seq):
        model.zero_grad()
        total, figures = loss_of(model, batch)
        total.backward()
        figures["grad_norm"] = torch.nn.utils.clip_grad_norm_(weights, 1.0)
        for optimizer in optimizers:
            optimizer.step()
        steps.append({key: value.item() for key, value in figures.items()})
    return steps


def reference(folder, name, trained=train, **keys):
    """Saves a model and trains it. A run in which rounding could decide a route is made again."""
    for seed in range(20):
        model = save(folder, name, seed, **keys)
        ties = Ties(model)
        steps = trained(model)
        if not ties.found:
            return steps, model
    raise AssertionError("every seed has a tie in its routing")


def caravan(model, out, *flags, data=(TEXT,)):
    done = run("train", model, "--data", *data, "--out", out, FLAGS, *flags)
    assert "no use for" not in done.stderr
    return read_lines(out / "metrics.jsonl")


def assert_follows(actual, expected, keys=None, rel=2e-4):
    for key in keys or expected[0]:
        assert [step[key] for step in actual] == pytest.approx([step[key] for step in expected], rel=rel), key


def assert_same_run(actual, expected, rel=2e-5):
    assert_follows(actual, expected, ("loss", "grad_norm"), rel)
