"""Moves a finished trainer into the installation."""

import csv
import os
import shutil
from contextlib import ExitStack
from pathlib import Path

WORKER = "bin/caravan-worker"
MPI_LIBRARY = "lib/libcaravan_mpi.so"
RECORD = "lib/caravan/trainer.txt"
#: Replaced in this order. Until the last is, `train` judges the new worker by the old record, and so errs on refusing.
FILES = ["lib/libcaravan_gpu.so", MPI_LIBRARY, WORKER, RECORD]


def place(staged: Path, prefix: Path) -> None:
    """Copies every file before it replaces any, so that a full disk leaves the earlier trainer whole."""
    with ExitStack() as cleanup:
        drafts = {}
        for name in FILES:
            if (staged / name).exists():
                drafts[name] = draft = prefix / f"{name}.partial-{os.getpid()}"
                cleanup.callback(draft.unlink, missing_ok=True)
                shutil.copy(staged / name, draft)
        tell_pip(prefix, [*drafts])
        for name in FILES:
            if name in drafts:
                drafts[name].replace(prefix / name)
            else:
                (prefix / name).unlink(missing_ok=True)


def tell_pip(prefix: Path, names: list[str]) -> None:
    """Lists the trainer among the distribution's files, so that uninstalling or upgrading takes it away."""
    for record in prefix.glob("lib*/python*/*-packages/caravan_ml-*.dist-info/RECORD"):
        paths = {name: os.path.relpath(prefix / name, record.parents[1]) for name in FILES}
        with record.open(newline="", encoding="utf-8") as file:
            rows = [row for row in csv.reader(file) if row and row[0] not in paths.values()]
        draft = record.with_suffix(".partial")
        with draft.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([*rows, *([paths[name], "", ""] for name in names)])
        draft.replace(record)
