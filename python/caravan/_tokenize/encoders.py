"""A model's tokenizer, and the one that makes each byte a token."""

import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .examples import Example, Message, Span
from .long_text import encode_long
from .texts import InputError, open_bytes, open_text, starts_with_mark


@dataclass
class Tokens:
    ids: list[int]
    #: 1 where a token is learnt. With None, all are.
    mask: bytes | None = None


class Bytes:
    size = 256

    def __init__(self) -> None:
        #: What ends a document.
        self.end = [ord("\n")]

    def render(self, messages: list[Message], tools: Any, prompting: bool) -> str:
        lines = "".join(f"{message['role']}: {message['content']}\n" for message in messages)
        return lines + ("assistant: " if prompting else "")

    def marked_answers(self, messages: list[Message], tools: Any) -> list[Span] | None:
        return None

    def end_of_turn(self, text: str) -> int:
        return 0

    def encode_file(self, path: str, warnings: list[str]) -> Iterator[list[int]]:
        """The bytes as they lie, unless a byte-order mark says that they are text in some encoding."""
        with open_bytes(path) as file:
            if not starts_with_mark(file.peek(4)):
                while block := file.read(1 << 16):
                    yield list(block)
                return
        with open_text(path, warnings) as text:
            while part := text.read(1 << 16):
                yield list(part.encode())

    def encode(self, examples: list[Example]) -> Iterator[Tokens]:
        for example in examples:
            text = example.text
            tokens = Tokens(list(text.encode()))
            if example.answers is not None:
                mask = bytearray(len(tokens.ids))
                for span in example.answers:
                    start, end = (len(text[:at].encode()) for at in span)
                    mask[start:end] = b"\1" * (end - start)
                tokens.mask = bytes(mask)
            yield tokens


class Pretrained:
    def __init__(self, path: str) -> None:
        self.path = path
        self.tokenizer = load(path)
        self.backend = self.tokenizer.backend_tokenizer
        self.backend.no_truncation()
        self.backend.no_padding()
        self.size = max(self.backend.get_vocab().values(), default=0) + 1
        self.end: list[int] = [] if self.tokenizer.eos_token_id is None else [self.tokenizer.eos_token_id]
        specials = (
            re.escape(token.content) for token in self.backend.get_added_tokens_decoder().values() if token.special
        )
        self.special = re.compile("|".join(specials))

    def _template(self, tools: Any) -> str:
        if not self.tokenizer.chat_template:
            raise InputError(f"it is a chat, but {self.path} has no chat template; name a --tokenizer that has one")
        return str(self.tokenizer.get_chat_template(tools=tools))

    def _render(self, messages: list[Message], tools: Any, **options: bool) -> tuple[str, list[Span]]:
        from transformers.utils.chat_template_utils import render_jinja_template

        try:
            template = self._template(tools)
            options = {**self.tokenizer.special_tokens_map, **options}
            texts, spans = render_jinja_template([messages], tools=tools, chat_template=template, **options)
        except (InputError, ImportError):
            raise
        except Exception as error:  # a template is a program, and may raise anything
            raise InputError(f"the chat template of {self.path} refuses it: {error}") from error
        return texts[0], spans[0] if spans else []

    def render(self, messages: list[Message], tools: Any, prompting: bool) -> str:
        return self._render(messages, tools, add_generation_prompt=prompting)[0]

    def marked_answers(self, messages: list[Message], tools: Any) -> list[Span] | None:
        if not re.search(r"\{%[-+]?\s*generation\s*[-+]?%\}", self._template(tools)):
            return None
        return self._render(messages, tools, return_assistant_tokens_mask=True)[1]

    def end_of_turn(self, text: str) -> int:
        found = self.special.search(text)
        return found.end() if found else 0

    def encode_file(self, path: str, warnings: list[str]) -> Iterator[list[int]]:
        sample = self.backend.encode("a")
        own = [i for i, sequence in enumerate(sample.sequence_ids) if sequence is not None] or [len(sample)]
        yield sample.ids[: own[0]]
        with open_text(path, warnings) as file:
            yield from encode_long(self.backend, file.read, path)
        yield sample.ids[own[-1] + 1 :]

    def encode(self, examples: list[Example]) -> Iterator[Tokens]:
        encodings = self.backend.encode_batch([example.text for example in examples], add_special_tokens=False)
        for example, bare in zip(examples, encodings, strict=True):
            encoding = bare if example.templated else self.backend.post_process(bare)
            yield Tokens(encoding.ids, None if example.answers is None else mask_of(encoding, example.answers))


def mask_of(encoding: Any, answers: list[Span]) -> bytes:
    """A token is learnt if any of it lies in an answer. One that the tokenizer added is, if it follows an answer."""
    mask = bytearray()
    spans = iter(answers)
    answer = next(spans, None)
    for (start, end), sequence in zip(encoding.offsets, encoding.sequence_ids, strict=True):
        if sequence is None:
            mask.append(mask[-1] if mask else 0)
            continue
        # Offsets may leave out spaces, and so be empty; they then mark the end of the token.
        start = min(start, end - 1)
        while answer is not None and answer[1] <= start:
            answer = next(spans, None)
        mask.append(answer is not None and end > answer[0])
    return bytes(mask)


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
