"""Dispatch and combine, each the other's transpose."""

import zlib
from typing import Any

import torch
import torch.distributed as dist

from caravan.torch._communicator import ClusterName, Communicator, communicator_of, require_agreement
from caravan.torch._exchange import ALGORITHMS, check_algorithm
from caravan.torch._loads import ExpertLoads, is_recomputing
from caravan.torch._placement import Placement, PlacementArgument, histogram, placement_of
from caravan.torch._routing import Route, Routing, Way, count_rows, route_deduplicated, route_flat, widened

_INTEGERS = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


class _Dispatch(torch.autograd.Function):
    """One node for tokens and weights, so that their backward exchanges come in one order on all ranks."""

    @staticmethod
    def forward(
        ctx: Any, tokens: torch.Tensor, weights: torch.Tensor, anchor: torch.Tensor, routing: Routing
    ) -> tuple[torch.Tensor, torch.Tensor]:
        ctx.routing, ctx.weights_shape = routing, weights.shape
        return routing.tokens.spread(tokens), routing.weights.spread(weights)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, rows: torch.Tensor, weights: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None, None]:
        tokens = ctx.routing.tokens.reduce(rows, rows.dtype)
        return tokens, ctx.routing.weights.reduce(weights, weights.dtype).view(ctx.weights_shape), None, None


class _Combine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, outputs: torch.Tensor, weights: torch.Tensor, way: Way, dtype: torch.dtype) -> torch.Tensor:
        ctx.way = way
        ctx.save_for_backward(outputs, weights)
        return way.reduce(outputs * widened(weights)[:, None], dtype)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, None, None]:
        outputs, weights = ctx.saved_tensors
        rows = widened(ctx.way.spread(gradient))
        return (rows * weights[:, None]).to(outputs.dtype), (rows * outputs).sum(1).to(weights.dtype), None, None


def _check_tensors(tokens: torch.Tensor, expert_ids: torch.Tensor, weights: torch.Tensor) -> None:
    shapes = [tuple(tensor.shape) for tensor in (tokens, expert_ids, weights)]
    if tokens.dim() != 2 or expert_ids.dim() != 2 or shapes[1] != shapes[2] or len(tokens) != len(expert_ids):
        raise ValueError(f"dispatch: tokens, expert_ids and weights must be (T, H), (T, k) and (T, k), not {shapes}")
    if expert_ids.shape[1] == 0:
        raise ValueError("dispatch: expert_ids has no columns, but each token must choose an expert")
    if expert_ids.dtype not in _INTEGERS:
        raise TypeError(f"dispatch: expert_ids must hold integers, but is {expert_ids.dtype}")
    for name, tensor in (("tokens", tokens), ("weights", weights)):
        if not tensor.is_floating_point() or tensor.element_size() < 2:
            raise TypeError(f"dispatch: {name} must be floating point of 16 bits or more, but is {tensor.dtype}")
    if not tokens.device == expert_ids.device == weights.device:
        raise ValueError(
            f"dispatch: tokens are on {tokens.device}, expert_ids on {expert_ids.device} and weights on "
            f"{weights.device}, but all must be on one device"
        )


def _route(
    comm: Communicator, places: Placement, ids: torch.Tensor, terms: dict[str, int], deduplicate: bool, algorithm: str
) -> Routing:
    # Stray ids are reported in the all-gather, so that all ranks raise and none is left waiting.
    valid = ids.clamp(0, places.experts - 1)
    slots = places.slots_for(valid, comm.rank)
    own_counts = count_rows(comm, slots // places.per_rank, deduplicate)
    own = torch.cat([comm.upload(list(terms.values())), (valid != ids).sum()[None], own_counts])
    header, strays, counts = comm.all_gather(own).split([len(terms), 1, len(own_counts)], dim=1)
    require_agreement("dispatch", list(terms), header)
    for rank, _ in strays.nonzero()[:1].tolist():
        raise ValueError(
            f"dispatch: {int(strays[rank])} of rank {rank}'s expert ids lie outside 0 to {places.experts - 1}"
        )
    if deduplicate:
        return route_deduplicated(comm, slots, places.per_rank, counts)
    return route_flat(comm, slots, places.per_rank, counts, algorithm)


def dispatch(
    tokens: torch.Tensor,
    expert_ids: torch.Tensor,
    weights: torch.Tensor,
    placement: PlacementArgument,
    group: dist.ProcessGroup | None = None,
    *,
    deduplicate: bool = True,
    algorithm: str = "auto",
    cluster: ClusterName = None,
    loads: ExpertLoads | None = None,
    layer: int = 0,
) -> tuple[torch.Tensor, torch.Tensor, Route]:
    """Sends each token to the ranks that hold its experts. All ranks of the group call it, even with no tokens.

    Args:
        tokens: (T, H). T may differ by rank.
        expert_ids: (T, k), the experts that each token chose.
        weights: (T, k), by which `combine` multiplies those experts' outputs.
        placement: The number of experts, to be held in consecutive runs; or each rank's expert ids, as lists that may
            differ in length. An expert that is listed several times shares its tokens evenly among its copies.
        group: The default group if left out.
        deduplicate: Send a token once to each node and once to each rank there, not once to each expert.
        algorithm: The all-to-all of a dispatch without deduplication.
        cluster: A cluster file or preset, in place of CARAVAN_CLUSTER.
        loads: Where to count each expert's tokens, under the number `layer`.

    Returns:
        The rows for this rank's experts, expert after expert in the placement's order; how many rows each of them
        has, on the tokens' device; and the route, for `combine`.
    """
    check_algorithm("dispatch", algorithm)
    if deduplicate and algorithm not in ("auto", "two-level"):
        raise ValueError(f"dispatch: algorithm {algorithm!r} needs deduplicate=False; deduplication is two-level")
    _check_tensors(tokens, expert_ids, weights)
    comm = communicator_of(group, tokens.device, cluster)
    places = placement_of(placement, comm)
    # Discovery is a collective, which must come first even if the ranks turn out to differ in their options.
    _ = comm.topology
    terms = {
        "the width of tokens": tokens.shape[1],
        "the experts that a token chooses": expert_ids.shape[1],
        "the dtype of tokens or weights": zlib.crc32(f"{tokens.dtype}{weights.dtype}".encode()),
        "the placement": places.digest,
        "deduplicate": int(deduplicate),
        "the algorithm": ALGORITHMS.index(algorithm),
    }
    ids = expert_ids.long()
    routing = _route(comm, places, ids, terms, deduplicate, algorithm)
    if loads is not None and not is_recomputing():
        loads._add(layer, histogram(ids, places.experts))
    # Peers wait for this rank in the backward pass, even if none of its own tensors needs a gradient.
    anchor = tokens.new_empty(0).requires_grad_(torch.is_grad_enabled())
    rows, row_weights = _Dispatch.apply(tokens, weights, anchor, routing)
    counts = routing.counts[: len(places.table[comm.rank])]
    return rows, counts, Route(routing.tokens, row_weights, tuple(rows.shape), tokens.dtype)


def combine(outputs: torch.Tensor, route: Route) -> torch.Tensor:
    """Returns, for each token that was dispatched, the weighted sum of its experts' outputs, in the tokens' dtype.

    `outputs` has the shape and order of the rows that `dispatch` returned with `route`. All ranks of the group call
    this, and if one of them runs the backward pass through the result, all must.
    """
    if not isinstance(route, Route):
        raise TypeError(f"combine: route must be the third result of dispatch, but is a {type(route).__name__}")
    if tuple(outputs.shape) != route._shape:
        raise ValueError(f"combine: outputs has the shape {tuple(outputs.shape)}, but dispatch gave {route._shape}")
    # The weights tie this to the dispatch, whose backward pass thus runs even where the experts were skipped.
    return _Combine.apply(outputs, route._weights, route._way, route._dtype)
