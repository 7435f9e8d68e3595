"""The all-to-all and the dispatch, on one machine that a cluster file cuts into nodes."""

from math import comb

import pytest
from driver import answer, refusal


def test_dedup_sends_a_token_once_to_each_node(nodes_of_two):
    bench = answer("bench dispatch --ranks 6 --experts 24 --top-k 6 --hidden 8 --tokens 2000 --cluster", nodes_of_two)
    crossed = {run["dispatch"]: run["inter_node_bytes"] / (2 * 6 * 2000 * 8 * 4) for run in bench["runs"]}
    reached = 2 * (1 - comb(16, 6) / comb(24, 6))
    assert crossed == pytest.approx({"vendor": 4, "flat": 4, "dedup": reached}, rel=0.01)
    assert bench["inter_node_bytes"] == pytest.approx(bench["expected_inter_node_bytes"], rel=0.01)
    assert (bench["dispatch"], bench["nodes"]) == ("dedup", 3)


@pytest.mark.parametrize("flags", ["", "--uneven --algorithm two-level"])
def test_bus_bandwidth_is_that_of_nccl_tests(nodes_of_two, flags):
    bench = answer("bench alltoall --ranks 4 --sizes 100,2KiB --repeats 1 --cluster", nodes_of_two, flags)
    assert [size["peer_bytes"] for size in bench["sizes"]] == [100, 2048]
    for size in bench["sizes"]:
        assert size["bus_bytes_per_s"] == pytest.approx(4 * size["peer_bytes"] / size["time_s"] * 3 / 4)
        assert size["speedup"] == pytest.approx(size["vendor_time_s"] / size["time_s"])


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("bench dispatch --ranks 3 --experts 8", "multiple of the 3 ranks"),
        ("bench dispatch --experts 4 --top-k 5", "--top-k"),
        ("bench alltoall --sizes 0", "--sizes"),
        ("bench alltoall --sizes 64,1.5", "a whole number of bytes"),
        ("bench alltoall --ranks 2000", "1,024 without --predict"),
        ("bench alltoall --predict --ranks 2000", "needs --cluster"),
        ("bench alltoall --algorithm halo", "two-level"),
        ("bench altoall", "alltoall"),
    ],
)
def test_bad_input_is_named(words, cause):
    assert cause in refusal(words)
