"""The way from tokens to experts' rows, as a linear map with its transpose, and how a dispatch works it out.

Each row travels with a ticket, which lists the slots that it is still bound for.
"""

from dataclasses import dataclass

import torch

from caravan.torch._communicator import Team
from caravan.torch._exchange import Traffic, itinerary_of, plan_of, tuned_exchange
from caravan.torch._placement import histogram

_VOID = -1


def widened(values: torch.Tensor) -> torch.Tensor:
    """Sums are made in at least 32 bits, since a narrower one would round at every term."""
    return values if values.element_size() >= 4 else values.float()


@dataclass(frozen=True)
class Leg:
    """Picks rows, some of them several times, and sends them."""

    team: Team
    held: int
    picks: torch.Tensor
    traffic: Traffic | None = None
    """None if they stay on this rank."""
    algorithm: str = "vendor"

    def send(self, picked: torch.Tensor) -> torch.Tensor:
        return picked if self.traffic is None else tuned_exchange(self.team, self.algorithm, picked, self.traffic)

    def spread(self, rows: torch.Tensor) -> torch.Tensor:
        return self.send(rows.index_select(0, self.picks))

    def collect(self, rows: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        if self.traffic is not None:
            rows = tuned_exchange(self.team, self.algorithm, rows.to(dtype), self.traffic.reversed())
        rows = widened(rows)
        return rows.new_zeros(self.held, *rows.shape[1:]).index_add_(0, self.picks, rows)


@dataclass(frozen=True)
class Way:
    """Legs between ranks, and then the last picks, which put rows in the order of the experts."""

    legs: list[Leg]
    last: Leg

    def spread(self, rows: torch.Tensor) -> torch.Tensor:
        for leg in self.legs:
            rows = leg.spread(rows)
        return self.last.spread(rows)

    def collect(self, rows: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        """Sums all that came from one row. `dtype` is what travels, and what is returned."""
        for leg in [self.last, *reversed(self.legs)]:
            rows = leg.collect(rows, dtype)
        return rows.to(dtype)


@dataclass(frozen=True)
class WeightWay:
    """Weights travel in rows of `width`, of which the destination picks single entries."""

    legs: list[Leg]
    last: Leg
    width: int

    def spread(self, weights: torch.Tensor) -> torch.Tensor:
        rows = weights.reshape(-1, self.width)
        for leg in self.legs:
            rows = leg.spread(rows)
        return self.last.spread(rows.flatten())

    def collect(self, entries: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        rows = self.last.collect(entries, dtype).view(-1, self.width)
        for leg in reversed(self.legs):
            rows = leg.collect(rows, dtype)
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

    def __init__(self, team: Team) -> None:
        # Otherwise the second hop would move nothing.
        algorithm = "two-level" if 1 < team.nodes < team.size else "direct"
        plan, itinerary, members = plan_of(team, algorithm), itinerary_of(team, algorithm), range(team.size)
        self.next = [team.upload([plan.next(hop, team.rank, to) for to in members]) for hop in range(plan.hops)]
        blocks = zip(itinerary.sources.tolist(), itinerary.destinations.tolist(), strict=True)
        held = [block for block in blocks if plan.next(0, *block) == team.rank]
        # The blocks that are here after the first hop, and who then holds each source's block for this member.
        self.sources, self.destinations = torch.tensor(held, device="cpu").T
        self.holders = torch.tensor([plan.next(0, source, team.rank) for source in members], device="cpu")


def _relays(team: Team) -> _Relays:
    return team.kept("relays", lambda: _Relays(team))


def _bound_for(ranks: torch.Tensor, members: int) -> torch.Tensor:
    """Whether each member is in each row of `ranks`, by member. The number `members` stands for none."""
    marks = torch.zeros(members + 1, len(ranks), dtype=torch.bool, device=ranks.device)
    return marks.scatter_(0, ranks.T, True)[:members]


def count_rows(team: Team, ranks: torch.Tensor, deduplicate: bool) -> torch.Tensor:
    """For each member: the choices of its experts, the tokens that made them, and the rows of the first hop.

    With these from all members, every later size is known, and the host need not wait for the device again.
    """
    choices = histogram(ranks, team.size)
    if not deduplicate:
        return choices.repeat(3)
    first_hop = _relays(team).next[0][ranks]
    return torch.cat([choices, _bound_for(ranks, team.size).sum(1), _bound_for(first_hop, team.size).sum(1)])


@dataclass(frozen=True)
class Routing:
    tokens: Way
    weights: WeightWay
    counts: torch.Tensor


def _finish(
    team: Team, legs: list[Leg], weight_legs: list[Leg], tickets: torch.Tensor, each: int, rows: int
) -> Routing:
    width = tickets.shape[1]
    # Void entries sort to the end.
    experts, entries = torch.where(tickets == _VOID, each, tickets % each).flatten().sort(stable=True)
    entries = entries[:rows]
    return Routing(
        Way(legs, Leg(team, len(tickets), entries // width)),
        WeightWay(weight_legs, Leg(team, tickets.numel(), entries), width),
        histogram(experts[:rows].long(), each),
    )


def route_flat(team: Team, slots: torch.Tensor, each: int, counts: torch.Tensor, algorithm: str) -> Routing:
    """One row for each choice. `each` is the number of slots on a rank, and `counts` all members' `count_rows`."""
    traffic = Traffic.seen_by(team.rank, counts[:, : team.size])
    tickets, order = slots.flatten().sort(stable=True)
    # Tickets and weights are a few bytes a row: too little to be worth a contest of their own.
    small = Leg(team, slots.numel(), order, traffic, "vendor" if algorithm == "auto" else algorithm)
    leg = Leg(team, len(slots), order // slots.shape[1], traffic, algorithm)
    return _finish(team, [leg], [small], small.send(tickets.int()[:, None]), each, sum(traffic.receives))


def route_deduplicated(team: Team, slots: torch.Tensor, each: int, counts: torch.Tensor) -> Routing:
    """In each hop, one row for each token and next holder."""
    relays = _relays(team)
    choices, tokens, first_hop = counts.split(team.size, dim=1)
    sends = tokens.new_zeros(team.size).index_add_(0, relays.destinations, tokens[relays.sources, relays.destinations])
    receives = tokens.new_zeros(team.size).index_add_(0, relays.holders, tokens[:, team.rank])
    traffics = [Traffic.seen_by(team.rank, first_hop), Traffic(sends.tolist(), receives.tolist())]

    legs = []
    tickets = slots.int()
    for next_holder, traffic in zip(relays.next, traffics, strict=False):
        holders = torch.where(tickets == _VOID, team.size, next_holder[tickets.clamp(min=0) // each])
        peers, picks = torch.nonzero_static(_bound_for(holders, team.size), size=sum(traffic.sends)).T.contiguous()
        legs.append(Leg(team, len(tickets), picks, traffic))
        tickets = legs[-1].send(torch.where(holders[picks] == peers[:, None], tickets[picks], _VOID))
    return _finish(team, legs, legs, tickets, each, int(choices[:, team.rank].sum()))
