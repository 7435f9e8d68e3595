"""The child process that src/data/tokenizer.cpp starts.

The job comes on standard input, as values that each end in a zero. The answer or the error goes to standard output,
and progress to the other.
"""

import contextlib
import json
import os
import shutil
import signal
import sys
import uuid
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from .encoders import Bytes, Pretrained, Tokens
from .job import Job
from .problems import InputError
from .shards import Shards, flush

SHOWN_TOKENS = 4096


@contextlib.contextmanager
def whole_or_absent(folder: Path) -> Iterator[Path]:
    draft = folder.with_name(f"{folder.name}.partial-{uuid.uuid4().hex[:8]}")
    try:
        draft.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"cannot write {folder}: {error.strerror}") from error
    try:
        yield draft
        try:
            draft.rename(folder)
        except OSError:
            # Without file locks, another rank may have done the same work.
            theirs = folder / "manifest.json"
            if not theirs.exists() or theirs.read_bytes() != (draft / theirs.name).read_bytes():
                raise
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def as_json(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False).encode(errors="replace") + b"\n"


def nothing_in(job: Job, paths: list[str]) -> InputError:
    named = paths[0] + (f" and {len(paths) - 1:,} more" if len(paths) > 1 else "")
    return InputError("; ".join([f"there is nothing to learn in {named}", *job.notes.lines()]))


def write_shards(job: Job, paths: list[str], folder: Path, size: int) -> dict[str, Any]:
    """Returns their part of the manifest."""
    shards = Shards(folder, job.encoder.size, size)
    for document in job.documents(paths):
        for part in document:
            shards.add(part.ids, part.mask)
        shards.end_document()
    if shards.tokens_with_loss == 0:
        raise nothing_in(job, paths)
    return shards.close() | {
        "token_table": job.encoder.table,
        "stop_tokens": job.stop_tokens(),
        "added_tokens": sorted(job.added_learnt),
        "chat_template": job.chat_template,
        "warnings": job.notes.lines(),
    }


def shown(document: Iterator[Tokens], encoder: Bytes | Pretrained) -> str:
    """With [[ ]] around the tokens that have a loss."""
    tokens: list[tuple[int, int]] = []
    count = 0
    for part in document:
        tokens += list(zip(part.ids, part.mask or b"\1" * len(part.ids), strict=True))[: SHOWN_TOKENS - len(tokens)]
        count += len(part.ids)
    text = ""
    for learnt, run in groupby(tokens, lambda token: token[1]):
        words = encoder.decode([token for token, _ in run])
        text += f"[[{words}]]" if learnt else words
    return text + (f" ... and {count - len(tokens):,} more tokens" if count > len(tokens) else "")


def preview(job: Job, paths: list[str], count: int) -> dict[str, Any]:
    job.batch_lines = 1
    samples: list[str] = []
    for document in job.documents(paths):
        samples += filter(None, [shown(document, job.encoder)])
        if len(samples) == count:
            break
    if not samples:
        raise nothing_in(job, paths)
    return {"samples": samples, "warnings": job.notes.lines()}


def answer(action: str, *arguments: str) -> bytes:
    parent = os.getppid()
    values = map(os.fsdecode, sys.stdin.buffer.read().split(b"\0")[:-1])
    path, fingerprint, vocabulary, stops, template, column, *paths = values
    encoder = Pretrained(path, [int(i) for i in stops.split()], template) if path else Bytes()
    job = Job(encoder, int(vocabulary), column, parent)
    if action == "table":
        return encoder.table.encode()
    if action == "preview":
        return as_json(preview(job, paths, int(arguments[0])))
    folder, recipe, size = arguments
    with whole_or_absent(Path(folder).resolve()) as draft:
        manifest = {"format": "caravan-shards", "version": 1, "recipe": recipe, "tokenizer": fingerprint}
        manifest |= write_shards(job, paths, draft, int(size)) | {"chat_template_named": bool(template)}
        with (draft / "manifest.json").open("wb") as file:
            file.write(as_json(manifest))
            flush(file)
    return b""


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        sys.stdout.buffer.write(answer(*sys.argv[1:]))
        return
    except InputError as error:
        message, code = str(error), 2
    except ImportError as error:
        remedy = f"{sys.executable} -m pip install transformers jinja2 pyarrow ijson"
        message, code = f"tokenizing needs a package: {error}. Run {remedy}", 1
    except MemoryError:
        message, code = "tokenizing ran out of memory; split the longest lines of the data", 1
    except OSError as error:
        message, code = f"cannot write {' '.join(sys.argv[2:3])}: {error.strerror}", 1
    sys.stdout.buffer.write(message.encode(errors="replace"))
    sys.exit(code)
