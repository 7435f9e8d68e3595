"""Turns files into documents of tokens."""

import os
import sys
import time
from collections.abc import Iterable, Iterator
from itertools import compress

from .answers import Conversation
from .chats import Chat
from .encoders import LONG, Bytes, Pretrained, Tokens
from .examples import Example, read_example
from .problems import InputError, Notes
from .records import Record, holds_records, records

BATCH_CHARACTERS = 1 << 19
BATCH_LINES = 1024


class Job:
    def __init__(self, encoder: Bytes | Pretrained, vocabulary: int, column: str, parent: int) -> None:
        self.encoder, self.vocabulary, self.column, self.parent = encoder, vocabulary, column, parent
        self.notes = Notes()
        self.batch_lines = BATCH_LINES
        self.tokens = 0
        self.reported = time.monotonic()
        self.has_completions = False
        #: The source of the one that chats were rendered with. Of two, it is the one for chats without tools.
        self.chat_template = ""
        self.added = set(encoder.added.values())
        #: The added tokens that have had a loss.
        self.added_learnt: set[int] = set()

    def documents(self, paths: list[str]) -> Iterator[Iterator[Tokens]]:
        """Each in parts, which must be read before the next document is asked for."""
        for number, path in enumerate(paths, 1):
            if not holds_records(path):
                parts = map(Tokens, self.encoder.encode_file(path, self.notes))
                yield self.checked(path, parts, closed=number < len(paths))
                continue
            for batch in self.batches(path):
                for (where, example), tokens in zip(batch.items(), self.encoder.encode(batch), strict=True):
                    yield self.checked(where, tokens, closed=not example.templated)

    def stop_tokens(self) -> list[int]:
        """The ids that answers have ended in."""
        ids = {self.encoder.added.get(token) for token in self.encoder.stops.used}
        return sorted(self.added & {*ids, *(self.encoder.end if self.has_completions else [])})

    def checked(self, where: str, parts: Iterable[Tokens], closed: bool) -> Iterator[Tokens]:
        """With the end of a document, if it is to be `closed`."""
        held = None
        for part in parts:
            if held is not None and part.ids:
                yield self.check(where, held)
            held = part if part.ids else held
        if held is None:
            return
        end = self.encoder.end
        if closed and not end:
            self.notes.add("the tokenizer has no eos_token, so nothing marks the end of a text. Texts", where)
        if closed and held.ids[-1:] != end:
            held = Tokens(held.ids + end, held.mask and held.mask + b"\1" * len(end))
        yield self.check(where, held)

    def check(self, where: str, tokens: Tokens) -> Tokens:
        if (largest := max(tokens.ids)) >= self.vocabulary:
            raise InputError(f"{where} gives the token id {largest}, but the model's vocab_size is {self.vocabulary}")
        self.added_learnt |= self.added.intersection(compress(tokens.ids, tokens.mask) if tokens.mask else tokens.ids)
        self.tokens += len(tokens.ids)
        if os.getppid() != self.parent:
            sys.exit(1)
        if time.monotonic() - self.reported > 10:
            self.reported = time.monotonic()
            print(f"Tokenizing {where!r}: {self.tokens:,} tokens so far", file=sys.stderr, flush=True)
        return tokens

    def example(self, record: Record, where: str) -> Example:
        example = read_example(record, self.column)
        if isinstance(example, Chat):
            if not any(turn.learnt for turn in example.turns):
                return Example("")
            template = self.encoder.template(bool(example.tools))
            if not (self.chat_template and example.tools):
                self.chat_template = template.source
            conversation = Conversation(example, template, self.encoder.stops)
            example = conversation.example()
            for note in conversation.notes:
                self.notes.add(note, where)
        elif example.answers:
            self.has_completions = True
            if not self.encoder.end:
                raise InputError(
                    "the tokenizer has no eos_token to end the completion, so the model would never stop; set one in "
                    "tokenizer_config.json"
                )
        for at in range(0, len(example.text), LONG):
            example.text[at : at + LONG].encode()
        return example

    def batches(self, path: str) -> Iterator[dict[str, Example]]:
        batch: dict[str, Example] = {}
        characters = 0
        for where, record in records(path, self.notes):
            try:
                example = self.example(record, where)
            except InputError as error:
                raise InputError(f"{where}: {error}") from error
            except RecursionError as error:
                raise InputError(f"{where} is nested too deeply") from error
            except UnicodeEncodeError as error:
                raise InputError(f"{where} has {error.object[error.start]!a}, which is half of a character") from error
            if not example.text or example.answers == []:
                self.notes.add("lines with no text or no answer to learn are left out", where)
                continue
            batch[where] = example
            characters += len(example.text)
            if characters > BATCH_CHARACTERS or len(batch) == self.batch_lines:
                yield batch
                batch, characters = {}, 0
        yield batch
