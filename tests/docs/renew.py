"""Rewrites the output that the manual's pages show with what their commands print. scripts/renew-docs starts it."""

import difflib
import functools
import itertools
import re
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from manual import PAGES, QUANTITY, agrees, blocks, outcomes

# The penalties of an alignment, beside a distance of 0 to 1 between the items that it pairs. An item at the edge of an
# elision is dropped if nothing is much like it, and one between others that stay is replaced by whatever stands there.
ADDED, DROPPED = 0.25, 0.75

Pair = tuple[str | None, str | None]


def is_elision(item: str | None) -> bool:
    return item is not None and item.strip() == "..."


def aligned(shown: list[str], real: list[str], distance: Callable[[str, str], float]) -> list[Pair]:
    """The least edit from `shown` to `real`, in which an elision takes any items for free, and is paired with None."""
    best: dict[tuple[int, int], tuple[float, list[Pair]]] = {(0, 0): (0, [])}

    def ways(i: int, j: int) -> Iterator[tuple[tuple[int, int], float, list[Pair]]]:
        if i and is_elision(shown[i - 1]):
            yield (i - 1, j), 0, [(shown[i - 1], None)]
            if j:
                yield (i, j - 1), 0, []
            return
        if i and j:
            yield (i - 1, j - 1), distance(shown[i - 1], real[j - 1]), [(shown[i - 1], real[j - 1])]
        if i:
            yield (i - 1, j), DROPPED, []
        if j:
            yield (i, j - 1), ADDED, [(None, real[j - 1])]

    for i, j in itertools.product(range(len(shown) + 1), range(len(real) + 1)):
        if i or j:
            before, penalty, pairs = min(ways(i, j), key=lambda way: best[way[0]][0] + way[1])
            best[i, j] = best[before][0] + penalty, best[before][1] + pairs
    return best[len(shown), len(real)][1]


def distance(shown: str, real: str) -> float:
    """By words. A changed number counts half, so that a table's row finds its successor."""
    if agrees([shown], real):
        return 0
    if shown.endswith("..."):
        real = real[: len(shown)]
    forms = [(shown, real), (QUANTITY.sub("#", shown), QUANTITY.sub("#", real))]
    return 1 - sum(difflib.SequenceMatcher(None, a.split(), b.split()).ratio() for a, b in forms) / len(forms)


def without_repeats(items: list[str]) -> list[str]:
    return [
        item for before, item in itertools.pairwise([None, *items]) if not is_elision(before) or not is_elision(item)
    ]


def renewed_line(shown: str | None, real: str) -> str:
    if shown is None or "..." not in shown:
        return real.rstrip()
    if agrees([shown], real):
        return shown
    words = functools.partial(re.findall, r"\s*(?:\.\.\.|(?:(?!\.\.\.)\S)+)")
    pairs = aligned(words(shown), words(real), distance)
    line = "".join(without_repeats([new or old or "" for old, new in pairs]))
    return line if not is_elision(line) and agrees([line], real) else real.rstrip()


def renewed_output(shown: list[str], output: str) -> list[str]:
    """The parts of `output` that stand where `shown` does, with the same elisions between them."""
    pairs = aligned(shown, output.strip("\n").splitlines(), distance)
    return without_repeats(["..." if new is None else renewed_line(old, new) for old, new in pairs])


def renew(page: Path) -> list[str]:
    """Returns what it could not renew."""
    text = page.read_text()
    needed = list(blocks(text))
    # Those after the last that can be renewed are not run, which spares most runs of the trainer.
    while needed and ("measured" in needed[-1].marks or not any(command.shown for command in needed[-1].commands)):
        needed.pop()
    with tempfile.TemporaryDirectory() as folder:
        ran = list(outcomes(needed, Path(folder)))

    lines, faults = text.split("\n"), []
    for outcome in reversed(ran):
        if not outcome.ends_well:
            faults.append(f"this command ends with another exit code\n{outcome}")
        elif not outcome.is_as_shown and "measured" not in outcome.block.marks:
            shown, start = outcome.command.shown, outcome.command.shown_at
            new = [line.replace(folder, "...") for line in renewed_output(shown, outcome.output)]
            if all(is_elision(line) or not line for line in new):
                faults.append(f"nothing that the page shows is left, so choose the lines to show\n{outcome}")
            else:
                lines[start : start + len(shown)] = [(outcome.block.indent + line).rstrip() for line in new]
    if "\n".join(lines) != text:
        page.write_text("\n".join(lines))
        print(f"renewed {page}")
    return [f"{page}: {fault}" for fault in reversed(faults)]


if __name__ == "__main__":
    faults = [fault for page in map(Path, sys.argv[1:] or PAGES) for fault in renew(page)]
    sys.exit("\n\n".join(faults) or None)
