"""The tokens at which a model stops generating."""

import re

from .problems import InputError

#: Special tokens lie this close to an answer's end.
NEAR = 256


def any_of(words: set[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(re.escape, sorted(words, key=len, reverse=True))) or "(?!)")


class Stops:
    """Tokens are given by their text."""

    def __init__(self, known: list[str], special: set[str], added: set[str]) -> None:
        """The first of `known` is written where a template has none. `added` are all that are not made of text."""
        self.known, self.special = known, special
        self.token = any_of(added | set(known))
        #: Those that answers have ended in.
        self.used: set[str] = set()
        #: What `Conversation` has found out of each template.
        self.closings: dict[tuple[str, str, bool], str] = {}

    def _last_tokens(self, text: str) -> list[str]:
        """The added tokens that it ends in, with nothing but space between them."""
        text = text[-NEAR:]
        tokens: list[str] = []
        end = len(text)
        for found in reversed(list(self.token.finditer(text))):
            if text[found.end() : end].strip():
                break
            tokens.insert(0, found[0])
            end = found.start()
        return tokens

    def ends(self, text: str) -> bool:
        stop = next((token for token in self._last_tokens(text) if token in self.known), None)
        if stop is not None:
            self.used.add(stop)
        return stop is not None

    def closing(self, text: str) -> str:
        """Its start up to a stop token, if only added tokens and space lie before that."""
        end = 0
        for found in self.token.finditer(text, 0, NEAR):
            if text[end : found.start()].strip():
                break
            end = found.end()
            if found[0] in self.known:
                self.used.add(found[0])
                return text[:end]
        return ""

    def adopt(self, text: str) -> bool:
        """Takes the special token that it ends in for a stop token, as a base model has none for the end of a turn."""
        if self.ends(text):
            return True
        tokens = self._last_tokens(text)
        if tokens and tokens[-1] in self.special:
            self.known.append(tokens[-1])
        return self.ends(text)

    def leading_token(self, text: str) -> int:
        """The length of the added token that it starts with, or 0."""
        found = self.token.match(text)
        return found.end() if found else 0

    def through_first_token(self, text: str) -> int:
        """The length up to and with its first added token and the space after that, or all of it."""
        found = self.token.search(text)
        return len(text) - len(text[found.end() :].lstrip()) if found else len(text)

    def fallback(self, template: str) -> str:
        if not self.known:
            raise InputError(
                f"the chat template {template} ends an answer with no special token, and the tokenizer has no "
                "eos_token, so the model would never stop; set one in tokenizer_config.json"
            )
        self.used.add(self.known[0])
        return self.known[0]
