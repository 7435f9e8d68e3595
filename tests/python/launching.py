import os
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
# Ranks that are forked from torchrun need not import PyTorch again, which takes each of them seconds.
FORKED = ["--start-method=fork", "--run-path"]


def environment():
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(("CARAVAN_", "SLURM_"))}
    settings = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
    return inherited | settings | {"PYTHONPATH": str(ROOT / "python")}


def torchrun(ranks, *arguments, timeout=300):
    command = [sys.executable, HERE / "loopback_torchrun.py", f"--nproc-per-node={ranks}", *arguments]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
        try:
            output, errors = run.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            # Unlike a kill, this lets torchrun end its workers.
            run.terminate()
            output, errors = run.communicate()
    return subprocess.CompletedProcess(command, run.returncode, output, errors)
