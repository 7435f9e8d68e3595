"""A Frontier-like dragonfly, described for SimGrid and for the planner. bench/alltoall/README.md has the reasons."""

from dataclasses import dataclass
from itertools import combinations

# From presets/clusters/frontier.toml: bytes a second each way, times the efficiency.
GPUS_PER_NODE = 8
NICS_PER_NODE = 4
NODES_PER_SWITCH = 4
NODES_PER_GROUP = 128
PACKAGE = 200e9 * 0.75
FABRIC = 150e9 * 0.6
PORT = 25e9 * 0.85
TAPER = 0.57
# Adaptive routing spreads a switch's traffic over its 31 links in the group, and a detour takes two of them.
UPLINK = 31 * PORT / 2
EAGER_BYTES = 16384


def link(name: str, bandwidth: float, latency: float) -> str:
    return f'<link id="{name}" bandwidth="{bandwidth}Bps" latency="{latency}s" sharing_policy="SPLITDUPLEX"/>'


def up(name: str) -> str:
    return f'<link_ctn id="{name}" direction="UP"/>'


def down(name: str) -> str:
    return f'<link_ctn id="{name}" direction="DOWN"/>'


@dataclass(frozen=True)
class Dragonfly:
    ranks: int
    # Between two nodes. The other latencies and the cost of a send keep the preset's proportions to it.
    latency: float = 20e-6
    # Half of the memory's 1.6 TB/s, since a copy reads and writes.
    copy_bandwidth: float = 800e9

    @property
    def nodes(self) -> int:
        return self.ranks // GPUS_PER_NODE

    @property
    def gap(self) -> float:
        return self.latency / 10

    def hosts(self) -> list[str]:
        return [f"node{node}.gpu{gpu}" for node in range(self.nodes) for gpu in range(GPUS_PER_NODE)]

    def node_zone(self, node: str) -> list[str]:
        gpus = [f"{node}.gpu{gpu}" for gpu in range(GPUS_PER_NODE)]
        lines = [f'<zone id="{node}" routing="Full">', *(f'<host id="{gpu}" speed="1Gf"/>' for gpu in gpus)]
        lines.append(f'<router id="{node}.edge"/>')
        lines += [link(f"{gpu}.fabric", FABRIC, self.latency / 4) for gpu in gpus]
        for package in range(NICS_PER_NODE):
            lines.append(link(f"{node}.package{package}", PACKAGE, 0.4 * self.latency))
            lines.append(link(f"{node}.nic{package}", PORT, self.latency / 2))
        for a, b in combinations(range(GPUS_PER_NODE), 2):
            across = up(f"{gpus[a]}.fabric") + down(f"{gpus[b]}.fabric")
            way = up(f"{node}.package{a // 2}") if a // 2 == b // 2 else across
            lines.append(f'<route src="{gpus[a]}" dst="{gpus[b]}">{way}</route>')
        for index, gpu in enumerate(gpus):
            lines.append(f'<route src="{gpu}" dst="{node}.edge">{up(f"{node}.nic{index // 2}")}</route>')
        return [*lines, "</zone>"]

    def platform(self) -> str:
        lines = ['<?xml version="1.0"?>', '<!DOCTYPE platform SYSTEM "https://simgrid.org/simgrid.dtd">']
        lines += ['<platform version="4.1">', '<zone id="dragonfly" routing="Full">']
        for node in range(self.nodes):
            lines += self.node_zone(f"node{node}")
        # A route cannot be empty, so the nodes of one switch meet on a link that never limits them.
        lines.append('<link id="crossbar" bandwidth="1000TBps" latency="0s" sharing_policy="FATPIPE"/>')
        tiers = [
            ("switch", NODES_PER_SWITCH, UPLINK, 0.0),
            ("group", NODES_PER_GROUP, NODES_PER_GROUP * NICS_PER_NODE * PORT * TAPER, self.latency / 8),
        ]
        for tier, span, bandwidth, latency in tiers:
            lines += [link(f"{tier}{first // span}", bandwidth, latency) for first in range(0, self.nodes, span)]
        for a, b in combinations(range(self.nodes), 2):
            way = ""
            for tier, span, _, _ in reversed(tiers):
                if a // span != b // span:
                    way = up(f"{tier}{a // span}") + way + down(f"{tier}{b // span}")
            ends = f'src="node{a}" dst="node{b}" gw_src="node{a}.edge" gw_dst="node{b}.edge"'
            way = way or '<link_ctn id="crossbar"/>'
            lines.append(f"<zoneRoute {ends}>{way}</zoneRoute>")
        return "\n".join([*lines, "</zone>", "</platform>", ""])

    def settings(self) -> dict[str, object]:
        return {
            "smpi/coll-selector": "mpich",
            # Timing the host's own computation would make every run differ.
            "smpi/simulate-computation": "no",
            "smpi/host-speed": "1Gf",
            # The defaults describe TCP over Ethernet.
            "network/model": "CM02",
            "network/TCP-gamma": 0,
            "network/crosstraffic": 0,
            "smpi/os": f"0:{self.gap}:0",
            "smpi/ois": f"0:{self.gap}:0",
            "smpi/async-small-thresh": EAGER_BYTES,
            "smpi/send-is-detached-thresh": EAGER_BYTES,
        }

    def cluster(self) -> str:
        lines = ["version = 1", 'base = "frontier"']
        for name, share in {"package": 0.4, "infinity-fabric": 0.5, "network": 1, "global": 1.25}.items():
            lines += [f"[links.{name}]", f'latency = "{share * self.latency * 1e6:g} us"']
            lines.append(f'gap = "{self.gap * 1e6:g} us"')
        return "\n".join([*lines, ""])
