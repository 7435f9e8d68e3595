"""The way from tokens to experts' rows, as a linear map with its transpose, and how a dispatch works it out.

Each row travels with its routing metadata, which lists the slots that it is still bound for.
"""

from dataclasses import dataclass

import torch

from caravan.torch._communicator import Communicator
from caravan.torch._exchange import Traffic, plan_of, send_recv_plan_of, tuned_exchange
from caravan.torch._placement import histogram

_VOID = -1


def widened(values: torch.Tensor) -> torch.Tensor:
    """Sums are made in at least 32 bits, since a narrower one would round at every term."""
    return values if values.element_size() >= 4 else values.float()


@dataclass(frozen=True)
class Hop:
    """Picks rows, some of them several times, and sends them."""

    comm: Communicator
    held: int
    picks: torch.Tensor
    traffic: Traffic | None = None
    """None if they stay on this rank."""
    algorithm: str = "vendor"

    def send(self, picked: torch.Tensor) -> torch.Tensor:
        return picked if self.traffic is None else tuned_exchange(self.comm, self.algorithm, picked, self.traffic)

    def spread(self, rows: torch.Tensor) -> torch.Tensor:
        return self.send(rows.index_select(0, self.picks))

    def reduce(self, rows: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if self.traffic is not None:
            rows = tuned_exchange(self.comm, self.algorithm, rows.to(dtype), self.traffic.reversed())
        rows = widened(rows)
        return rows.new_zeros(self.held, *rows.shape[1:]).index_add_(0, self.picks, rows)


@dataclass(frozen=True)
class Way:
    """Hops between ranks, and then the last picks, which put rows in the order of the experts."""

    hops: list[Hop]
    last: Hop

    def spread(self, rows: torch.Tensor) -> torch.Tensor:
        for hop in self.hops:
            rows = hop.spread(rows)
        return self.last.spread(rows)

    def reduce(self, rows: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Sums all that came from one row. `dtype` is what travels, and what is returned."""
        for hop in [self.last, *reversed(self.hops)]:
            rows = hop.reduce(rows, dtype)
        return rows.to(dtype)


@dataclass(frozen=True)
class WeightWay:
    """Weights travel in rows of `width`, of which the destination picks single entries."""

    hops: list[Hop]
    last: Hop
    width: int

    def spread(self, weights: torch.Tensor) -> torch.Tensor:
        rows = weights.reshape(-1, self.width)
        for hop in self.hops:
            rows = hop.spread(rows)
        return self.last.spread(rows.flatten())

    def reduce(self, entries: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        rows = self.last.reduce(entries, dtype).view(-1, self.width)
        for hop in reversed(self.hops):
            rows = hop.reduce(rows, dtype)
        return rows.to(dtype)


@dataclass(frozen=True, eq=False, repr=False)
class Route:
    """The record that `dispatch` leaves for `combine`. It has no public members."""

    _way: Way
    _weights: torch.Tensor
    """One for each of the experts' rows."""
    _shape: tuple[int, ...]
    _dtype: torch.dtype


class _Relays:
    """This member's part in the two-level plan."""

    def __init__(self, comm: Communicator) -> None:
        # Otherwise the second hop would move nothing.
        algorithm = "two-level" if 1 < comm.nodes < comm.size else "direct"
        plan, send_recv, members = plan_of(comm, algorithm), send_recv_plan_of(comm, algorithm), range(comm.size)
        self.next = [comm.upload([plan.next(hop, comm.rank, to) for to in members]) for hop in range(plan.hops)]
        blocks = zip(send_recv.sources.tolist(), send_recv.destinations.tolist(), strict=True)
        held = [block for block in blocks if plan.next(0, *block) == comm.rank]
        # The blocks that are here after the first hop, and who then holds each source's block for this member.
        self.sources, self.destinations = torch.tensor(held, device="cpu").T
        self.holders = torch.tensor([plan.next(0, source, comm.rank) for source in members], device="cpu")


def _relays(comm: Communicator) -> _Relays:
    return comm.kept("relays", lambda: _Relays(comm))


def _bound_for(ranks: torch.Tensor, members: int) -> torch.Tensor:
    """Whether each member is in each row of `ranks`, by member. The number `members` stands for none."""
    marks = torch.zeros(members + 1, len(ranks), dtype=torch.bool, device=ranks.device)
    return marks.scatter_(0, ranks.T, True)[:members]


def count_rows(comm: Communicator, ranks: torch.Tensor, deduplicate: bool) -> torch.Tensor:
    """For each member: the choices of its experts, the tokens that made them, and the rows of the first hop.

    With these from all members, every later size is known, and the host need not wait for the device again.
    """
    choices = histogram(ranks, comm.size)
    if not deduplicate:
        return choices.repeat(3)
    first_hop = _relays(comm).next[0][ranks]
    return torch.cat([choices, _bound_for(ranks, comm.size).sum(1), _bound_for(first_hop, comm.size).sum(1)])


@dataclass(frozen=True)
class Routing:
    tokens: Way
    weights: WeightWay
    counts: torch.Tensor


def _finish(
    comm: Communicator, hops: list[Hop], weight_hops: list[Hop], metadata: torch.Tensor, each: int, rows: int
) -> Routing:
    width = metadata.shape[1]
    # Void entries sort to the end.
    experts, entries = torch.where(metadata == _VOID, each, metadata % each).flatten().sort(stable=True)
    entries = entries[:rows]
    return Routing(
        Way(hops, Hop(comm, len(metadata), entries // width)),
        WeightWay(weight_hops, Hop(comm, metadata.numel(), entries), width),
        histogram(experts[:rows].long(), each),
    )


def route_flat(comm: Communicator, slots: torch.Tensor, each: int, counts: torch.Tensor, algorithm: str) -> Routing:
    """One row for each choice. `each` is the number of slots on a rank, and `counts` all members' `count_rows`."""
    traffic = Traffic.seen_by(comm.rank, counts[:, : comm.size])
    metadata, order = slots.flatten().sort(stable=True)
    # Metadata and weights are a few bytes a row: too little to be worth tuning.
    small = Hop(comm, slots.numel(), order, traffic, "vendor" if algorithm == "auto" else algorithm)
    hop = Hop(comm, len(slots), order // slots.shape[1], traffic, algorithm)
    return _finish(comm, [hop], [small], small.send(metadata.int()[:, None]), each, sum(traffic.receives))


def route_deduplicated(comm: Communicator, slots: torch.Tensor, each: int, counts: torch.Tensor) -> Routing:
    """In each hop, one row for each token and next holder."""
    relays = _relays(comm)
    choices, tokens, first_hop = counts.split(comm.size, dim=1)
    sends = tokens.new_zeros(comm.size).index_add_(0, relays.destinations, tokens[relays.sources, relays.destinations])
    receives = tokens.new_zeros(comm.size).index_add_(0, relays.holders, tokens[:, comm.rank])
    traffics = [Traffic.seen_by(comm.rank, first_hop), Traffic(sends.tolist(), receives.tolist())]

    # Gloo's all-to-all uses a link in one direction at a time.
    algorithm = "direct" if comm.device.type == "cpu" else "vendor"
    hops = []
    metadata = slots.int()
    for next_holder, traffic in zip(relays.next, traffics, strict=False):
        holders = torch.where(metadata == _VOID, comm.size, next_holder[metadata.clamp(min=0) // each])
        peers, picks = torch.nonzero_static(_bound_for(holders, comm.size), size=sum(traffic.sends)).T.contiguous()
        hops.append(Hop(comm, len(metadata), picks, traffic, algorithm))
        metadata = hops[-1].send(torch.where(holders[picks] == peers[:, None], metadata[picks], _VOID))
    return _finish(comm, hops, hops, metadata, each, int(choices[:, comm.rank].sum()))
