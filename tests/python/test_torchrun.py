import csv
import json

import pytest
from launching import FORKED, HERE, ROOT, torchrun
from on_every_rank import CHECKS, NODES

from caravan.torch import bench


@pytest.fixture(scope="module")
def launch():
    return torchrun(len(NODES), *FORKED, HERE / "on_every_rank.py")


@pytest.mark.slow
@pytest.mark.parametrize("check", CHECKS)
def test_on_every_rank(launch, check):
    assert check in launch.stdout.split(), launch.stderr


@pytest.mark.quick
def test_the_example_learns_and_writes_its_loads(tmp_path):
    run = torchrun(2, *FORKED, ROOT / "examples/moe_layer.py", "--loads", tmp_path / "loads.csv")
    assert run.returncode == 0, run.stderr
    losses = [float(line.split()[-1]) for line in run.stdout.splitlines()]
    assert losses[-1] < losses[0] / 2
    rows = list(csv.DictReader((tmp_path / "loads.csv").read_text().splitlines()))
    assert [row["expert"] for row in rows] == list("01234")
    ranks, steps, tokens, top_k = 2, 30, 128, 2
    assert sum(int(row["tokens"]) for row in rows) == ranks * steps * tokens * top_k


def test_the_bench_on_a_host_that_a_cluster_file_cuts_in_two(tmp_path):
    cluster = tmp_path / "pairs.toml"
    cluster.write_text('version = 1\nbase = "rtx4090"\ngpus_per_node = 2\n')
    options = ["--sizes", "64", "4096", "--rounds=1", "--tokens=16", "--hidden=8", "--experts=6", "--top-k=6"]
    run = torchrun(3, "-m", "caravan.torch.bench", *options, "--cluster", cluster, "--json")
    assert run.returncode == 0, run.stderr
    report = json.loads(run.stdout)
    assert (report["ranks"], report["nodes"]) == (3, 2)
    names = ["vendor", "direct", "pairwise", "two-level", "node-pairs", "auto"]
    assert [row["algorithm"] for row in report["all_to_all"]] == names * 2
    for row in report["all_to_all"]:
        assert row["bus_bytes_per_second"] == pytest.approx(3 * row["bytes_per_peer"] / row["seconds"] * 2 / 3)
    # Every token chooses every expert. Two ranks have two experts on the other node, and one has four.
    assert [row["rows_between_nodes"] for row in report["dispatch"]] == [16 * (2 + 2 + 4), 16 * 3]
    assert bench._tables(report).splitlines()[-1].split()[:2] == ["deduplicated", "48"]
