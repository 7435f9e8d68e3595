"""Encodes a text of any length in constant memory, with the ids that one call on all of it would give.

No place in a text is safe to cut for every tokenizer. So windows overlap, and one takes over from the other where both
agree, away from their edges.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

from .problems import InputError

WINDOW = 1 << 15
OVERLAP = 1 << 11
AT_ONCE = 8
MAX_WINDOW = 1 << 20


def windows(read: Callable[[int], str]) -> Iterator[str]:
    text = ""
    while more := read(WINDOW):
        text = text[-OVERLAP:] + more
        yield text


def middle_of_overlap(encoding: Any, start: int) -> tuple[int, list[tuple[int, int]]]:
    """The first token in the middle half of the overlap at `start`, and the id and place of each one there."""

    def place(token: int) -> int:
        return int(encoding.token_to_chars(token)[0]) - start

    first, end = (bisect_left(range(len(encoding)), at, key=place) for at in (OVERLAP // 4, 3 * OVERLAP // 4))
    return first, list(zip(encoding.ids[first:end], map(place, range(first, end)), strict=True))


def encode_long(backend: Any, read: Callable[[int], str], path: str) -> Iterator[list[int]]:
    for encoding, own, _ in stretches(backend, read, path):
        yield encoding.ids[own]


def stretches(backend: Any, read: Callable[[int], str], path: str) -> Iterator[tuple[Any, slice, int]]:
    """Each window's encoding, the tokens of it that count, and where it starts in the text."""
    source = windows(read)
    held_text, held, done, start = "", None, 0, 0
    while batch := list(islice(source, AT_ONCE)):
        for text, encoding in zip(batch, backend.encode_batch(batch, add_special_tokens=False), strict=True):
            if held is None:
                held_text, held = text, encoding
                continue
            end, before = middle_of_overlap(held, len(held_text) - OVERLAP)
            first, after = middle_of_overlap(encoding, 0)
            if before and before == after:
                yield held, slice(done, end), start
                start += len(held_text) - OVERLAP
                held_text, held, done = text, encoding, first
                continue
            held_text += text[OVERLAP:]
            if len(held_text) > MAX_WINDOW:
                raise InputError(
                    f"{path} has over {MAX_WINDOW:,} characters that the tokenizer takes as one word, "
                    f"such as {text[:20]!r}; break them into lines"
                )
            held = backend.encode(held_text, add_special_tokens=False)
    if held is not None:
        yield held, slice(done, None), start
