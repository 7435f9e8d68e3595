"""Runs libcaravan_mpi's sources on a simulated dragonfly, beside the simulator's MPICH all-to-all."""

import argparse
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from dragonfly import GPUS_PER_NODE, Dragonfly

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
BUILD = ROOT / "build"
SOURCES = {
    "alltoall": "autotuner discovery hop_plan topology",
    "runtime/comm": "all_to_all exchange group mpi_transport transport waiting",
    "runtime/preload": "alltoall communicator device_memory",
}
HEADER = """\
| Per peer | Vendor, us | Ours, us | Algorithm | Speed-up | Two-level, us | Its speed-up | Price of ours, us \
| Price of two-level, us |
|---:|---:|---:|---|---:|---:|---:|---:|---:|"""


def run(command: Sequence[object], environment: dict[str, str] | None = None, folder: Path | None = None) -> str:
    words = [str(word) for word in command]
    done = subprocess.run(
        words, env=environment, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    if done.returncode != 0:
        raise RuntimeError(f"{' '.join(words)} failed:\n{done.stdout[-4000:]}")
    return done.stdout


def compile_program() -> Path:
    """The readers of cluster files know nothing of MPI, and come from the ordinary build."""
    sources = [ROOT / f"src/{folder}/{name}.cpp" for folder, names in SOURCES.items() for name in names.split()]
    own = sorted(HERE.glob("*.cpp"))
    archives = [BUILD / "src/libcaravan_cluster.a", BUILD / "src/base/libcaravan_base.a"]
    headers = sorted(path for folder in SOURCES for path in (ROOT / "src" / folder).glob("*.h"))
    inputs = [*sources, *own, *archives, *headers, Path(__file__)]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    program = BUILD / "simulation" / digest[:16]
    if program.exists():
        return program
    program.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=program.parent) as folder:
        # One translation unit reads the standard headers once.
        unit, linked = Path(folder, "library.cpp"), Path(folder, "program")
        unit.write_text("".join(f'#include "{path}"\n' for path in sources))
        flags = ["-std=c++20", "-O1", "-DSMPI_NO_OVERRIDE_MALLOC", "-DFMT_SHARED", f"-I{ROOT / 'src'}", "-s"]
        linking = ["-Wl,-Bsymbolic,--wrap=memmove,--wrap=memcpy", "-lfmt", "-ltomlplusplus"]
        run(["smpicxx", *flags, unit, *own, *archives, *linking, "-o", linked])
        linked.replace(program)
    return program


@dataclass(frozen=True)
class Timing:
    algorithm: str
    seconds: float


class Simulator:
    def __init__(self, machine: Dragonfly, folder: Path) -> None:
        self.machine = machine
        self.folder = folder
        self.program = compile_program()
        self.cluster = folder / "cluster.toml"
        self.cluster.write_text(machine.cluster())
        (folder / "platform.xml").write_text(machine.platform())
        (folder / "hosts").write_text("\n".join(machine.hosts()) + "\n")

    def time(self, algorithm: str, size: int) -> Timing:
        """One call once the library has settled. Raises if any call delivered a wrong byte."""
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("CARAVAN_", "SLURM_"))}
        environment |= {"CARAVAN_ALLTOALL": algorithm, "CARAVAN_CLUSTER": str(self.cluster), "CARAVAN_VERBOSE": "1"}
        environment["COPY_BYTES_PER_SECOND"] = str(self.machine.copy_bandwidth)
        command = ["smpirun", "-np", self.machine.ranks, "-platform", "platform.xml", "-hostfile", "hosts"]
        command += [f"--cfg={name}:{value}" for name, value in self.machine.settings().items()]
        # The first call tunes, and reports its last trial. Two more outvote it.
        warm_ups = {"vendor": 0, "auto": 2}.get(algorithm, 1)
        command += [self.program, "vendor" if algorithm == "vendor" else "ours", warm_ups, size]
        output = run(command, environment, self.folder)
        result = re.search(r"timing: \d+ bytes, (\S+) s, 0 wrong", output)
        if not result:
            raise RuntimeError(f"{algorithm} did not deliver blocks of {size} bytes:\n{output[-4000:]}")
        if algorithm == "vendor":
            return Timing(algorithm, float(result[1]))
        calls, used = max((int(count), name) for count, name in re.findall(r"(\d+) calls? by (\S+)", output))
        if calls < 2:
            raise RuntimeError(f"tuning has not settled for blocks of {size} bytes:\n{output[-4000:]}")
        return Timing(used, float(result[1]))

    def price(self, algorithm: str, size: int) -> Timing:
        command: list[object] = [BUILD / "bin/caravan", "bench", "alltoall", "--predict", "--cluster", self.cluster]
        command += ["--ranks", self.machine.ranks, "--algorithm", algorithm, "--sizes", size, "--json"]
        (priced,) = json.loads(run(command))["sizes"]
        return Timing(priced["algorithm"], priced["time_s"])


def rows(simulator: Simulator, algorithm: str, sizes: Sequence[int]) -> Iterator[str]:
    for size in sizes:
        asked = simulator.price("auto", size).algorithm if algorithm == "planned" else algorithm
        ours = simulator.time(asked, size)
        plain = ours if asked == "two-level" else simulator.time("two-level", size)
        vendor = simulator.time("vendor", size)
        cells = [f"{size // 1024} KiB" if size % 1024 == 0 else f"{size} B"]
        cells += [f"{vendor.seconds * 1e6:.0f}", f"{ours.seconds * 1e6:.0f}", ours.algorithm]
        cells += [f"{vendor.seconds / ours.seconds:.2f}x"]
        cells += [f"{plain.seconds * 1e6:.0f}", f"{vendor.seconds / plain.seconds:.2f}x"]
        cells += [f"{simulator.price(each.algorithm, size).seconds * 1e6:.0f}" for each in (ours, plain)]
        yield f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=128, help="whole nodes of 8, at least two (128)")
    sizes = [64, 256, 1024, 4096, 16384, 32768, 65536]
    parser.add_argument("--sizes", type=int, nargs="+", default=sizes, help="bytes for each peer, multiples of 8")
    parser.add_argument("--algorithm", default="auto", help="auto, an algorithm, or planned for the planner's choice")
    parser.add_argument("--latency", type=float, default=20, help="between nodes, in microseconds (20)")
    parser.add_argument("--copy-bandwidth", type=float, default=800, help="of a rank's packing, in GB/s (800)")
    options = parser.parse_args()
    if options.ranks < 2 * GPUS_PER_NODE or options.ranks % GPUS_PER_NODE != 0:
        parser.error(f"--ranks must be a multiple of {GPUS_PER_NODE}, and at least {2 * GPUS_PER_NODE}")
    if any(size <= 0 or size % 8 != 0 for size in options.sizes):
        parser.error("--sizes must be positive multiples of 8")
    if not (options.latency > 0 and options.copy_bandwidth > 0):
        parser.error("--latency and --copy-bandwidth must be positive")
    if not shutil.which("smpicxx"):
        sys.exit("smpicxx is missing: install SimGrid (libsimgrid-dev on Debian)")
    if not (BUILD / "bin/caravan").exists():
        sys.exit("build the planner first: cmake --preset default && ninja -C build caravan")

    machine = Dragonfly(options.ranks, options.latency * 1e-6, options.copy_bandwidth * 1e9)
    try:
        with tempfile.TemporaryDirectory() as folder:
            simulator = Simulator(machine, Path(folder))
            print(f"Simulated: {machine.ranks} ranks on {machine.nodes} nodes\n\n{HEADER}", flush=True)
            for row in rows(simulator, options.algorithm, options.sizes):
                print(row, flush=True)
    except RuntimeError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
