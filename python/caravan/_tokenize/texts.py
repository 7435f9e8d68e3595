"""Reads users' files in constant memory."""

import codecs
import gzip
import io
import json
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

MAX_LINE = 1 << 26
#: UTF-32 comes first, as one of its marks starts with one of UTF-16's.
WIDE_ENCODINGS = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
MARK = "\ufeff"


class InputError(Exception):
    """Names the file, the value and the rule. It ends the program with exit code 2."""


def is_json_lines(path: str) -> bool:
    return path.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))


@contextmanager
def open_bytes(path: str) -> Iterator[Any]:
    try:
        with (gzip.open if path.lower().endswith(".gz") else open)(path, "rb") as file:
            yield file
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def starts_with_mark(start: bytes) -> bool:
    return any(start.startswith(MARK.encode(encoding)) for encoding in ("utf-8", *WIDE_ENCODINGS))


def wide_encoding(start: bytes) -> str | None:
    """Without a mark, it shows in the zeros of a first character that is in Latin-1."""
    for encoding in WIDE_ENCODINGS:
        first = start.decode(encoding, "replace")[:1]
        if first == MARK or "\0" < first <= "\xff":
            return encoding
    return None


@contextmanager
def open_text(path: str, warnings: list[str]) -> Iterator[io.TextIOWrapper]:
    """UTF-8, UTF-16 or UTF-32, without a byte-order mark, and with LF line ends."""
    warning = f"{path} has bytes that are not UTF-8, which were read as Windows-1252"

    def as_windows(error: UnicodeError) -> tuple[str, int]:
        assert isinstance(error, UnicodeDecodeError)
        if warning not in warnings:
            warnings.append(warning)
        return bytes(error.object[error.start : error.end]).decode("cp1252", "replace"), error.end

    codecs.register_error("caravan", as_windows)
    with open_bytes(path) as file:
        start = file.peek(4)[:4]
        if encoding := wide_encoding(start):
            if start.startswith(mark := MARK.encode(encoding)):
                file.read(len(mark))
            yield io.TextIOWrapper(file, encoding, "replace")
        else:
            yield io.TextIOWrapper(file, "utf-8-sig", "caravan")


def records(path: str, warnings: list[str]) -> Iterator[tuple[str, int, dict[str, Any]]]:
    """Each line's place, its length and its object. Blank lines are passed over."""
    with open_text(path, warnings) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
            where = f"{path}, line {number}"
            if len(line) > MAX_LINE:
                raise InputError(f"{where} is longer than the limit of {MAX_LINE:,} characters")
            # Files that were joined have a byte-order mark inside.
            if not (line := line.lstrip(MARK).strip()):
                continue
            if line.startswith("["):
                raise InputError(f"{where} starts a list, but each line must be one object; convert with jq -c '.[]'")
            try:
                record = json.loads(line, strict=False)
            except RecursionError as error:
                raise InputError(f"{where} is nested too deeply") from error
            except ValueError as error:
                cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
                raise InputError(f"{where} is not JSON: {cause}. Each line must be one whole object") from error
            if not isinstance(record, dict):
                raise InputError(f"{where} is {line[:40]!r}, but must be an object")
            yield where, len(line), record
