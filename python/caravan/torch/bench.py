"""Times a model's training with and without `parallelize`; or, with no model, the all-to-all and the dispatch.

torchrun --nproc-per-node 8 -m caravan.torch.bench [MODEL]
"""

import argparse
import dataclasses
import json
import os
import statistics
import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from caravan import _native
from caravan.torch import Route, all_to_all, combine, dispatch
from caravan.torch._communicator import Communicator, communicator_of
from caravan.torch._exchange import slowest_seconds

__all__: list[str] = []

Row = dict[str, Any]
CALLS_IN_A_ROUND = 3
_WAYS = ["caravan", "fsdp2", "all-to-all", "transformers", "transformers-all-reduce"]


def _median_seconds(comm: Communicator, works: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The works take turns, so that a passing disturbance hits all alike."""
    times = [[slowest_seconds(comm, work, CALLS_IN_A_ROUND) for work in works.values()] for _ in range(rounds)]
    medians = map(statistics.median, zip(*times, strict=True))
    return {name: seconds / CALLS_IN_A_ROUND for name, seconds in zip(works, medians, strict=True)}


def _require(comm: Communicator, holds: bool, fault: str) -> None:
    if not comm.all_gather(comm.upload([holds])).all():
        raise RuntimeError(fault)


def measure_all_to_all(comm: Communicator, block: int, rounds: int, cluster: str | None) -> list[Row]:
    data = torch.randint(256, (comm.size, block), dtype=torch.uint8, device=comm.device)
    names = ["vendor", *_native.candidates(comm.topology, block), "auto"]
    works = {name: partial(all_to_all, data, algorithm=name, cluster=cluster) for name in names}
    while comm.nodes > 1 and comm.autotuner.winner(block, True) is None:
        works["auto"]()
    expected = works["vendor"]()
    for name, work in works.items():
        _require(comm, torch.equal(work(), expected), f"{name} differs from the vendor at {block} bytes a peer")
    chosen = comm.autotuner.winner(block, True) or "vendor"
    times = _median_seconds(comm, works, rounds)
    return [
        {
            "bytes_per_peer": block,
            "algorithm": name,
            "ran": chosen if name == "auto" else name,
            "seconds": seconds,
            # As in nccl-tests: one rank's bytes over the time, times (ranks - 1) / ranks.
            "bus_bytes_per_second": block * (comm.size - 1) / seconds,
            "speed_up": times["vendor"] / seconds,
        }
        for name, seconds in times.items()
    ]


def _rows_between_nodes(comm: Communicator, route: Route) -> int:
    remote = [location.node != comm.topology[comm.rank].node for location in comm.topology]
    sends = [hop.traffic.sends for hop in route._way.hops if hop.traffic]
    own = sum(rows for counts in sends for rows, crosses in zip(counts, remote, strict=True) if crosses)
    return int(comm.all_gather(comm.upload([own])).sum())


def measure_dispatch(
    comm: Communicator, tokens: torch.Tensor, experts: int, top_k: int, rounds: int, cluster: str | None
) -> list[Row]:
    """A dispatch and a combine, forward, with uniform routing. The flat one uses the vendor's all-to-all."""
    scores, ids = torch.rand(len(tokens), experts, device=comm.device).topk(top_k)
    weights = scores.softmax(1)

    def there_and_back(**options: Any) -> tuple[torch.Tensor, Route]:
        rows, _, route = dispatch(tokens, ids, weights, experts, cluster=cluster, **options)
        return combine(rows, route), route

    works: dict[str, Callable[[], tuple[torch.Tensor, Route]]] = {
        "flat": partial(there_and_back, deduplicate=False, algorithm="vendor"),
        "deduplicated": there_and_back,
    }
    crossing = {}
    for name, work in works.items():
        result, route = work()
        _require(comm, torch.allclose(result, tokens, rtol=0.05, atol=1e-3), f"the {name} dispatch changed the tokens")
        crossing[name] = _rows_between_nodes(comm, route)
    times = _median_seconds(comm, works, rounds)
    return [
        {
            "dispatch": name,
            "rows_between_nodes": crossing[name],
            "seconds": seconds,
            "speed_up": times["flat"] / seconds,
        }
        for name, seconds in times.items()
    ]


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="caravan.torch.bench", description=__doc__)
    add = parser.add_argument
    add("model", nargs="?", help="a folder or a Hugging Face id; or a config.json, for random weights")
    add("--ep", type=_positive, help="for a model (default: the planner's choice)")
    add("--seq", type=_positive, default=1024, help="for a model (default: %(default)s)")
    add("--micro-batch", type=_positive, default=1, help="a rank's sequences, for a model (default: %(default)s)")
    add("--ways", nargs="+", choices=_WAYS, default=_WAYS[:4], help="to run a model in (default: all but the last)")
    add("--device", choices=["cpu", "cuda"], help="cuda (also for ROCm) if there is a GPU, else cpu")
    add("--sizes", type=_positive, nargs="+", default=[64 << 2 * step for step in range(8)], help="bytes a peer")
    add("--rounds", type=_positive, default=7, help="timed rounds, of which the median counts (default: %(default)s)")
    add("--tokens", type=_positive, default=1024, help="on each rank (default: %(default)s)")
    add("--hidden", type=_positive, default=1024, help="a token's width (default: %(default)s)")
    add("--experts", type=_positive, default=256, help="rounded up to a multiple of the ranks (default: %(default)s)")
    add("--top-k", type=_positive, default=8, help="experts for each token (default: %(default)s)")
    add(
        "--dtype",
        choices=["bfloat16", "float16", "float32"],
        help="of the tokens (default: bfloat16), or of a model (default: that on a GPU, else float32)",
    )
    add("--cluster", help="a cluster file or preset, in place of CARAVAN_CLUSTER")
    add("--json", action="store_true", help="print JSON instead of tables")
    options = parser.parse_args()
    if options.top_k > options.experts:
        parser.error(f"--top-k is {options.top_k}, but there are only {options.experts} experts")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("--device is cuda, but PyTorch sees no GPU")
    if "LOCAL_RANK" not in os.environ:
        parser.error("start it with torchrun, as in: torchrun --nproc-per-node 8 -m caravan.torch.bench")
    return options


@torch.no_grad()
def _measure(options: argparse.Namespace, device: torch.device) -> dict[str, Any]:
    comm = communicator_of(None, device, options.cluster)
    options.dtype = options.dtype or "bfloat16"
    torch.manual_seed(comm.rank)
    experts = options.experts + -options.experts % comm.size
    tokens = torch.randn(options.tokens, options.hidden, dtype=getattr(torch, options.dtype), device=device)
    return {
        "backend": str(dist.get_backend()),
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu",
        "ranks": comm.size,
        "nodes": comm.nodes,
        "tokens": options.tokens,
        "hidden": options.hidden,
        "dtype": options.dtype,
        "experts": experts,
        "top_k": options.top_k,
        "all_to_all": [
            row for size in options.sizes for row in measure_all_to_all(comm, size, options.rounds, options.cluster)
        ],
        "dispatch": measure_dispatch(comm, tokens, experts, options.top_k, options.rounds, options.cluster),
    }


def _tables(report: dict[str, Any]) -> str:
    lines = [
        "All-to-all with {backend} on {device}. Ranks: {ranks}. Nodes: {nodes}.\n".format_map(report),
        f"{'Bytes a peer':>12}  {'Algorithm':<19}{'Time (us)':>11}{'Bus GB/s':>10}{'Speed-up':>10}",
    ]
    for row in report["all_to_all"]:
        name = f"auto ({row['ran']})" if row["algorithm"] == "auto" else row["algorithm"]
        lines.append(
            f"{row['bytes_per_peer']:>12}  {name:<19}{row['seconds'] * 1e6:>11.1f}"
            f"{row['bus_bytes_per_second'] / 1e9:>10.3g}{row['speed_up']:>9.2f}x"
        )
    lines += [
        "\nDispatch and combine: {tokens} tokens a rank, {hidden} x {dtype}, top {top_k} of {experts}.\n".format_map(
            report
        ),
        f"{'Dispatch':<14}{'Rows between nodes':>19}{'Time (us)':>11}{'Speed-up':>10}",
    ]
    lines += [
        f"{row['dispatch']:<14}{row['rows_between_nodes']:>19}{row['seconds'] * 1e6:>11.1f}{row['speed_up']:>9.2f}x"
        for row in report["dispatch"]
    ]
    return "\n".join(lines)


def _measure_model(options: argparse.Namespace, device: torch.device) -> dict[str, Any]:
    # It needs transformers, which the other measurements do not.
    from caravan.torch._bench_model import Job, measure_model, planned_ep

    comm = communicator_of(None, device, options.cluster)
    dtype = options.dtype or ("float32" if device.type == "cpu" else "bfloat16")
    job = Job(options.model, options.ep or 0, options.seq, options.micro_batch, getattr(torch, dtype), options.cluster)
    job = dataclasses.replace(job, ep=job.ep or planned_ep(job, device))
    facts = {"model": job.model, "ranks": comm.size, "nodes": comm.nodes, "ep": job.ep, "dtype": dtype}
    facts |= {"backend": str(dist.get_backend()), "seq": job.seq, "micro_batch": job.micro_batch}
    return facts | {"ways": measure_model(comm, job, options.ways, options.rounds)}


def _model_table(report: dict[str, Any]) -> str:
    lines = [
        "{model} in {dtype} with {backend}, {micro_batch} x {seq} tokens a rank.".format_map(report),
        "Ranks: {ranks}. Nodes: {nodes}. EP: {ep}.\n".format_map(report),
        f"{'Way':<24}{'Step (s)':>10}{'Tokens/s':>10}{'The first over it':>19}{'Last loss':>11}",
    ]
    first = report["ways"][0]["tokens_per_s"]
    lines += [
        f"{row['way']:<24}{row['step_time_s']:>10.3f}{row['tokens_per_s']:>10.0f}"
        f"{first / row['tokens_per_s']:>18.2f}x{row['last_loss']:>11.4f}"
        for row in report["ways"]
    ]
    return "\n".join(lines)


def _main() -> None:
    options = _parse_arguments()
    device = torch.device("cpu")
    if options.device != "cpu" and torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        measure, tables = (_measure_model, _model_table) if options.model else (_measure, _tables)
        report = measure(options, device)
        if dist.get_rank() == 0:
            print(json.dumps(report, indent=2) if options.json else tables(report))
    except (ValueError, OSError) as error:
        sys.exit(f"caravan.torch.bench: {error}")
    finally:
        dist.destroy_process_group()


if __name__ == "__main__":
    _main()
