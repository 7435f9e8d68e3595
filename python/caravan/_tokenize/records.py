"""The records of JSON, CSV, Parquet and Arrow files, one at a time."""

import csv
import json
from collections.abc import Iterator
from itertools import chain
from types import SimpleNamespace
from typing import IO, Any

from .problems import InputError, Notes
from .texts import MARK, ending, open_bytes, open_text

MAX_LINE = 1 << 26
ROWS_AT_ONCE = 64
Record = dict[str, Any]
#: Each with its place, for messages.
Records = Iterator[tuple[str, Record]]


def holds_records(path: str) -> bool:
    return ending(path) in READERS


def records(path: str, notes: Notes) -> Records:
    for where, record in READERS[ending(path)](path, notes):
        if not isinstance(record, dict):
            raise InputError(f"{where} is {record!r:.40}, but must be an object")
        yield where, record


def read_json(path: str, notes: Notes) -> Records:
    """Its start tells JSON Lines from an array, or from objects that are spread over lines."""
    with open_text(path, Notes()) as file:
        start = file.read(4096).lstrip()
    is_array = start.startswith("[")
    with open_text(path, notes) as file:
        if is_array or start.partition("\n")[0].rstrip() == "{":
            yield from json_values(file, "item" if is_array else "", path)
        else:
            yield from json_lines(file, path)


def json_lines(file: IO[str], path: str) -> Records:
    number = 0
    while line := file.readline(MAX_LINE + 1):
        number += 1
        where = f"{path}, line {number}"
        if len(line) > MAX_LINE:
            raise InputError(f"{where} is longer than the limit of {MAX_LINE:,} characters")
        # Files that were joined have a byte-order mark inside.
        if not (line := line.lstrip(MARK).strip()):
            continue
        if line.startswith("["):
            raise InputError(f"{where} starts a list, but each line must be one object, or the whole file one list")
        try:
            record = json.loads(line, strict=False)
        except RecursionError as error:
            raise InputError(f"{where} is nested too deeply") from error
        except ValueError as error:
            cause = f"{error.msg} at column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise InputError(f"{where} is not JSON: {cause}. Each line must be one whole object") from error
        del line  # it may be long
        yield where, record


def json_values(file: IO[str], prefix: str, path: str) -> Records:
    import ijson

    utf8 = SimpleNamespace(read=lambda size: file.read(size).encode())
    number = 0
    try:
        # A string is scanned anew for each buffer that it spans.
        values = ijson.items(utf8, prefix, use_float=True, multiple_values=True, buf_size=1 << 22)
        for number, value in enumerate(values, 1):
            yield f"{path}, item {number}", value
    except (ijson.JSONError, UnicodeError) as error:
        cause = " ".join(str(error).split("(right here)")[0].split())
        raise InputError(f"{path} is not JSON after item {number}: {cause:.200}") from error


def read_csv(path: str, notes: Notes) -> Records:
    csv.field_size_limit(MAX_LINE)
    with open_text(path, notes) as file:
        heading = next((line for line in file if line.strip()), "")
        delimiter = max("\t,;" if ending(path) == ".tsv" else ",;\t", key=heading.count)
        spaced = f"{delimiter} " in heading
        rows = csv.reader(chain([heading], file), delimiter=delimiter, skipinitialspace=spaced, strict=True)
        try:
            names = [name.strip() for name in next(rows, [])]
            for row in rows:
                where = f"{path}, line {rows.line_num}"
                if not any(map(str.strip, row)):
                    continue
                if len(row) < len(names) or any(row[len(names) :]):
                    raise InputError(
                        f"{where} has {len(row)} cells, but the heading has {len(names)}; "
                        f"a cell with {delimiter!r} or a line break must be in quotes"
                    )
                yield where, dict(zip(names, row, strict=False))
        except csv.Error as error:
            raise InputError(f"{path}, line {rows.line_num} is not CSV: {error}") from error


def read_columns(path: str, notes: Notes) -> Records:
    import pyarrow
    import pyarrow.parquet

    with open_bytes(path) as file:
        try:
            if ending(path) == ".parquet":
                table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
                batches = table.iter_batches(ROWS_AT_ONCE)
            elif file.peek(6).startswith(b"ARROW1"):
                table = pyarrow.ipc.open_file(file)
                batches = map(table.get_batch, range(table.num_record_batches))
            else:
                batches = pyarrow.ipc.open_stream(file)
            parts = (batch.slice(at, ROWS_AT_ONCE) for batch in batches for at in range(0, len(batch), ROWS_AT_ONCE))
            for number, row in enumerate((row for part in parts for row in part.to_pylist()), 1):
                yield f"{path}, row {number}", row
        except (pyarrow.ArrowException, UnicodeError) as error:
            raise InputError(f"cannot read {path}: {error}") from error


READERS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), read_json),
    **dict.fromkeys((".csv", ".tsv"), read_csv),
    **dict.fromkeys((".parquet", ".arrow"), read_columns),
}
