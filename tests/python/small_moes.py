"""Small MoE models of transformers, and one process's run of them as the reference."""

import copy
import functools

import torch
import torch.distributed as dist
import transformers

import caravan.torch

STEPS, SEQ = 8, 12
COMMON = {"vocab_size": 64, "hidden_size": 32, "intermediate_size": 24, "num_hidden_layers": 2}
COMMON |= {"num_attention_heads": 4, "num_key_value_heads": 4, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
COMMON |= {"initializer_range": 0.1, "num_experts_per_tok": 2}
LOCAL = {"num_local_experts": 8}
ROUTED = {"num_experts": 8, "moe_intermediate_size": 16}
GROUPED = {"n_routed_experts": 8, "moe_intermediate_size": 16, "n_group": 2, "topk_group": 1}
LATENT = {"kv_lora_rank": 8, "q_lora_rank": 8, "qk_nope_head_dim": 8, "qk_rope_head_dim": 4, "v_head_dim": 8}
HYBRID = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 16, "shared_expert_intermediate_size": 8}
HYBRID |= {"linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 4, "linear_value_head_dim": 4}
FAMILIES = {
    "mixtral": LOCAL,
    "qwen2_moe": ROUTED | {"shared_expert_intermediate_size": 8},
    "qwen3_moe": ROUTED,
    "qwen3_next": ROUTED | HYBRID,
    # The grouped GEMM cannot take this width.
    "olmoe": {"num_experts": 8, "intermediate_size": 7},
    "deepseek_v2": GROUPED | LATENT,
    "deepseek_v3": GROUPED | LATENT | {"first_k_dense_replace": 1},
    "glm4_moe": GROUPED | {"head_dim": 8},
    "gpt_oss": LOCAL | {"head_dim": 8},
    "granitemoe": LOCAL | {"tie_word_embeddings": True},
    "minimax_m2": LOCAL | {"head_dim": 8},
    "phimoe": LOCAL | {"router_jitter_noise": 0.0},
    "ernie4_5_moe": {"moe_num_experts": 8, "moe_k": 2, "moe_intermediate_size": 16},
    "hunyuan_v1_moe": {"num_experts": 8, "moe_topk": 2, "head_dim": 8},
    "lfm2_moe": ROUTED | {"layer_types": ["conv", "full_attention"], "num_dense_layers": 0},
    # Its loader joins three convolutions.
    "kimi_linear": ROUTED
    | LATENT
    | {"layer_types": HYBRID["layer_types"], "mlp_layer_types": ["dense", "sparse"]}
    | {"linear_head_dim": 8, "linear_num_heads": 4, "num_experts_per_token": 2},
    "nemotron_h": GROUPED
    | {"layers_block_type": ["attention", "moe"], "head_dim": 8, "moe_shared_expert_intermediate_size": 8},
}


def device():
    return torch.device("cuda", torch.cuda.current_device()) if "nccl" in dist.get_backend() else torch.device("cpu")


def make(family="qwen3_moe", **keys):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(COMMON | FAMILIES[family] | keys))
    model = transformers.AutoModelForCausalLM.from_config(config, experts_implementation="eager")
    with torch.no_grad():
        for name, weight in model.named_parameters():
            # Biases and some routers start at zero.
            if not weight.any() and "lora" not in name:
                weight.normal_(std=0.1)
    return model.to(device())


def batch(step, rank, micro=0):
    """Ranks differ in their number of tokens."""
    generator = torch.Generator().manual_seed(1000 * step + 10 * rank + micro)
    return torch.randint(3, 64, (2, SEQ - rank), generator=generator).to(device())


def adamw(model, **options):
    return torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], lr=3e-3, **options)


def train(model, optimizer=None, steps=range(STEPS), micro_batches=1, after_backward=None, **inputs):
    """Each step's loss and gradient norm. A model that is not parallel takes every rank's batch in turn."""
    is_parallel = hasattr(model, "_caravan")
    ranks = [dist.get_rank()] if is_parallel else range(dist.get_world_size())
    optimizer = optimizer or adamw(model)
    figures = []
    for step in steps:
        total = torch.zeros((), device=device())
        for rank in ranks:
            for micro in range(micro_batches):
                ids = batch(step, rank, micro)
                loss = model(input_ids=ids, labels=ids, use_cache=False, **inputs).loss / len(ranks) / micro_batches
                loss.backward()
                total += loss.detach()
        if after_backward:
            after_backward(step)
        if is_parallel:
            dist.all_reduce(total.div_(dist.get_world_size()))
            norm = caravan.torch.clip_grad_norm_(model, 1)
        else:
            norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()
        figures.append([total.item(), norm.item()])
    return torch.tensor(figures)


@functools.cache
def reference(family="qwen3_moe"):
    model = make(family)
    return train(model), model.state_dict()


def assert_follows(actual, expected, rtol=2e-4):
    torch.testing.assert_close(actual, expected, rtol=rtol, atol=0)


def assert_same_weights(actual, expected, atol=3e-4):
    whole = {name: each.full_tensor() if hasattr(each, "full_tensor") else each for name, each in actual.items()}
    torch.testing.assert_close(whole, dict(expected), rtol=0, atol=atol, check_device=False)
