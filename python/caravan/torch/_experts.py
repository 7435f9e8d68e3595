"""One layer's experts, spread over a group. It is an implementation of transformers' interface for experts."""

import copy
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import nn

from caravan.torch._all_to_all import all_to_all
from caravan.torch._communicator import ClusterName
from caravan.torch._dispatch import combine, dispatch
from caravan.torch._loads import is_recomputing
from caravan.torch._placement import histogram

Table = list[list[int]]
"""For each rank of the group, the experts that it owns, and then those that it has copies of."""
Stacks = dict[str, torch.Tensor]
"""By the parameter's name. The first dimension runs over some experts."""

_IMPLEMENTATION = "caravan"
_GROUPED_MM_ALIGNMENT = 16


class Adapter(NamedTuple):
    """`scale * left @ right` is added to a stack. It has all experts, in order."""

    stack: str
    left: torch.Tensor
    right: torch.Tensor
    scale: float


def is_experts(module: nn.Module) -> bool:
    """Whether transformers' `use_experts_implementation` has made it."""
    return all(hasattr(module, name) for name in ("has_gate", "has_bias", "is_transposed", "down_proj"))


def stacks_of(experts: nn.Module) -> Stacks:
    return dict(experts.named_parameters(recurse=False))


class _Shared(torch.autograd.Function):
    """An expert's gradient is a sum over the ranks that send it tokens. This makes it their mean."""

    @staticmethod
    def forward(ctx: Any, stack: torch.Tensor, ranks: int) -> torch.Tensor:
        ctx.ranks = ranks
        return stack.view_as(stack)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None]:
        return gradient / ctx.ranks, None


def grouped_mm(rows: torch.Tensor, weights: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
    """Multiplies each run of `counts` rows by its matrix. Every matrix gets a gradient, even if there are no rows."""
    if not len(rows):
        return rows @ weights.sum(0)
    if any(width * rows.element_size() % _GROUPED_MM_ALIGNMENT for width in weights.shape[1:]):
        return torch.cat([run @ matrix for run, matrix in zip(rows.split(counts.tolist()), weights, strict=True)])
    return nn.functional.grouped_mm(rows, weights, offs=counts.cumsum(0, dtype=torch.int32))


class ExpertLayer:
    """The module's stacks are DTensors, whose slots hold the experts in the order of `table`."""

    def __init__(self, module: nn.Module, group: dist.ProcessGroup, device: torch.device, cluster: ClusterName) -> None:
        from transformers.integrations.moe import ExpertsInterface

        self.module, self.group, self.device = module, group, device
        self.options: dict[str, Any] = {"cluster": cluster}
        """Of `dispatch`."""
        self.experts = len(module.down_proj)
        self.rank, self.ranks = group.rank(), group.size()
        self.owned = self.experts // self.ranks
        self.in_order = [list(range(first, first + self.owned)) for first in range(0, self.experts, self.owned)]
        self.adapters: list[Adapter] = []
        self.loads = torch.zeros(self.experts, dtype=torch.int64, device=device)
        """The tokens that this rank has sent to each expert in training, and in how many passes."""
        self.passes = 0
        self.dtype: torch.dtype = module.down_proj.dtype
        """Of the last pass's arithmetic."""
        self.table: Table = []
        self.place(self.in_order)

        ExpertsInterface.register(_IMPLEMENTATION, _forward)
        # With a config of its own, it stays so when the model changes its implementation, as `generate` does.
        module.config = copy.deepcopy(module.config)
        module.config._experts_implementation = _IMPLEMENTATION
        module._caravan_layer = self

    def place(self, table: Table) -> None:
        """Takes note that the owners are as in `table`, and works out which copies this rank sends and gets."""
        slots = {
            expert: (rank, slot) for rank, row in enumerate(table) for slot, expert in enumerate(row[: self.owned])
        }
        # Copies arrive in the order of their owners.
        self.table = [row[: self.owned] + sorted(row[self.owned :], key=slots.__getitem__) for row in table]
        sources = [[slots[expert] for expert in row[self.owned :]] for row in self.table]
        lent = [[slot for owner, slot in row if owner == self.rank] for row in sources]
        self._has_copies = any(sources)
        self._sends = list(map(len, lent))
        self._receives = [sum(owner == rank for owner, _ in sources[self.rank]) for rank in range(self.ranks)]
        self._lent = torch.tensor([slot for row in lent for slot in row], dtype=torch.int64, device=self.device)
        self._held = torch.tensor(self.table[self.rank], device=self.device)

    def compute(self, rows: torch.Tensor, counts: torch.Tensor, stacks: Stacks) -> torch.Tensor:
        """What the experts of `stacks` make of their rows."""
        module = self.module

        def project(values: torch.Tensor, name: str) -> torch.Tensor:
            values = grouped_mm(values, stacks[name] if module.is_transposed else stacks[name].mT, counts)
            if not module.has_bias:
                return values
            # A narrow sum over many rows would lose the gradient.
            bias = stacks[f"{name}_bias"].float().repeat_interleave(counts, 0, output_size=len(rows))
            return values + bias.to(values.dtype)

        if module.has_gate:
            return project(module._apply_gate(project(rows, "gate_up_proj")).to(rows.dtype), "down_proj")
        return project(module.act_fn(project(rows, "up_proj")).to(rows.dtype), "down_proj")

    def _own_stacks(self, dtype: torch.dtype) -> Stacks:
        stacks = {
            name: _Shared.apply(stack.to_local(), self.ranks).to(dtype)
            for name, stack in stacks_of(self.module).items()
        }
        for name, left, right, scale in self.adapters:
            left, right = (factor[self._held[: self.owned]].to(dtype) for factor in (left, right))
            stacks[name] = torch.baddbmm(stacks[name], left, right, alpha=scale)
        return stacks

    def _compute_held(self, rows: torch.Tensor, counts: torch.Tensor) -> torch.Tensor:
        stacks = self._own_stacks(rows.dtype)
        if not self._has_copies:
            return self.compute(rows, counts, stacks)
        # A copy is fetched for each pass, and its gradient goes back the same way. So it has no state to go stale.
        copies = {
            name: all_to_all(stack[self._lent], self._receives, self._sends, self.group, "vendor")
            for name, stack in stacks.items()
        }
        own_counts, copy_counts = counts[: self.owned], counts[self.owned :]
        own_rows, copy_rows = rows.tensor_split([int(own_counts.sum())])
        return torch.cat([self.compute(own_rows, own_counts, stacks), self.compute(copy_rows, copy_counts, copies)])

    def forward(self, tokens: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
        module, kind = self.module, tokens.device.type
        if module.training and not is_recomputing():
            self.loads += histogram(ids.long(), self.experts)
            self.passes += 1
        self.dtype = min(tokens.dtype, module.down_proj.dtype, key=lambda each: each.itemsize)
        if torch.is_autocast_enabled(kind):
            self.dtype = torch.get_autocast_dtype(kind)
        with torch.autocast(kind, enabled=False):
            rows, counts, route = dispatch(tokens.to(self.dtype), ids, weights, self.table, self.group, **self.options)
            outputs = self._compute_held(rows, counts)
            if getattr(module, "has_post_expert_norm", False):
                outputs = module._apply_post_expert_norm(
                    outputs, self._held.repeat_interleave(counts, output_size=len(rows))
                )
            return combine(outputs, route).to(tokens.dtype)


def _forward(
    module: nn.Module, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    # Sizes depend on the routing, and come from the other ranks.
    return torch.compiler.disable(module._caravan_layer.forward)(hidden_states, top_k_index, top_k_weights)
