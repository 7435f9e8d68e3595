"""Runs that are watched while they go on."""

import contextlib
import os
import signal
import subprocess
import time
from pathlib import Path

from driver import ROOT, command

TEXT = ROOT / "LICENSE"
SHORT = "--steps 3 --seq 32 --global-batch 4"
ENDLESS = "--steps 1e6 --seq 32 --global-batch 4 --threads 1"


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for path in lists for child in path.read_text().split()]


def state(pid):
    with contextlib.suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0]
    return "Z"


def alive(pid):
    return state(pid) != "Z"


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def as_from_a_terminal():
    os.setpgid(0, 0)
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def running_job(words, metrics):
    """The launching process and its ranks, once `metrics` has a line."""
    with subprocess.Popen(command(*words), stderr=subprocess.PIPE, text=True, preexec_fn=as_from_a_terminal) as job:
        ranks = []
        try:
            wait_until(lambda: metrics.exists() and metrics.stat().st_size > 0)
            ranks = [rank for mpirun in children(job.pid) for rank in children(mpirun)]
            yield job, ranks
            wait_until(lambda: not any(map(alive, ranks)))
        finally:
            job.kill()
            for rank in filter(alive, ranks):
                os.kill(rank, signal.SIGKILL)
