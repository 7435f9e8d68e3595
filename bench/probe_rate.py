"""How near `probe` comes to the rate of links that are shaped to a known one.

.venv/bin/python bench/probe_rate.py LAUNCHER [--mbits 200 1000] [--nodes 2 4] [--ranks 1 2]

`LAUNCHER NODES RANKS_PER_NODE RATE COMMAND...` must run an MPI job over links of that rate, such as 200mbit.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tomllib

CARAVAN = Path(__file__).resolve().parent.parent / "build/bin/caravan"


def shares_found(launcher: str, mbits: int, nodes: int, ranks: int) -> list[float]:
    """The slowest pair, the fastest pair and the cluster file's network for a node, each over the true rate."""
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/cluster.toml"
        words = [launcher, str(nodes), str(ranks), f"{mbits}mbit", str(CARAVAN), "probe", "--json", "-o", file]
        found = json.loads(subprocess.run(words, capture_output=True, text=True, check=True).stdout)
        written = tomllib.loads(Path(file).read_text())["links"]["network"]["bandwidth"]
    pairs = [pair["bytes_per_s"] for pair in found["pairs"]]
    rates = [min(pairs), max(pairs), float(written.removesuffix(" GB/s")) * 1e9 * ranks]
    return [rate / (mbits * 1e6 / 8) for rate in rates]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("launcher")
    parser.add_argument("--mbits", type=int, nargs="+", default=[200, 1000])
    parser.add_argument("--nodes", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    print("| Mbit/s | Nodes | Ranks a node | Slowest pair | Fastest pair | Cluster file | Time |\n" + "|---" * 7 + "|")
    worst = 0.0
    for case in itertools.product(options.mbits, options.nodes, options.ranks):
        start = time.monotonic()
        shares = shares_found(options.launcher, *case)
        cells = [*map(str, case), *(f"{share:.1%}" for share in shares), f"{time.monotonic() - start:.0f} s"]
        print("|", " | ".join(cells), "|", flush=True)
        worst = max(worst, *(abs(share - 1) for share in shares))
    return int(worst > 0.1)


if __name__ == "__main__":
    sys.exit(main())
