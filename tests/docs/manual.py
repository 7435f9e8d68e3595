"""Reads the manual's pages: their fenced blocks, commands, links and headings.

HTML comments directly above a fence, which a reader does not see, say how to treat it:

    <!-- not run: REASON -->   its commands are only checked against --help
    <!-- file: NAME -->        it is saved under that name, for the commands after it
    <!-- exit: CODE... -->     its commands end with one of these codes, and not with 0
    <!-- measured -->          the numbers in its output differ from run to run
"""

import re
import shlex
import textwrap
from dataclasses import dataclass

from driver import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

FENCE = re.compile(r"^(?P<marks>(?: *<!--.*-->\n+)*) *(?P<fence>```+).*\n(?P<body>(?:.*\n)*?) *(?P=fence)$", re.M)
MARK = re.compile(r"<!-- (not run: .+|file: .+|exit: [\d ]+|measured) -->")
CONTINUED_LINE = re.compile(r"((?:.*\\\n)*.+)")
STARTS_CARAVAN = re.compile(r"(\w+=\S* +)*caravan( |$)")
QUANTITY = re.compile(r"[-+]?\d[\d,.]*(e[-+]?\d+)?( ?([mun]?s|min|[kKMGT]?i?(B|FLOP)(/s)?)\b)?")


@dataclass
class Command:
    line: str
    shown: list[str]

    @property
    def starts_caravan(self):
        return bool(STARTS_CARAVAN.match(self.line))


@dataclass
class Block:
    text: str
    marks: dict[str, str]

    @property
    def commands(self):
        """Behind a prompt, what follows a command is its output. Without prompts, every line is a command."""
        if not re.search(r"^\$ ", self.text, re.M):
            return [Command(joined(line), []) for line in CONTINUED_LINE.findall(self.text)]
        sessions = re.split(r"^\$ ", self.text, flags=re.M)[1:]
        parts = [CONTINUED_LINE.split(session, maxsplit=1) for session in sessions]
        return [Command(joined(line), output.strip("\n").splitlines()) for _, line, output in parts]


def joined(line):
    return re.sub(r" *\\\n\s*", " ", line).strip()


def blocks(text):
    for found in FENCE.finditer(text):
        marks = MARK.findall(found["marks"])
        assert len(marks) == found["marks"].count("<!--"), f"unknown mark in {found['marks']}"
        yield Block(textwrap.dedent(found["body"]), dict(mark.partition(": ")[::2] for mark in marks))


def prose(text):
    return FENCE.sub("", text)


def caravan_words(line):
    """The arguments of each `caravan` in a shell line, also behind a launcher or a pipe."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    calls, current, before = [], None, ""
    for word in lexer:
        if word and set(word) <= set(lexer.punctuation_chars):
            current = None
        elif current is not None:
            current.append(word)
        elif re.fullmatch(r"(.*bin/)?caravan", word) and is_command_place(line, before):
            calls.append(current := [])
        before = word
    return calls


def is_command_place(line, before):
    return before in ("", "|", "&&", ";", "(", "<(") or bool(re.match(r"(\w+=|srun |mpirun )", line))


def agrees(shown, real, measured=False):
    """`...` stands for any lines when it is alone on one, and otherwise for any part of its line."""

    def plain(line):
        return " ".join(QUANTITY.sub("#", line).split()) if measured else line.rstrip()

    def pattern(line):
        if line.strip() == "...":
            return r"(?:.*\n)*?"
        parts = re.split(" *\0 *", plain(line.replace("...", "\0")))
        return ".*".join(map(re.escape, parts)) + r"\n"

    text = "".join(plain(line) + "\n" for line in real.strip("\n").splitlines())
    return bool(re.fullmatch("".join(map(pattern, shown)), text))


def links(text):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(text)))
    return [target for target in targets if not re.match(r"\w+:", target)]


def anchors(text):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ +(.*)", prose(text), re.M)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
