"""Opens users' files, in constant memory. src/data/file_kinds.cpp knows them by the same endings."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .problems import InputError, Notes

MARK = "\ufeff"
#: Western text has a letter beyond ASCII here and there. This many bytes in whole runs of them are another script.
FOREIGN_BYTES = 8


def through_arrow(codec: str) -> Callable[[Any], Any]:
    def unpack(file: Any) -> Any:
        import pyarrow

        return io.BufferedReader(pyarrow.CompressedInputStream(file, codec))

    return unpack


UNPACKERS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": through_arrow("zstd"),
    ".zstd": through_arrow("zstd"),
    ".lz4": through_arrow("lz4"),
}


def ending(path: str) -> str:
    """In lower case, and apart from that of its compression."""
    stem, last = os.path.splitext(path.lower())
    return os.path.splitext(stem)[1] if last in UNPACKERS else last


@contextmanager
def open_bytes(path: str) -> Iterator[Any]:
    unpack = UNPACKERS.get(os.path.splitext(path.lower())[1])
    try:
        with open(path, "rb") as file:
            written = os.stat(path).st_mtime_ns
            yield unpack(file) if unpack else file
        if os.stat(path).st_mtime_ns != written:
            raise InputError(f"{path} changed while it was read; start again when it is complete")
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise InputError(f"cannot read {path}: {error}") from error


def starts_with_mark(start: bytes) -> bool:
    return json.detect_encoding(start) in ("utf-8-sig", "utf-16", "utf-32")


@contextmanager
def open_text(path: str, notes: Notes) -> Iterator[io.TextIOWrapper]:
    """UTF-8, UTF-16 or UTF-32, without a byte-order mark, and with LF line ends."""
    stray = foreign = 0

    def as_windows(error: UnicodeError) -> tuple[str, int]:
        nonlocal stray, foreign
        assert isinstance(error, UnicodeDecodeError)
        stray += 1
        ahead = error.object[error.start : error.start + 4]
        foreign += len(ahead) == 4 and min(ahead) >= 0x80
        if foreign >= FOREIGN_BYTES and foreign > stray // 8:
            raise InputError(
                f"{path} is neither UTF-8, UTF-16 nor Windows-1252; convert it with iconv -f ITS_ENCODING -t UTF-8"
            )
        return bytes(error.object[error.start : error.end]).decode("cp1252", "replace"), error.end

    codecs.register_error("caravan", as_windows)
    with open_bytes(path) as file:
        # It goes by the byte-order mark, or by the zeros of the first character, and so suits any text.
        encoding = json.detect_encoding(file.peek(4))
        yield io.TextIOWrapper(file, encoding, "caravan" if encoding.startswith("utf-8") else "replace")
    if stray:
        notes.add("files with bytes that are not UTF-8, which were read as Windows-1252", path)
