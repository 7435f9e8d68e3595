"""What a line of JSON Lines means: a text, and the parts of it that are learnt."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from .texts import InputError

Message = dict[str, Any]
Span = tuple[int, int]

#: A conversation is rendered anew for each answer in it.
MAX_MESSAGES = 4096
ROLES = ("system", "developer", "user", "assistant", "tool")


@dataclass
class Example:
    text: str
    #: In characters. With None, all of it is learnt.
    answers: list[Span] | None = None
    #: A chat template writes its special tokens itself.
    templated: bool = False


class Template(Protocol):
    def render(self, messages: list[Message], tools: Any, prompting: bool) -> str: ...

    def marked_answers(self, messages: list[Message], tools: Any) -> list[Span] | None:
        """What {% generation %} encloses, if the template has it."""

    def end_of_turn(self, text: str) -> int:
        """The length of `text` up to and with its first special token, or 0."""


def read_example(record: dict[str, Any], template: Template) -> Example:
    prompt, completion, tools = record.get("prompt"), record.get("completion"), record.get("tools")
    if record.get("messages") is not None:
        return conversation(messages_in(record, "messages"), 0, tools, template)
    if isinstance(prompt, str) and isinstance(completion, str):
        return Example(prompt + completion, [(len(prompt), len(prompt + completion))])
    if isinstance(prompt, str) and "completion" in record and "text" not in record:
        raise InputError(f"completion is {completion!r:.40}, but must be a string, since the prompt is one")
    if prompt is not None and completion is not None:
        before = messages_in(record, "prompt")
        return conversation(before + messages_in(record, "completion"), len(before), tools, template)
    if "text" not in record:
        keys = ", ".join(map(repr, list(record)[:8])) or "no keys"
        raise InputError(f"it has {keys}, but needs 'text', 'messages', or 'prompt' and 'completion'")
    if not isinstance(record["text"], str):
        raise InputError(f"text is {record['text']!r:.40}, but must be a string")
    return Example(record["text"])


def messages_in(record: dict[str, Any], key: str) -> list[Message]:
    messages = record[key]
    if not isinstance(messages, list):
        raise InputError(f"{key} is {messages!r:.40}, but must be a list of messages")
    if len(messages) > MAX_MESSAGES:
        raise InputError(f"{key} has {len(messages):,} messages, but the limit is {MAX_MESSAGES:,}")
    for i, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise InputError(f"{key}[{i}] is {message!r:.60}, but must be an object with a role and content")
        if (role := message["role"].strip().lower()) in ROLES:
            message["role"] = role
        content = message.get("content")
        if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
            message["content"] = "".join(part["text"] for part in content)
        elif content is None and message.get("tool_calls"):
            message["content"] = ""
        elif not isinstance(content, str):
            raise InputError(f"{key}[{i}].content is {content!r:.40}, but must be text")
    return messages


def conversation(messages: list[Message], first_learnt: int, tools: Any, template: Template) -> Example:
    turns = [i for i in range(first_learnt, len(messages)) if messages[i]["role"] == "assistant"]
    if not turns:
        return Example("", [])

    def render(some: list[Message], prompting: bool = False) -> str:
        return template.render(some, tools, prompting) if some else ""

    text = render(messages)
    answers = template.marked_answers(messages, tools) if first_learnt == 0 else None
    if answers is None:
        answers = [answer_of(turn, messages, text, render, template) for turn in turns]
    return Example(text, answers, templated=True)


def answer_of(turn: int, messages: list[Message], text: str, render: Callable[..., str], template: Template) -> Span:
    """What the model would have to write after the prompt for this turn."""
    prompt, answered = render(messages[:turn], True), render(messages[: turn + 1])
    if answered.startswith(prompt) and text.startswith(answered):
        return len(prompt), len(answered)
    # Some templates write a turn differently once another follows. The answer is then what changes with its content.
    other = render([*messages[:turn], {"role": "assistant", "content": "\ue000"}, *messages[turn + 1 :]])
    start = agreeing(text, other)
    end = len(text) - agreeing(text[start:][::-1], other[start:][::-1])
    return start, end + template.end_of_turn(text[end:])


def agreeing(a: str, b: str) -> int:
    """The length of their common start."""
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
