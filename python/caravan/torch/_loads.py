"""Counts of the tokens that each expert was given."""

import os
from collections import Counter
from pathlib import Path

import torch
import torch.distributed as dist


def is_recomputing() -> bool:
    """Whether this forward pass is a checkpoint's second, within the backward pass."""
    return bool(torch._C._current_graph_task_id() != -1)


class ExpertLoads:
    """Adds up the tokens that this rank sends to each expert, in the calls of `dispatch` that it is passed to."""

    def __init__(self) -> None:
        # On the device, so that recording never waits for it.
        self._by_layer: dict[int, torch.Tensor] = {}

    def _add(self, layer: int, tokens: torch.Tensor) -> None:
        before = self._by_layer.get(layer)
        if before is not None and len(before) != len(tokens):
            raise ValueError(f"dispatch: layer {layer} was recorded with {len(before)} experts, but has {len(tokens)}")
        self._by_layer[layer] = tokens if before is None else before + tokens

    def write_csv(self, path: str | os.PathLike[str], group: dist.ProcessGroup | None = None) -> None:
        """Writes the group's sums as `layer,expert,tokens`. All its ranks call this, and its first one writes.

        Ranks may hold different layers, as the stages of a pipeline do.
        """
        everyone: list[dict[int, list[int]]] = [{} for _ in range(dist.get_world_size(group))]
        own = {layer: tokens.tolist() for layer, tokens in self._by_layer.items()}
        dist.all_gather_object(everyone, own, group=group)
        if dist.get_rank(group) != 0:
            return
        totals: Counter[tuple[int, int]] = Counter()
        for by_layer in everyone:
            for layer, counts in by_layer.items():
                totals.update({(layer, expert): tokens for expert, tokens in enumerate(counts)})
        lines = [f"{layer},{expert},{tokens}\n" for (layer, expert), tokens in sorted(totals.items())]
        Path(path).write_text("layer,expert,tokens\n" + "".join(lines))
