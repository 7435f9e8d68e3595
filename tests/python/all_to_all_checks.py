"""all_to_all against all_to_all_single. Every rank runs each check."""

import itertools
import os
import time
import weakref
from unittest import mock

import torch
import torch.distributed as dist
from watching import gathered, node_labels, refused, subgroups, watched

from caravan.torch import _exchange, _relay_plan, all_to_all
from caravan.torch._communicator import communicator_of

PLANS = ["vendor", "direct", "pairwise", "two-level", "three-level", "node-pairs"]
RELAYED = PLANS[3:]


def matrices(size, seed):
    generator = torch.Generator().manual_seed(seed)
    dense = torch.randint(1, 9, (size, size), generator=generator)
    ranks = torch.arange(size)
    chosen = seed % size
    yield dense
    yield dense * (torch.rand(size, size, generator=generator) < 0.3)
    yield dense * (ranks != chosen)[:, None] * (ranks != (chosen + 1) % size)
    yield dense * (ranks == chosen)
    yield dense * (ranks == chosen)[:, None]
    yield dense * 0


def reference(rows, receives, sends, group):
    output = rows.new_empty(sum(receives), *rows.shape[1:])
    dist.all_to_all_single(output, rows.detach().contiguous(), receives, sends, group=group)
    return output


def compare(matrix, algorithms, trailing=(3,), group=None, given=(True, True)):
    rank = dist.get_rank(group)
    sends, receives = matrix[rank].tolist(), matrix[:, rank].tolist()
    torch.manual_seed(int(matrix.sum()) * 100 + rank)
    rows = torch.randn(sum(sends), *trailing, requires_grad=True)
    gradient = torch.randn(sum(receives), *trailing)
    expected = reference(rows, receives, sends, group)
    expected_gradient = reference(gradient, sends, receives, group)
    for algorithm in algorithms:
        output = all_to_all(rows, receives if given[0] else None, sends if given[1] else None, group, algorithm)
        assert torch.equal(output, expected), (algorithm, matrix)
        # Handing autograd a gradient would make each rank spend a second on importing SymPy.
        [found] = torch.autograd.grad((output * gradient).sum(), rows)
        assert torch.equal(found, expected_gradient), (algorithm, matrix)


def check_variable_counts():
    for matrix, trailing in zip(matrices(dist.get_world_size(), 1), itertools.cycle([(), (2, 3)])):
        compare(matrix, PLANS, trailing)


def check_split_sizes_may_be_left_out():
    size = dist.get_world_size()
    for rows in (0, 1, 5):
        compare(torch.full((size, size), rows), PLANS, given=(False, False))
    compare(next(matrices(size, 3)), PLANS, given=(False, True))
    compare(torch.arange(size)[:, None].expand(size, size), PLANS, given=(True, False))


def check_chunks():
    size = dist.get_world_size()
    with mock.patch.multiple(_relay_plan, CHUNK_BYTES=100, LONGEST_UNIT_OF_CHUNKS=16):
        for matrix in itertools.islice(matrices(size, 4), 4):
            compare(matrix, RELAYED, (5,))
        with watched("batch_isend_irecv") as batches:
            compare(torch.ones(size, size, dtype=torch.int64), ["two-level"], (96,), given=(False, False))
        assert len(batches) >= 2 * _relay_plan.MAX_CHUNKS


def check_any_dtype_and_layout():
    rank, size = dist.get_rank(), dist.get_world_size()
    values = torch.arange(size * size * 8).view(size, size, 8) % 101
    dtypes = [torch.bool, torch.int16, torch.bfloat16, torch.float8_e4m3fn, torch.complex64]
    cases = [(values[rank, :, :3].to(dtype), values[:, rank, :3].to(dtype)) for dtype in dtypes]
    cases.append((values[rank, :, ::2], values[:, rank, ::2]))
    cases.append((values[rank, :, :0], values[:, rank, :0]))
    cases.append(((values[rank] * 1j).conj(), values[:, rank] * -1j))
    unaligned = torch.cat([torch.zeros(1), values[rank].flatten()]).byte()[1:].view(size, 8)
    cases.append((unaligned, values[:, rank].byte()))
    for (rows, expected), algorithm in itertools.product(cases, ["vendor", "direct", "node-pairs"]):
        output = all_to_all(rows, algorithm=algorithm)
        assert output.dtype == rows.dtype
        assert output.tolist() == expected.tolist(), (algorithm, rows.dtype)


def check_subgroups():
    for group in subgroups([1, 2, 4, 5], [0, 3], [0, 2, 5], [4]):
        for matrix in itertools.islice(matrices(dist.get_world_size(group), 5), 3):
            compare(matrix, PLANS, group=group)


def check_training_may_follow_inference():
    [group] = subgroups(range(dist.get_world_size()))
    matrix = torch.full((dist.get_world_size(),) * 2, 2)
    with torch.inference_mode():
        all_to_all(torch.zeros(2 * len(matrix), 3), group=group, algorithm="two-level")
    compare(matrix, ["two-level"], group=group, given=(False, False))


def check_relays_send_fewer_messages_between_nodes():
    nodes = node_labels()
    totals = {}
    for algorithm in ("direct", "two-level", "node-pairs"):
        with watched("batch_isend_irecv") as batches:
            all_to_all(torch.zeros(len(nodes)), algorithm=algorithm)
        peers = [operation.peer for call in batches for operation in call.args[0] if operation.op is dist.isend]
        totals[algorithm] = sum(gathered(sum(nodes[peer] != nodes[dist.get_rank()] for peer in peers)))
    others = len(set(nodes)) - 1
    assert totals == {
        "direct": sum(a != b for a in nodes for b in nodes),
        "two-level": len(nodes) * others,
        "node-pairs": (others + 1) * others,
    }


def check_auto_agrees_although_sizes_and_clocks_differ():
    rank, size = dist.get_rank(), dist.get_world_size()
    matrix = torch.ones(size, size, dtype=torch.int64)
    matrix[0] = 500
    ran, clock, exchange = [], [0], _exchange.exchange

    def on_a_made_up_clock(comm, algorithm, *arguments):
        ran.append(algorithm)
        # Most ranks see direct as the fastest, but it is slow on one.
        clock[0] += {"two-level": 50, "direct": 500 if rank == 3 else 10}.get(algorithm, 100)
        return exchange(comm, algorithm, *arguments)

    with (
        mock.patch.object(_exchange, "exchange", on_a_made_up_clock),
        mock.patch.object(time, "perf_counter_ns", side_effect=lambda: clock[0]),
    ):
        compare(matrix, ["auto"])
        assert set(ran) == set(PLANS) - {"three-level"}
        ran.clear()
        compare(matrix, ["auto"])
    assert ran == ["two-level"] * 2


def check_auto_is_the_vendor_on_one_node():
    for group in subgroups([0, 2, 5]):
        all_to_all(torch.zeros(3), group=group)
        with watched("batch_isend_irecv") as batches, watched("all_gather") as gathers:
            compare(next(matrices(3, 6)), ["auto"], group=group)
        assert not batches
        assert not gathers


def check_destroying_a_group_frees_its_buffers():
    [group] = subgroups(range(dist.get_world_size()))
    all_to_all(torch.zeros(dist.get_world_size()), group=group, algorithm="two-level")
    comm = weakref.ref(communicator_of(group, torch.device("cpu")))
    dist.barrier()
    dist.destroy_process_group(group)
    del group
    assert comm() is None


def check_bad_input():
    rank, size = dist.get_rank(), dist.get_world_size()
    rows, ones = torch.zeros(size, 2), [1] * size
    with refused("must be one of: auto, vendor"):
        all_to_all(rows, algorithm="fast")
    with refused("5 rows do not divide among 6 ranks"):
        all_to_all(rows[1:])
    with refused("add up to 6, but input has 5 rows"):
        all_to_all(rows[1:], ones, ones)
    with refused("output_split_sizes has 5 entries"):
        all_to_all(rows, ones[1:], ones)
    with refused("negative"):
        all_to_all(rows, ones, [-1, 3, *ones[2:]])
    with refused("rank 0 sends 1 rows to rank 2, which expects 4"):
        all_to_all(rows, [4 if rank == 2 else 1, *ones[1:]], ones)
    with refused("ranks 0 and 1 of the group differ in the bytes of a row"):
        all_to_all(rows.double() if rank == 1 else rows, ones, ones)
    with refused("no-such-cluster"):
        all_to_all(rows, cluster="no-such-cluster")
    [group] = subgroups(range(size))
    with mock.patch.dict(os.environ, CARAVAN_CLUSTER="frontier" if rank else ""), refused("different clusters"):
        all_to_all(rows, group=group)
    first_only = dist.new_group([0])
    if rank:
        with refused("not a member"):
            all_to_all(rows, group=first_only)
