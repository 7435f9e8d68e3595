"""The child process that src/cli/install_trainer.cpp starts. An error goes to standard output, all else to stderr."""

import importlib.util
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from .needs import PIP_INSTALL, lacking
from .placing import MPI_LIBRARY, RECORD, WORKER, place

PARENT = os.getppid()


class InstallError(Exception):
    pass


def say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)


def step(failure: str, *command: str | Path, quiet: bool = True) -> None:
    output = subprocess.DEVNULL if quiet else sys.stderr
    # In a group of its own, so that a signal to this process alone ends the compilers too.
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, start_new_session=True) as child:
        try:
            while child.poll() is None:
                if os.getppid() != PARENT:
                    sys.exit(1)
                time.sleep(0.05)
        except BaseException:
            os.killpg(child.pid, signal.SIGTERM)
            raise
    if child.returncode != 0:
        raise InstallError(f"{failure}, for the reason above. Nothing was changed")


def build(prefix: Path, work: Path, mpi: str, jobs: str) -> Path:
    # A copy, with the build inside it as in a checkout, makes ccache's entries the same for every installation.
    source = shutil.copytree(prefix / "lib/caravan/source", work / "source")
    folder, staged = source / "build", work / "staged"
    options = [
        "-DCMAKE_BUILD_TYPE=Release",
        "-DCARAVAN_PYTHON_MODULE=OFF",
        "-DCARAVAN_ENDPOINT=OFF",
        "-DCARAVAN_FETCH=ON",
    ]
    options += [f"-DCARAVAN_PYTHON={sys.executable}", f"-DCARAVAN_MPI={mpi}"]
    options += ["-GNinja"] if shutil.which("ninja") else []
    options += shlex.split(os.environ.get("CMAKE_ARGS", ""))
    say(f"Configuring the trainer for the PyTorch of {sys.executable}")
    step("CMake cannot set up the trainer's build", "cmake", "-S", source, "-B", folder, *options)
    say(f"Compiling, {jobs} at a time. It takes about 15 minutes of CPU time")
    step("the trainer does not compile", "cmake", "--build", folder, "--parallel", jobs, quiet=False)
    step("CMake cannot install", "cmake", "--install", folder, "--component", "trainer", "--prefix", staged)
    shutil.rmtree(source)
    step("the trainer was built, but does not start", staged / WORKER, "--version")
    return staged


def report(prefix: Path) -> None:
    facts = dict(line.partition(" ")[::2] for line in (prefix / RECORD).read_text().splitlines())
    say(f"Installed the trainer in {prefix}, for PyTorch {facts['torch']}")
    if (prefix / MPI_LIBRARY).exists():
        say(f"Ranks are MPI processes. The library for other MPI programs is {prefix / MPI_LIBRARY}")
    else:
        say("It has no MPI, so ranks are threads on one machine")
    if facts["no-gpu-because"]:
        say(f"It has no GPU support: {facts['no-gpu-because']}")
    if importlib.util.find_spec("transformers") is None:
        say(f"To tokenize text with a model's tokenizer: {PIP_INSTALL} transformers jinja2 pyarrow ijson")


def install(prefix: Path, mpi: str, jobs: str) -> None:
    # pip's cmake and ninja lie beside Python, whose environment need not be active.
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    os.environ.pop("DESTDIR", None)
    if lacks := lacking(prefix):
        raise InstallError("the trainer needs " + ". It also needs ".join(lacks))
    with tempfile.TemporaryDirectory(prefix="caravan-trainer-") as work:
        place(build(prefix, Path(work), mpi, jobs), prefix)
    report(prefix)


def main() -> None:
    for stop in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(stop) != signal.SIG_IGN:
            signal.signal(stop, lambda number, _: sys.exit(128 + number))
    prefix, mpi, jobs = sys.argv[1:]
    try:
        install(Path(prefix), mpi, jobs)
    except (InstallError, OSError) as error:
        sys.stdout.buffer.write(str(error).encode(errors="replace"))
        sys.exit(1)
