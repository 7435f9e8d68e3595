"""Marks that travel through a chat template, and show where each part of a message went."""

import re
from bisect import bisect_right
from enum import IntEnum

#: No letters, and nothing that JSON or HTML escapes, so that a template's filters leave it as it is.
MARK = re.compile(r"~\^`(\d{1,12})`\^~")
#: Templates look at how a text starts and ends: for a tag, or a switch such as /nothink.
OPENING = re.compile(r"\s*(?:<[^<>]{1,40}>\s*){0,4}")
CLOSING = re.compile(r"(?:\s|<[^<>]{1,40}>|/no_?think|/think)*\Z")


class Part(IntEnum):
    REASONING = 0
    REASONING_END = 1
    CONTENT = 2
    CONTENT_END = 3
    #: The first call. The others follow.
    CALL = 4


#: A turn has this many numbers.
STRIDE = 1 << 20
#: In place of {% generation %} and {% endgeneration %}.
GENERATION, GENERATION_END = STRIDE**2 // 2, STRIDE**2 // 2 + 1


def number_of(turn: int, part: int) -> int:
    return turn * STRIDE + part


def mark(number: int) -> str:
    return f"~^`{number}`^~"


def marked(text: str, number: int) -> str:
    """With that mark near its start, and the next near its end."""
    opening = OPENING.match(text)
    assert opening
    first, last = opening.end(), len(text.rstrip())
    closing = CLOSING.search(text, max(first, last - 128), last)
    last = closing.start() if closing else first
    first = min(first, len(text.rstrip()))
    last = max(first, min(last, len(text.rstrip())))
    return "".join((text[:first], mark(number), text[first:last], mark(number + 1), text[last:]))


class Rendering:
    """A template's output without its marks, and where each of them first stood."""

    def __init__(self, pieces: list[str]) -> None:
        """`pieces` is the output split by MARK, which lets the caller drop a long one."""
        self.places: dict[int, int] = {}
        #: What {% generation %} encloses.
        self.generated: list[tuple[int, int]] = []
        at = opened = 0
        for piece, digits in zip(pieces[::2], pieces[1::2], strict=False):
            at += len(piece)
            if int(digits) == GENERATION:
                opened = at
            elif int(digits) == GENERATION_END:
                self.generated.append((opened, at))
            else:
                self.places.setdefault(int(digits), at)
        self.text = "".join(pieces[::2])
        self.bounds: dict[int, tuple[int, int]] = {}
        for number, place in self.places.items():
            self.bounds[number // STRIDE] = self.bounds.get(number // STRIDE, (place,))[0], place
        self.starts = sorted(first for first, _ in self.bounds.values())

    def next_turn(self, place: int) -> int:
        """Where the next turn after `place` has its first mark, or the end."""
        at = bisect_right(self.starts, place)
        return self.starts[at] if at < len(self.starts) else len(self.text)
