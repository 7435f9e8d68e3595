"""Starts the test program under mpirun, with the library preloaded and a location for each rank."""

import os
import re
import subprocess
from collections import Counter
from dataclasses import dataclass

from driver import CARAVAN

LIBRARY = CARAVAN.parent.parent / "lib/libcaravan_mpi.so"
OURS = ["direct", "pairwise", "two-level", "three-level", "node-pairs"]
OPEN_MPI = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
}


def nodes(*sizes):
    """Each rank's variables, for nodes of these sizes. Three nodes share a switch, and a node has two NICs."""
    return [
        {"CARAVAN_NODE": f"node {node}", "CARAVAN_SWITCH": node // 3, "CARAVAN_NIC": (node + place) % 2}
        for node, size in enumerate(sizes)
        for place in range(size)
    ]


@dataclass
class Job:
    code: int
    output: str
    errors: str

    @property
    def calls(self):
        """By algorithm, over all communicators of a job that went well."""
        assert self.code == 0, self.errors
        totals = Counter()
        for count, algorithm in re.findall(r"caravan: ([\d,]+) calls? by (\S+)", self.errors):
            totals[algorithm] += int(count.replace(",", ""))
        return totals


def launch(program, scenario, algorithms, word="-", ranks=None, flags=(), **variables):
    """`ranks` has each rank's own variables. CORE among them binds it."""
    command = ["mpirun", *flags]
    for own in ranks or nodes(2, 1, 2):
        settings = {"LD_PRELOAD": LIBRARY, "CARAVAN_VERBOSE": 1, **variables, **own}
        binding = ["taskset", "-c", settings.pop("CORE")] if "CORE" in settings else []
        assignments = [f"{name}={value}" for name, value in settings.items()]
        command += ["-n", 1, *binding, "env", *assignments, program, scenario, word, *algorithms, ":"]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("CARAVAN_", "SLURM_"))}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([str(part) for part in command[:-1]], env=inherited | OPEN_MPI, text=True, **pipes) as job:
        try:
            output, errors = job.communicate(timeout=180)
        finally:
            job.terminate()  # Unlike a kill, this lets mpirun end its ranks.
    return Job(job.returncode, output, errors)
