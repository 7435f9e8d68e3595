"""dispatch and combine against an MoE layer in one process. Every rank runs each check."""

import math
import tempfile
from collections import Counter
from pathlib import Path

import torch
import torch.distributed as dist
from torch.testing import assert_close
from watching import gathered, node_labels, refused, subgroups, watched

from caravan.torch import ExpertLoads, combine, dispatch, sum_copy_gradients

HIDDEN = 5
FLAT = {"deduplicate": False, "algorithm": "vendor"}


def consecutive(ranks, each):
    return torch.arange(ranks * each).view(ranks, each).tolist()


def compare(seed, placement, lengths, top_k, options, group=None, favourites=None):
    """All ranks draw the whole batch. Like a careless user, they skip idle experts and make empty tensors afresh."""
    torch.manual_seed(seed)
    rank, experts, total = dist.get_rank(group), 1 + max(map(max, placement)), sum(lengths)
    pool = torch.tensor(favourites or range(experts))
    ids = pool[torch.randint(len(pool), (total, top_k))]
    shapes = [(total, HIDDEN), (total, top_k), (experts, HIDDEN, HIDDEN), (total, HIDDEN)]
    tokens, weights, matrices, gradient = (torch.randn(shape, dtype=torch.float64).requires_grad_() for shape in shapes)
    expected = (torch.einsum("th,tkhg->tkg", tokens, matrices[ids]).tanh() * weights[..., None]).sum(1)
    (expected * gradient).sum().backward()

    own = slice(sum(lengths[:rank]), sum(lengths[: rank + 1]))
    own_tokens, own_weights = (whole[own].detach().requires_grad_(lengths[rank] > 0) for whole in (tokens, weights))
    own_matrices = matrices[placement[rank]].detach().requires_grad_()
    rows, counts, route = dispatch(own_tokens, ids[own], own_weights, placement, group, **options)
    batches = zip(rows.split(counts.tolist()), own_matrices, strict=True)
    outputs = [(batch @ matrix).tanh() for batch, matrix in batches if len(batch)]
    result = combine(torch.cat(outputs) if outputs else torch.empty(0, HIDDEN), route)
    (result * gradient[own]).sum().backward()
    sum_copy_gradients([own_matrices], placement, group)

    assert_close(result, expected[own])
    if lengths[rank]:
        assert_close(own_tokens.grad, tokens.grad[own])
        assert_close(own_weights.grad, weights.grad[own])
    found = torch.zeros_like(own_matrices) if own_matrices.grad is None else own_matrices.grad
    assert_close(found, matrices.grad[placement[rank]])


def check_outputs_and_gradients():
    placement = consecutive(6, 2)
    for options in ({}, FLAT, {"deduplicate": False, "algorithm": "node-pairs"}):
        compare(0, placement, [7, 3, 9, 1, 4, 8], 4, options)
        compare(1, placement, [0, 5, 0, 6, 0, 2], 1, options)
        compare(2, placement, [4, 0, 3, 5, 2, 6], 2, options, favourites=[8, 9])
        compare(3, placement, [0] * 6, 2, options)
    compare(4, placement, [5] * 6, 3, {"deduplicate": False})


def check_shuffled_placements_with_copies():
    for seed in range(3):
        torch.manual_seed(seed)
        slots = torch.cat([torch.arange(12), torch.tensor([3, 3, 3]), torch.randint(12, (3,))])
        placement = slots[torch.randperm(18)].view(6, 3).tolist()
        for options in ({}, FLAT):
            compare(seed, placement, [6, 0, 9, 4, 7, 5], 3, options)


def check_lists_of_different_lengths():
    # As `caravan balance` prints them when some spare slots stay empty.
    placement = [[7, 1], [2, 3, 7, 0], [4, 5], [6, 0, 7], [8, 9], [10, 11, 2]]
    for options in ({}, FLAT):
        compare(6, placement, [6, 0, 9, 4, 7, 5], 3, options)
        compare(7, placement, [3] * 6, 2, options, favourites=[7, 11])


def check_subgroups():
    for group in subgroups([1, 2, 4, 5], [0, 3], [0, 2, 5], [4]):
        size = dist.get_world_size(group)
        for options in ({}, FLAT):
            compare(5, consecutive(size, 3), [6, 0, 4, 9][:size], 3, options, group)


def check_copies_share_the_load():
    placement = [[0, 1], [2, 3], [4, 0], [5, 6], [0, 7], [8, 9]]
    # One token more than divides by three: the remainders must not pile up on one copy.
    _, counts, _ = dispatch(torch.zeros(10, 1), torch.zeros(10, 1, dtype=torch.int32), torch.ones(10, 1), placement)
    assert counts.tolist() == [20 * (expert == 0) for expert in placement[dist.get_rank()]]


def check_narrow_tokens_are_summed_widely():
    # In bfloat16, 256 + 1 is 256.
    weights = torch.tensor([[256.0, 1, 1, 1, 1]])
    rows, _, route = dispatch(torch.ones(1, 2, dtype=torch.bfloat16), torch.arange(5)[None], weights, 30)
    assert_close(combine(rows, route), torch.full((1, 2), 260, dtype=torch.bfloat16), rtol=0, atol=0)


def check_rows_between_nodes_match_the_closed_form():
    nodes, rank = node_labels(), dist.get_rank()
    each, top_k, tokens, hidden = 16, 8, 500, 25
    experts = each * len(nodes)
    torch.manual_seed(rank)
    weights, ids = torch.rand(tokens, experts).topk(top_k)

    def crossing(options):
        with watched("all_to_all_single") as calls, watched("batch_isend_irecv") as batches:
            rows, _, route = dispatch(torch.zeros(tokens, hidden), ids, weights, experts, **options)
            combine(rows, route)
        sends = [pair for call in calls for pair in zip(nodes, call.args[3], strict=True)]
        sends += [
            (nodes[each.peer], each.tensor.nbytes) for call in batches for each in call.args[0] if each.op is dist.isend
        ]
        return sum(gathered(sum(size for node, size in sends if node != nodes[rank])))

    # A row goes and returns, and takes along its metadata and a weight for each choice that it stands for.
    deduplicated = crossing({}) / (2 * 4 * hidden + 8 * top_k)
    flat = crossing(FLAT) / (2 * 4 * hidden + 8)
    reached = [{nodes[expert // each] for expert in choice} - {nodes[rank]} for choice in ids.tolist()]
    assert deduplicated == sum(gathered(sum(map(len, reached))))
    remote = [each * ranks for home in nodes for node, ranks in Counter(nodes).items() if node != home]
    chances = [1 - math.comb(experts - there, top_k) / math.comb(experts, top_k) for there in remote]
    assert math.isclose(deduplicated, tokens * sum(chances), rel_tol=0.02)
    assert math.isclose(flat, tokens * top_k * sum(remote) / experts, rel_tol=0.02)


def check_loads():
    rank, loads = dist.get_rank(), ExpertLoads()
    for layer, ids in [(10, [[0, 1]]), (2, [[5, 4]] * rank), (10, [[1, 3]])]:
        ids = torch.tensor(ids, dtype=torch.int64).view(-1, 2)
        dispatch(torch.zeros(len(ids), 1), ids, torch.ones(ids.shape), 6, loads=loads, layer=layer)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "loads.csv")
        loads.write_csv(path)
        assert path.exists() == (rank == 0)
        if rank == 0:
            expected = {2: [0, 0, 0, 0, 15, 15], 10: [6, 12, 0, 6, 0, 0]}
            lines = [f"{layer},{expert},{row[expert]}" for layer, row in expected.items() for expert in range(6)]
            assert path.read_text().splitlines() == ["layer,expert,tokens", *lines]


def check_bad_input():
    rank = dist.get_rank()
    tokens, ids, weights = torch.zeros(3, 4), torch.zeros(3, 2, dtype=torch.int64), torch.ones(3, 2)
    with refused("6 of rank 4's expert ids lie outside 0 to 5"):
        dispatch(tokens, ids + 6 * (rank == 4), weights, 6)
    with refused("ranks 0 and 2 of the group differ in the placement"):
        dispatch(tokens, ids, weights, 12 if rank == 2 else 6)
    with refused("differ in deduplicate"):
        dispatch(tokens, ids, weights, 6, deduplicate=rank == 1)
    for placement, words in [
        (7, "7 experts do not divide among 6 ranks"),
        (consecutive(5, 1), "5 lists"),
        ([*consecutive(5, 1), []], "rank 5 no expert"),
        ([*consecutive(5, 1), [6]], "expert 5 to no rank"),
    ]:
        with refused(words):
            dispatch(tokens, ids, weights, placement)
    with refused("must be (T, H), (T, k) and (T, k)"):
        dispatch(tokens, ids, weights[1:], 6)
    with refused("must hold integers", TypeError):
        dispatch(tokens, weights, ids, 6)
    with refused("needs deduplicate=False"):
        dispatch(tokens, ids, weights, 6, algorithm="direct")
    rows, _, route = dispatch(tokens, ids, weights, 6)
    with refused("but dispatch gave"):
        combine(rows[:, 1:], route)
    with refused("this rank's 1 experts"):
        sum_copy_gradients([tokens], 6)
