"""Reference runs, made with transformers."""

import copy
import math
from dataclasses import dataclass

import torch
import transformers
from transformers.models.qwen3_moe.modeling_qwen3_moe import load_balancing_loss_func

SEQ, BATCH, STEPS = 24, 8, 8
FLAGS = (
    f"--seq {SEQ} --global-batch {BATCH} --steps {STEPS} --lr 1e-3 --lr-schedule constant --warmup 0"
    " --weight-decay 0.1 --no-shuffle"
)

SMALL = {
    "vocab_size": 256,
    "hidden_size": 40,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 12,
    "num_experts": 8,
    "num_experts_per_tok": 2,
    "moe_intermediate_size": 20,
    "intermediate_size": 52,
    "initializer_range": 0.1,
    "norm_topk_prob": True,
    "router_aux_loss_coef": 0.0,
}


@dataclass(frozen=True)
class Recipe:
    steps: int = STEPS
    batch: int = BATCH
    bias_rate: float = 0
    capacity_factor: float | None = None


USUAL = Recipe()


class Steering:
    """Replaces a router's choice by one with a bias, as DeepSeek-V3's report has it, and with a capacity."""

    def __init__(self, router, recipe):
        self.recipe = recipe
        self.bias = torch.zeros(router.num_experts)
        self.margin = math.inf
        router.register_forward_hook(self.choose)

    def choose(self, router, _, output):
        logits = output[0]
        probabilities = logits.softmax(-1)
        ranked, order = (probabilities + self.bias).sort(descending=True)
        self.margin = min(self.margin, (ranked[:, router.top_k - 1] - ranked[:, router.top_k]).min().item() * 10)
        choices = order[:, : router.top_k]
        weights = probabilities.gather(1, choices)
        weights = weights / weights.sum(1, keepdim=True)
        self.loads = choices.flatten().bincount(minlength=router.num_experts).float()
        if self.recipe.capacity_factor:
            capacity = math.ceil(self.recipe.capacity_factor * SEQ * router.top_k / router.num_experts)
            by_expert = torch.zeros_like(logits).scatter(1, choices, weights).view(-1, SEQ, router.num_experts)
            places = by_expert.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
            weights = weights * (places.flatten(0, 1).gather(1, choices) < capacity)
        return logits, weights, choices

    def step(self):
        self.bias += self.recipe.bias_rate * (self.loads.mean() - self.loads).sign()


class SigmoidWatch:
    """Leaves the choices to DeepSeek-V3's own router. It notes how close they were, and steps the router's bias."""

    def __init__(self, router, recipe):
        self.router, self.recipe = router, recipe
        self.margin = math.inf
        router.register_forward_hook(self.watch)

    def watch(self, router, _, output):
        logits, _, self.choices = output
        self.scores = logits.sigmoid()
        merits = (self.scores.detach() + router.e_score_correction_bias).unflatten(1, (router.num_group, -1))
        groups = merits.topk(2).values.sum(2)
        closed = groups < groups.topk(router.topk_group).values[:, -1:]
        merits = merits.masked_fill(closed.unsqueeze(2), -math.inf).flatten(1)
        self.margin = min(self.margin, 10 * gap(groups, router.topk_group), 10 * gap(merits, router.top_k))

    def balancing_loss(self):
        """Equations 17 to 20 of DeepSeek-V3's report, times the experts that a token chooses."""
        experts = self.router.num_experts
        shares = (self.scores / self.scores.sum(1, keepdim=True)).view(-1, SEQ, experts).mean(1)
        chosen = torch.zeros_like(self.scores).scatter(1, self.choices, 1).view(-1, SEQ, experts).mean(1)
        return experts * (shares * chosen).sum(1).mean()

    def step(self):
        loads = self.choices.flatten().bincount(minlength=self.router.num_experts).float()
        self.router.e_score_correction_bias += self.recipe.bias_rate * (loads.mean() - loads).sign()


def make_model(seed=0, model_type="qwen3_moe", base=SMALL, **keys):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(base | keys))
    return transformers.AutoModelForCausalLM.from_config(config)


def balancing_loss(config, router_logits):
    """transformers' own function, for each sequence and layer apart."""
    parts = [rows for logits in router_logits for rows in logits.split(SEQ)]
    return sum(
        load_balancing_loss_func((rows,), config.num_experts, config.num_experts_per_tok) for rows in parts
    ) / len(parts)


def train(model, text, recipe):
    """Trains the model in place, and returns each step's loss and gradient norm."""
    weights = list(model.parameters())
    groups = [
        {"params": [w for w in weights if w.dim() >= 2], "weight_decay": 0.1},
        {"params": [w for w in weights if w.dim() < 2], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-3, betas=(0.9, 0.95), eps=1e-8)
    samples = torch.tensor(list(text.read_bytes())).unfold(0, SEQ + 1, SEQ)
    steps = []
    gates = [layer.mlp.gate for layer in model.model.layers if hasattr(layer.mlp, "experts")]
    sigmoid = model.config.model_type == "deepseek_v3"
    steered = sigmoid or recipe.bias_rate or recipe.capacity_factor
    routers = [(SigmoidWatch if sigmoid else Steering)(gate, recipe) for gate in gates] if steered else []
    balance_weight = getattr(model.config, "router_aux_loss_coef", 0)
    for batch in samples.split(recipe.batch)[: recipe.steps]:
        output = model(batch[:, :-1], use_cache=False, **({"output_router_logits": True} if gates else {}))
        loss = torch.nn.functional.cross_entropy(output.logits.flatten(0, 1), batch[:, 1:].flatten())
        optimizer.zero_grad()
        if sigmoid:
            balance = sum(router.balancing_loss() for router in routers) / len(routers)
        else:
            balance = balancing_loss(model.config, output.router_logits) if gates else 0
        (loss + balance_weight * balance).backward()
        norm = torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        for router in routers:
            router.step()
        margins = [router.margin for router in routers]
        if gates and not routers:
            margins = [gap(torch.cat(output.router_logits), model.config.num_experts_per_tok)]
        steps.append({"loss": loss.item(), "grad_norm": norm.item(), "margin": min(margins, default=1.0)})
    return steps


def gap(scores, k):
    """By how little the last of each row's best k beat the next."""
    ranked = scores.sort(descending=True).values
    return (ranked[:, k - 1] - ranked[:, k]).min().item() if k < scores.size(1) else 1.0


def reference(save, text, recipe=USUAL, **keys):
    """Calls `save` on a new model and trains it. A run in which rounding could decide a route is made again."""
    for seed in range(20):
        model = make_model(seed, **keys)
        save(model)
        steps = train(model, text, recipe)
        if min(step["margin"] for step in steps) > 2e-5:
            return steps, model
    raise AssertionError("every seed has a tie in its routing")
