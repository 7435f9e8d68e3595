"""`caravan.torch.parallelize` beside the other ways to run a transformers MoE, and the memory that loading takes.

    .venv/bin/python bench/expert_parallel.py speed LAUNCHER [--rates 200mbit 10gbit] [options of caravan.torch.bench]
    .venv/bin/python bench/expert_parallel.py loading

`LAUNCHER NODES RANKS_PER_NODE RATE COMMAND...` must run an MPI job over links of that rate.
"""

import argparse
import json
import os
import re
import runpy
import socket
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
WAYS = ["caravan", "fsdp2", "all-to-all", "transformers", "transformers-all-reduce"]


def as_mpi_rank(folder: str, arguments: list[str]) -> None:
    """Gives PyTorch what torchrun would. The first rank leaves its host's name in the folder."""
    for theirs, ours in {"RANK": "RANK", "SIZE": "WORLD_SIZE", "LOCAL_RANK": "LOCAL_RANK"}.items():
        os.environ[ours] = os.environ[f"OMPI_COMM_WORLD_{theirs}"]
    host = Path(folder, "host")
    if os.environ["RANK"] == "0":
        host.symlink_to(socket.gethostname())
    while not host.is_symlink():
        time.sleep(0.1)
    os.environ.update(MASTER_ADDR=str(host.readlink()), MASTER_PORT="29500", OMP_NUM_THREADS="1")
    sys.argv[1:] = arguments
    runpy.run_module("caravan.torch.bench", run_name="__main__")


def speed(launcher: str, rates: list[str], more: list[str]) -> None:
    job = [str(ROOT / "bench/fine.json"), "--ep", "2", "--seq", "512", "--micro-batch", "4", "--rounds", "3"]
    for rate in rates:
        print(f"\nTwo nodes at {rate}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            rank = [sys.executable, __file__, "rank", folder, *job, "--ways", *WAYS, *more]
            subprocess.run([launcher, "2", "1", rate, *rank], check=True)


def own_bytes() -> int:
    """Without the pages of mapped files, which the system drops when it needs them."""
    found = re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())
    assert found
    return 1024 * int(found[1])


def load_as_rank(folder: str, ep: int) -> None:
    import torch
    import transformers

    from caravan.torch import _parallel_model, _trainer, parallelize  # noqa: F401

    transformers.logging.disable_progress_bar()
    transformers.Qwen3MoeForCausalLM.config_class()
    seen = [own_bytes()]

    def watch() -> None:
        while True:
            seen.append(own_bytes())
            time.sleep(0.002)

    threading.Thread(target=watch, daemon=True).start()
    model = parallelize(folder, ep)
    peak = torch.tensor(max(seen) - seen[0])
    torch.distributed.all_reduce(peak, torch.distributed.ReduceOp.MAX)
    if torch.distributed.get_rank() == 0:
        share = peak / (4 * model.num_parameters())
        print(f"{torch.distributed.get_world_size()} ranks, EP {ep}: {peak / 2**20:.0f} MiB, {share:.2f} of the model")
    torch.distributed.destroy_process_group()


def loading() -> None:
    import transformers

    config = json.loads((ROOT / "bench/fine.json").read_text()) | {"num_hidden_layers": 16}
    with tempfile.TemporaryDirectory() as folder:
        transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**config)).save_pretrained(
            folder
        )
        for ranks, ep in [(1, 1), (2, 2), (4, 4), (4, 2)]:
            torchrun = [sys.executable, ROOT / "tests/python/loopback_torchrun.py", f"--nproc-per-node={ranks}"]
            settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "MALLOC_MMAP_THRESHOLD_": "65536"}
            subprocess.run(
                [*map(str, torchrun), __file__, "load", folder, str(ep)], env=os.environ | settings, check=True
            )


def main() -> None:
    if sys.argv[1:2] == ["rank"]:
        return as_mpi_rank(sys.argv[2], sys.argv[3:])
    if sys.argv[1:2] == ["load"]:
        return load_as_rank(sys.argv[2], int(sys.argv[3]))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parts = parser.add_subparsers(dest="part", required=True)
    parts.add_parser("loading")
    timed = parts.add_parser("speed")
    timed.add_argument("launcher")
    timed.add_argument("--rates", nargs="+", default=["200mbit", "10gbit"])
    options, more = parser.parse_known_args()
    return loading() if options.part == "loading" else speed(options.launcher, options.rates, more)


if __name__ == "__main__":
    main()
