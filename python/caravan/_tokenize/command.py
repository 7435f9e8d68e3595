"""The child process that src/data/tokenizer.cpp starts. An error goes to standard output, and progress to the other."""

import contextlib
import json
import os
import shutil
import signal
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .encoders import Bytes, Pretrained
from .examples import Example, read_example
from .shards import Shards, flush
from .texts import InputError, is_json_lines, records

BATCH_CHARACTERS = 1 << 20
BATCH_LINES = 1024


class Job:
    def __init__(self, encoder: Bytes | Pretrained, shards: Shards, vocabulary: int, parent: int) -> None:
        self.encoder, self.shards, self.vocabulary, self.parent = encoder, shards, vocabulary, parent
        self.warnings: list[str] = []
        self.reported = time.monotonic()

    def add(self, where: str, ids: list[int], mask: bytes | None = None) -> None:
        if (largest := max(ids, default=0)) >= self.vocabulary:
            raise InputError(f"{where} gives the token id {largest}, but the model's vocab_size is {self.vocabulary}")
        self.shards.add(ids, mask)

    def keep_in_touch(self, path: str) -> None:
        if os.getppid() != self.parent:
            sys.exit(1)
        if time.monotonic() - self.reported > 10:
            self.reported = time.monotonic()
            print(f"Tokenizing {path!r}: {self.shards.tokens:,} tokens so far", file=sys.stderr, flush=True)

    def add_text(self, path: str, more_follows: bool) -> None:
        last: list[int] = []
        for ids in self.encoder.encode_file(path, self.warnings):
            self.add(path, ids)
            last = ids[-1:] or last
            self.keep_in_touch(path)
        if more_follows and last and last != self.encoder.end:
            self.add(path, self.encoder.end)
        self.shards.end_document()

    def batches(self, path: str) -> Iterator[dict[str, Example]]:
        batch: dict[str, Example] = {}
        characters = left_out = 0
        first_left_out = ""
        for where, length, record in records(path, self.warnings):
            try:
                example = read_example(record, self.encoder)
                example.text.encode()
            except InputError as error:
                raise InputError(f"{where}: {error}") from error
            except UnicodeEncodeError as error:
                raise InputError(f"{where} has {error.object[error.start]!a}, which is half of a character") from error
            if not example.text or example.answers == []:
                left_out += 1
                first_left_out = first_left_out or where
                continue
            batch[where] = example
            characters += length
            if characters > BATCH_CHARACTERS or len(batch) == BATCH_LINES:
                yield batch
                batch, characters = {}, 0
        yield batch
        if left_out:
            self.warnings.append(
                f"lines with no text or no assistant's turn are left out: {left_out:,}, from {first_left_out}"
            )

    def add_json_lines(self, path: str) -> None:
        end = self.encoder.end
        if not end:
            self.warnings.append(f"the tokenizer has no eos_token, so nothing marks the end of a text in {path}")
        for batch in self.batches(path):
            for (where, example), tokens in zip(batch.items(), self.encoder.encode([*batch.values()]), strict=True):
                closing = [] if example.templated or tokens.ids[-1:] == end else end
                self.add(where, tokens.ids + closing, tokens.mask and tokens.mask + b"\1" * len(closing))
                self.shards.end_document()
            self.keep_in_touch(path)

    def run(self, paths: list[str]) -> dict[str, Any]:
        for number, path in enumerate(paths, 1):
            if is_json_lines(path):
                self.add_json_lines(path)
            else:
                self.add_text(path, more_follows=number < len(paths))
        if self.shards.tokens_with_loss == 0:
            raise InputError("; ".join([f"there is nothing to learn in {', '.join(paths)}", *self.warnings]))
        return self.shards.close() | {"warnings": self.warnings}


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


def tokenize(folder: str, path: str, fingerprint: str, recipe: str, vocabulary: str, size: str, *texts: str) -> None:
    parent = os.getppid()
    encoder = Pretrained(path) if path else Bytes()
    with whole_or_absent(Path(folder).resolve()) as draft:
        job = Job(encoder, Shards(draft, encoder.size, int(size)), int(vocabulary), parent)
        manifest = {"format": "caravan-shards", "version": 1, "recipe": recipe, "tokenizer": fingerprint}
        manifest |= job.run(list(texts))
        with (draft / "manifest.json").open("wb") as file:
            file.write(json.dumps(manifest, indent=1, ensure_ascii=False).encode(errors="replace") + b"\n")
            flush(file)


def main() -> None:
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(stop, lambda number, _: sys.exit(128 + number))
    try:
        tokenize(*sys.argv[1:])
        return
    except InputError as error:
        message, code = str(error), 2
    except ImportError as error:
        message, code = (
            f"tokenizing needs a package: {error}. Run {sys.executable} -m pip install transformers jinja2",
            1,
        )
    except MemoryError:
        message, code = "tokenizing ran out of memory; split the longest lines of the data", 1
    except OSError as error:
        message, code = f"cannot write {sys.argv[1]}: {error.strerror}", 1
    sys.stdout.buffer.write(message.encode(errors="replace"))
    sys.exit(code)
