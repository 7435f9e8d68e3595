"""A model's tokenizer, and the one that makes each byte a token."""

import hashlib
import json
import os
import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from .examples import Example, Span
from .long_text import AT_ONCE, WINDOW, encode_long, stretches
from .problems import InputError, Notes
from .stops import Stops
from .templates import Template
from .texts import open_bytes, open_text, starts_with_mark

#: A longer text is encoded in windows, since a tokenizer takes 200 bytes for each token.
LONG = AT_ONCE * WINDOW


@dataclass
class Tokens:
    ids: list[int]
    #: 1 where a token is learnt. With None, all are.
    mask: bytes | None = None


class Bytes:
    size = 256
    table = ""

    def __init__(self) -> None:
        #: What ends a document.
        self.end = [ord("\n")]
        self.added: dict[str, int] = {}
        self.stops = Stops(["\n"], set(), set())
        self.plain = Template.plain()

    def template(self, has_tools: bool) -> Template:
        return self.plain

    def decode(self, ids: list[int]) -> str:
        return bytes(ids).decode(errors="replace")

    def encode_file(self, path: str, notes: Notes) -> Iterator[list[int]]:
        """The bytes as they lie, unless a byte-order mark says that they are text in some encoding."""
        with open_bytes(path) as file:
            if not starts_with_mark(file.peek(4)):
                while block := file.read(1 << 16):
                    yield list(block)
                return
        with open_text(path, notes) as text:
            while part := text.read(1 << 16):
                yield list(part.encode())

    def encode(self, examples: dict[str, Example]) -> Iterator[Iterable[Tokens]]:
        """Each example's tokens, in one part unless it is long."""
        return map(self._parts, examples.values())

    def _parts(self, example: Example) -> Iterator[Tokens]:
        bounds = [0, *(at for span in example.answers or [] for at in span), len(example.text)]
        ids, mask = bytearray(), bytearray()
        for i in range(len(bounds) - 1):
            ids += (piece := example.text[bounds[i] : bounds[i + 1]].encode())
            mask += bytes([i % 2]) * len(piece)
        for at in range(0, len(ids), LONG):
            yield Tokens(list(ids[at : at + LONG]), None if example.answers is None else bytes(mask[at : at + LONG]))


class Pretrained:
    def __init__(self, path: str, stop_ids: list[int], chat_template: str) -> None:
        self.path, self.named_template = path, chat_template
        self.tokenizer = load(path)
        self.backend = self.tokenizer.backend_tokenizer
        self.backend.no_truncation()
        self.backend.no_padding()
        self.size = max(self.backend.get_vocab().values(), default=0) + 1
        self.end: list[int] = [] if self.tokenizer.eos_token_id is None else [self.tokenizer.eos_token_id]
        sample = self.backend.encode("a")
        own = [i for i, sequence in enumerate(sample.sequence_ids) if sequence is not None] or [len(sample)]
        #: What the tokenizer adds before and after a text.
        self.start, self.after = sample.ids[: own[0]], sample.ids[own[-1] + 1 :]
        tokens = {i: token for i, token in self.backend.get_added_tokens_decoder().items() if token.content.strip()}
        self.added: dict[str, int] = {token.content: i for i, token in tokens.items()}
        # A config's eos_token_id may be of another tokenizer, where it is some word here.
        listed = [i for i in stop_ids if i in tokens]
        known = [i for i in dict.fromkeys([*(i for i in self.end if i in listed), *listed, *self.end]) if i in tokens]
        special = {token.content for token in tokens.values() if token.special}
        self.stops = Stops([tokens[i].content for i in known], special, set(self.added))
        self.templates: dict[bool, Template] = {}

    @cached_property
    def table(self) -> str:
        """A fingerprint of what each id means."""
        return hashlib.sha256(json.dumps(sorted(self.backend.get_vocab().items())).encode()).hexdigest()[:16]

    def template(self, has_tools: bool) -> Template:
        if has_tools not in self.templates:
            if not (self.named_template or self.tokenizer.chat_template):
                raise InputError(
                    f"it is a chat, but {self.path} has no chat template; give one with --chat-template, or name a "
                    "--tokenizer that has one"
                )
            try:
                source = self.named_template or self.tokenizer.get_chat_template(tools=[] if has_tools else None)
            except ValueError as error:
                raise InputError(f"{self.path} has no default chat template; give one with --chat-template") from error
            name = "in --chat-template" if self.named_template else f"of {self.path}"
            self.templates[has_tools] = Template.from_jinja(name, source, dict(self.tokenizer.special_tokens_map))
        return self.templates[has_tools]

    def decode(self, ids: list[int]) -> str:
        return str(self.backend.decode(ids, skip_special_tokens=False))

    def encode_file(self, path: str, notes: Notes) -> Iterator[list[int]]:
        with open_text(path, notes) as file:
            for tokens in self._framed(map(Tokens, encode_long(self.backend, file.read, path))):
                yield tokens.ids

    def encode(self, examples: dict[str, Example]) -> Iterator[Iterable[Tokens]]:
        """Each example's tokens, in one part unless it is long."""
        short = [example.text for example in examples.values() if len(example.text) <= LONG]
        encodings = iter(self.backend.encode_batch(short, add_special_tokens=False))
        for where, example in examples.items():
            if len(example.text) <= LONG:
                found: Iterable[tuple[Any, slice, int]] = [(next(encodings), slice(None), 0)]
            else:
                found = stretches(self.backend, Reader(example.text).read, where)
            parts = (tokens_of(*stretch, example.answers) for stretch in found)
            yield parts if example.templated else self._framed(parts)

    def _framed(self, parts: Iterable[Tokens]) -> Iterator[Tokens]:
        """With what the tokenizer adds, unless the text has it already. The end is learnt if the last token is."""
        held = None
        for part in parts:
            if held is not None:
                yield held
            elif part.ids[: len(self.start)] != self.start:
                part = Tokens(self.start + part.ids, part.mask and bytes(len(self.start)) + part.mask)
            held = part
        if held is not None and self.after and held.ids[-len(self.after) :] != self.after:
            held = Tokens(held.ids + self.after, held.mask and held.mask + held.mask[-1:] * len(self.after))
        if held is not None:
            yield held


@dataclass
class Reader:
    """Unlike StringIO, it does not copy the text."""

    text: str
    at: int = 0

    def read(self, size: int) -> str:
        self.at += size
        return self.text[self.at - size : self.at]


def tokens_of(encoding: Any, own: slice, offset: int, answers: list[Span] | None) -> Tokens:
    """A token is learnt if any of it lies in an answer. The encoding is of the text from `offset` on."""
    if answers is None:
        return Tokens(encoding.ids[own])
    mask = bytearray()
    at = bisect_right(answers, offset, key=lambda span: span[1])
    for start, end in encoding.offsets[own]:
        # Offsets may leave out spaces, and so be empty; they then mark the end of the token.
        while at < len(answers) and answers[at][1] <= offset + min(start, end - 1):
            at += 1
        mask.append(at < len(answers) and offset + end > answers[at][0])
    return Tokens(encoding.ids[own], bytes(mask))


def load(path: str) -> Any:
    # transformers would import PyTorch, which takes seconds and is not needed.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from transformers import AutoTokenizer, PreTrainedTokenizerFast

    file = Path(path, "tokenizer.json") if Path(path).is_dir() else Path(path)
    described = any(Path(path, name).exists() for name in ("tokenizer_config.json", "special_tokens_map.json"))
    try:
        if file.exists() and not described:
            tokenizer = PreTrainedTokenizerFast(tokenizer_file=str(file))
        else:
            tokenizer = AutoTokenizer.from_pretrained(path, local_files_only=True, trust_remote_code=False)
    except Exception as error:  # tokenizers raises Exception itself
        raise InputError(f"cannot load the tokenizer in {path}: {' '.join(str(error).split())}") from error
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise InputError(
            f"the tokenizer in {path} is a {type(tokenizer).__name__}, but one with a tokenizer.json is needed"
        )
    return tokenizer
