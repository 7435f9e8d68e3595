"""The program compares every call with MPI's own. These tests add the proof of which path the calls took."""

import re
import subprocess

import pytest
from preloading import OURS, nodes

ODD_NODES = nodes(5, 1, 3, 7, 2, 1, 4, 1)
# Sizes 1 to 24, and 12 a second time.
COMMUNICATORS = 25


@pytest.mark.slow
def test_every_algorithm_equals_mpi_at_every_size(play):
    job = play("sizes", OURS, word=8, ranks=ODD_NODES)
    assert job.calls == dict.fromkeys(OURS, 8 * COMMUNICATORS)
    assert {int(size) for size in re.findall(r"among (\d+) rank", job.errors)} == set(range(1, 25))


@pytest.mark.slow
def test_tuning_equals_mpi_at_every_size(play):
    job = play("sizes", ["auto"], word=1, ranks=ODD_NODES)
    assert job.calls.total() == COMMUNICATORS - job.errors.count("is left to MPI") > 20


@pytest.mark.parametrize("timeout", ["", "5min"])
def test_settled_choices_equal_mpi(play, timeout):
    calls = play("repeats", [*OURS, "vendor", "auto"], CARAVAN_TIMEOUT=timeout).calls
    assert calls.total() == 7 * 201
    assert all(calls[algorithm] >= 201 for algorithm in [*OURS, "vendor"])


@pytest.mark.parametrize("plain_calls", [0, 4])
def test_a_type_with_gaps_on_any_rank_takes_all_to_mpi(play, plain_calls):
    calls = play("gaps", OURS, word=plain_calls).calls
    assert calls.pop("vendor") == 12 * len(OURS)
    assert calls == (dict.fromkeys(OURS, 12 * plain_calls) if plain_calls else {})


def test_a_type_with_gaps_after_tuning_equals_mpi(play):
    calls = play("gaps", ["auto"], word=20, ranks=nodes(2, 1)).calls
    assert calls.total() == 8 * 21
    assert calls["vendor"] >= 8


def test_in_place_and_intercommunicators_are_not_touched(play):
    job = play("untouched", ["two-level"])
    assert (job.code, job.errors) == (0, "")


def test_one_buffer_for_both_directions_goes_to_mpi(play):
    assert play("aliased", ["two-level"]).calls == {"vendor": 1}


@pytest.mark.parametrize("name", ["libcuda.so.1", "libamdhip64.so.6"])
def test_device_memory_on_one_rank_takes_all_to_mpi(play, build, name):
    runtime = build(name, "gpu_runtime.cpp", "-shared", "-fPIC")
    assert play("device", ["two-level"], word=runtime).calls == {"two-level": 2, "vendor": 3}


def test_communicators_come_and_go(play):
    assert play("churn", ["node-pairs"], CARAVAN_TIMEOUT="5min").calls["node-pairs"] >= 120


def test_threads_exchange_at_once_on_their_own_communicators(play):
    assert play("threads", ["direct", "two-level", "auto"], ranks=nodes(2, 1)).calls.total() == 3 * 3 * 20


def test_wildcard_receives_and_attributes_are_undisturbed(play):
    assert play("bystanders", OURS).calls == dict.fromkeys(OURS, 2)


def test_a_block_above_2_gib_arrives_whole(play):
    assert play("huge", ["direct", "node-pairs"], ranks=nodes(2, 1)).calls == {"direct": 1, "node-pairs": 1}


def test_communicators_that_are_never_freed_are_reported_at_the_end(play):
    assert play("world", ["two-level"]).calls == {"two-level": 2}


def test_it_is_silent_unless_asked(play):
    job = play("world", ["two-level"], CARAVAN_VERBOSE="")
    assert (job.code, job.output, job.errors) == (0, "", "")


def test_only_two_symbols_are_exported(library):
    table = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    assert [line.split()[-1] for line in table.splitlines()] == ["MPI_Alltoall", "MPI_Alltoallv"]
