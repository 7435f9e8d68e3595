"""Reads the manual's pages: their fenced blocks, commands, links and headings. Runs those commands.

HTML comments directly above a fence, which a reader does not see, say how to treat it:

    <!-- not run: REASON -->   its commands are only checked against --help
    <!-- file: NAME -->        it is saved under that name, for the commands after it
    <!-- exit: CODE... -->     its commands end with one of these codes, and not with 0
    <!-- measured -->          the numbers in its output differ from run to run
"""

import os
import re
import shlex
import shutil
import subprocess
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from driver import CARAVAN, ROOT

MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", *MANUAL, *sorted((ROOT / "bench").rglob("*.md"))]

FENCE = re.compile(
    r"^(?P<marks>(?: *<!--.*-->\n+)*)(?P<indent> *)(?P<fence>```+).*\n(?P<body>(?:.*\n)*?) *(?P=fence)$", re.M
)
MARK = re.compile(r"<!-- (not run: .+|file: .+|exit: [\d ]+|measured) -->")
CONTINUED_LINE = re.compile(r"((?:.*\\\n)*.+)")
SESSION = re.compile(rf"^\$ {CONTINUED_LINE.pattern}\n+((?:(?!\$ ).*\n)*)", re.M)
STARTS_CARAVAN = re.compile(r"(\w+=\S* +)*caravan( |$)")
QUANTITY = re.compile(r"[-+]?\d[\d,.]*(e[-+]?\d+)?( ?([mun]?s|min|[kKMGT]?i?(B|FLOP)(/s)?)\b)?")


@dataclass
class Command:
    line: str
    shown: list[str]
    shown_at: int = 0  # the line of the page, from 0

    @property
    def starts_caravan(self):
        return bool(STARTS_CARAVAN.match(self.line))


@dataclass
class Block:
    text: str
    marks: dict[str, str]
    starts_at: int
    indent: str

    @property
    def commands(self):
        """Behind a prompt, what follows a command is its output. Without prompts, every line is a command."""
        if not re.search(r"^\$ ", self.text, re.M):
            return [Command(joined(line), []) for line in CONTINUED_LINE.findall(self.text)]
        return [
            Command(
                joined(found[1]),
                found[2].rstrip("\n").splitlines(),
                self.starts_at + self.text.count("\n", 0, found.start(2)),
            )
            for found in SESSION.finditer(self.text)
        ]


@dataclass
class Outcome:
    block: Block
    command: Command
    output: str
    code: int

    @property
    def ends_well(self) -> bool:
        return str(self.code) in self.block.marks.get("exit", "0").split()

    @property
    def is_as_shown(self) -> bool:
        return not self.command.shown or agrees(self.command.shown, self.output, "measured" in self.block.marks)

    def __str__(self) -> str:
        return f"$ {self.command.line}\n{self.output}(exit code {self.code})"


def joined(line):
    return re.sub(r" *\\\n\s*", " ", line).strip()


def blocks(text):
    for found in FENCE.finditer(text):
        marks = MARK.findall(found["marks"])
        assert len(marks) == found["marks"].count("<!--"), f"unknown mark in {found['marks']}"
        yield Block(
            textwrap.dedent(found["body"]),
            dict(mark.partition(": ")[::2] for mark in marks),
            text.count("\n", 0, found.start("body")),
            found["indent"],
        )


def outcomes(page: Iterable[Block], folder: Path) -> Iterator[Outcome]:
    """Runs the commands in `folder`, for a reader who has the examples, an empty home and no network."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    shutil.copy(ROOT / "LICENSE", folder)
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "XDG_"))}
    environment |= {"HOME": str(folder), "HF_HUB_OFFLINE": "1", "CARAVAN_PROGRESS": "off", "CUDA_VISIBLE_DEVICES": "-1"}
    environment["PATH"] = f"{CARAVAN.parent}:{environment['PATH']}"
    for block in page:
        if "file" in block.marks:
            (folder / block.marks["file"]).write_text(block.text)
        if block.marks.keys() & {"file", "not run"}:
            continue
        for command in (command for command in block.commands if command.starts_caravan):
            assert "--refresh" not in command.line, "that uses the network: mark the block as not run"
            done = subprocess.run(
                ["bash", "-o", "pipefail", "-c", command.line],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=600,
                check=False,
            )
            yield Outcome(block, command, done.stdout, done.returncode)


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
