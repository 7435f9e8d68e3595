"""Moves experts between steps, with their optimizer state, where the trainer's own rule says that it pays.

Whoever asks for a state dict finds the experts in order: they go back first, and move again after the next step.
"""

import weakref
from collections.abc import Iterator
from functools import cached_property, partial

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FSDPModule
from torch.distributed.tensor import DTensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook

from caravan import _native
from caravan.torch._communicator import communicator_of
from caravan.torch._experts import ExpertLayer, Table, stacks_of
from caravan.torch._timing import seconds_per_byte, seconds_per_flop

UNTYPICAL_STEPS = 16
"""Routing changes fastest at the start of a run."""
_REDUNDANT_EXPERTS = 1


def _move(layer: ExpertLayer, before: Table, after: Table, stacks: list[torch.Tensor]) -> None:
    """Each of `stacks` is this rank's part of a tensor that is laid out as the layer's own are."""
    was, now = (
        {expert: (rank, slot) for rank, row in enumerate(table) for slot, expert in enumerate(row[: layer.owned])}
        for table in (before, after)
    )
    moves = sorted((was[expert], now[expert]) for expert in was if was[expert] != now[expert])
    if not moves:
        return
    ranks = range(layer.ranks)
    leaving = [[source[1] for source, to in moves if (source[0], to[0]) == (layer.rank, peer)] for peer in ranks]
    arriving = [[to[1] for source, to in moves if (source[0], to[0]) == (peer, layer.rank)] for peer in ranks]
    sent, filled = (
        torch.tensor([slot for row in lists for slot in row], dtype=torch.int64, device=layer.device)
        for lists in (leaving, arriving)
    )
    for stack in stacks:
        arrived = stack.new_empty(len(filled), *stack.shape[1:])
        dist.all_to_all_single(arrived, stack[sent], list(map(len, arriving)), list(map(len, leaving)), layer.group)
        stack[filled] = arrived


def _is_by_expert(value: torch.Tensor, stack: DTensor) -> bool:
    is_plain = isinstance(value, DTensor) and type(value.to_local()) is torch.Tensor
    return is_plain and len(value) == len(stack) and value.placements[-1].is_shard(0)


class Balancer:
    def __init__(self, layers: list[ExpertLayer]) -> None:
        self._layers = layers
        self._histories = [_native.LoadHistory() for _ in layers]
        self._counted = self._counts()
        self.wanted = [layer.table for layer in layers]
        self._optimizers: weakref.WeakKeyDictionary[Optimizer, bool] = weakref.WeakKeyDictionary()
        """Those that have made a step, and whether they train this model."""
        self._has_stepped = False
        self._steps = 0
        for layer in layers:
            layer.module.register_state_dict_pre_hook(partial(self._put_in_order, [layer]))
            layer.module.register_load_state_dict_pre_hook(partial(self._put_in_order, [layer]))

    def watch_optimizers(self, model: nn.Module) -> None:
        """The hook is global, so it must not keep the model alive."""
        balancer, trained = weakref.proxy(self), weakref.proxy(model)
        hook = register_optimizer_step_pre_hook(lambda optimizer, *_: balancer._before_step(optimizer, trained))
        weakref.finalize(model, hook.remove)

    def _before_step(self, optimizer: Optimizer, model: nn.Module) -> None:
        if optimizer not in self._optimizers:
            own = set(model.parameters())
            self._optimizers[optimizer] = any(
                each in own for group in optimizer.param_groups for each in group["params"]
            )
            if self._optimizers[optimizer]:
                optimizer.register_state_dict_pre_hook(partial(self._put_in_order, self._layers))
                optimizer.register_load_state_dict_pre_hook(partial(self._put_in_order, self._layers))
                # What state it has was loaded, and so is in order.
                for layer in self._layers:
                    if layer.table != layer.in_order:
                        state = [value.detach().to_local() for value, _ in self._state_of(layer, [optimizer])]
                        _move(layer, layer.in_order, layer.table, state)
        self._has_stepped |= self._optimizers[optimizer]

    def _state_of(self, layer: ExpertLayer, optimizers: list[Optimizer]) -> Iterator[tuple[torch.Tensor, DTensor]]:
        """Each tensor that an optimizer keeps for one of the layer's stacks, with that stack."""
        if isinstance(layer.module, FSDPModule):
            layer.module.reshard()
        for optimizer in optimizers:
            for stack in stacks_of(layer.module).values():
                for value in optimizer.state.get(stack, {}).values():
                    if isinstance(value, torch.Tensor) and value.numel() > 1:
                        yield value, stack

    @torch.no_grad()
    def _migrate(self, layer: ExpertLayer, table: Table) -> None:
        if table == layer.table:
            return
        state = list(self._state_of(layer, list(self._optimizers)))
        # A quantised or factored state may mix the experts.
        if not all(_is_by_expert(value, stack) for value, stack in state):
            return
        stacks = list(stacks_of(layer.module).values())
        tensors = stacks + [stack.grad for stack in stacks if stack.grad is not None] + [value for value, _ in state]
        _move(layer, layer.table, table, [tensor.to_local() for tensor in tensors])
        # A backward pass that is still to come would find other weights, and now says so.
        torch.autograd.graph.increment_version(stacks)
        layer.place(table)

    def _put_in_order(self, layers: list[ExpertLayer], *_: object) -> None:
        self._has_stepped = False
        for layer in layers:
            self._migrate(layer, layer.in_order)

    @cached_property
    def rates(self) -> tuple[float, float]:
        """The measured seconds of one FLOP of an expert, and of one byte to another rank of the group."""
        layer = self._layers[0]
        world, dtype = communicator_of(None, layer.device), layer.dtype
        return seconds_per_flop(world, layer.module.down_proj.shape[1:], dtype), seconds_per_byte(world, layer.group)

    def _counts(self) -> list[torch.Tensor]:
        return [nn.functional.pad(layer.loads, (0, 1), value=layer.passes) for layer in self._layers]

    def _record_step(self) -> None:
        layers = self._layers
        counts = self._counts()
        before, self._counted = self._counted, counts
        self._steps += 1
        if self._steps <= UNTYPICAL_STEPS:
            return
        step = torch.cat(counts) - torch.cat(before)
        dist.all_reduce(step)
        groups = dist.get_world_size() // layers[0].ranks
        flop_s, byte_s = self.rates
        for index, (layer, sums) in enumerate(zip(layers, step.cpu().split(list(map(len, counts))), strict=True)):
            self._histories[index].record((sums[:-1] / groups).tolist())
            weights = sum(stack.numel() for stack in stacks_of(layer.module).values()) / layer.experts
            passes = int(sums[-1]) // dist.get_world_size()
            times = 6 * weights * flop_s, weights * layer.dtype.itemsize * byte_s, passes
            proposal = self._histories[index].propose(self.wanted[index], _REDUNDANT_EXPERTS, *times)
            self.wanted[index] = proposal or self.wanted[index]

    def before_forward(self) -> None:
        """Only the first pass after a step has no graph that would miss the experts."""
        if self._has_stepped:
            self._has_stepped = False
            self._record_step()
            for index, layer in enumerate(self._layers):
                self._migrate(layer, self.wanted[index])
                self.wanted[index] = layer.table
        for layer in self._layers:
            # Gradients that FSDP held back would not follow their experts.
            if isinstance(layer.module, FSDPModule) and layer.table != layer.in_order:
                layer.module.set_requires_gradient_sync(True)
