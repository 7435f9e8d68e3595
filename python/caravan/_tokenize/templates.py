"""A chat template, and the form in which it wants its messages. That is found by trying it on small chats."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from .chats import REASONING_KEYS, Call, Chat, Turn, unpacked
from .marks import GENERATION, GENERATION_END, MARK, Part, Rendering, mark, marked, number_of
from .problems import InputError
from .records import Record

THINK, THINK_END = "<think>", "</think>"
GENERATION_TAG = re.compile(r"\{%([-+]?)\s*(end)?generation\s*([-+]?)%\}")
#: Takes the messages, the tools and the template's variables.
Render = Callable[[list[Record], Any, Record], str]

TRIAL_TOOL = {
    "type": "function",
    "function": {
        "name": "trial_tool",
        "description": "A trial",
        "parameters": {"type": "object", "properties": {"key": {"type": "string", "description": "A trial"}}},
    },
}
TRIAL_CALL = Call("trial_call", {"key": "trial_value"}, {"id": "123456789"})
QUESTION = Turn("user", "trial_question")


@dataclass(frozen=True)
class CallForm:
    """How a template wants a turn with tool calls."""

    #: The content, if it has none.
    blank: str | None = ""
    arguments_as_text: bool = False


def think_block(reasoning: str) -> str:
    return f"{THINK}\n{reasoning.strip()}\n{THINK_END}\n\n"


def split_reasoning(content: str) -> tuple[str, str]:
    """The reasoning at its start, with the tags, and the rest."""
    thought, tag, rest = content.partition(THINK_END)
    return (thought + tag, rest) if tag else ("", content)


def only_mentions_the_tag(thought: str, rest: str) -> bool:
    """Reasoning has no opening tag if the prompt wrote that, but no sentence leads up to it or runs through its end."""
    if thought.lstrip().startswith(THINK):
        return False
    return THINK in thought or (thought.endswith((f" {THINK_END}", f"`{THINK_END}")) and not rest.startswith("\n"))


def bare(thought: str) -> str:
    return thought.strip().removeprefix(THINK).removesuffix(THINK_END).strip()


class Template:
    def __init__(self, name: str, source: str, render: Render) -> None:
        self.name, self.source, self._render = name, source, render
        self.marks_answers = bool(GENERATION_TAG.search(source))
        self.knows_developer = bool(re.search("['\"]developer['\"]", source))

    @classmethod
    def from_jinja(cls, name: str, source: str, variables: Record) -> "Template":
        from transformers.utils.chat_template_utils import render_jinja_template

        def as_mark(tag: re.Match[str]) -> str:
            number = GENERATION_END if tag[2] else GENERATION
            return f"{{%{tag[1]} if caravan_marks %}}{mark(number)}{{% endif {tag[3]}%}}"

        program = GENERATION_TAG.sub(as_mark, source)

        def render(messages: list[Record], tools: Any, options: Record) -> str:
            texts, _ = render_jinja_template([messages], tools=tools, chat_template=program, **variables | options)
            return str(texts[0])

        return cls(name, source, render)

    @classmethod
    def plain(cls) -> "Template":
        """A line for each turn."""

        def line(message: Record) -> str:
            calls = (call["function"] for call in message.get("tool_calls", []))
            words = [
                message["content"],
                *(f"{c['name']}({json.dumps(c['arguments'], ensure_ascii=False)})" for c in calls),
            ]
            return f"{message['role']}: {' '.join(filter(None, words))}\n"

        def render(messages: list[Record], tools: Any, options: Record) -> str:
            listed = f"tools: {json.dumps(tools, ensure_ascii=False)}\n" if tools else ""
            return listed + "".join(map(line, messages)) + ("assistant: " if options["add_generation_prompt"] else "")

        return cls("of bytes", "", render)

    def render(self, messages: list[Record], chat: Chat, prompting: bool = False, marks: bool = True) -> str:
        try:
            options = chat.options | {"add_generation_prompt": prompting, "caravan_marks": marks}
            return self._render(messages, chat.tools, options)
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # a template is a program, and may raise anything
            raise InputError(f"the chat template {self.name} refuses it: {error}") from error

    def rendering(self, messages: list[Record], chat: Chat, prompting: bool = False) -> Rendering:
        return Rendering(MARK.split(self.render(messages, chat, prompting)))

    def _trial(self, answer: Record, tools: list[Record] | None = None, **options: Any) -> str:
        try:
            return self.render([self.message(QUESTION), {"role": "assistant", **answer}], Chat([], tools, options))
        except InputError:
            return ""

    @cached_property
    def reasoning_keys(self) -> tuple[str, ...]:
        """Those of a message from which it takes reasoning, if there are any."""
        answer = {"content": "trial_answer", **dict.fromkeys(REASONING_KEYS, "trial_thought")}
        calling = answer | {"tool_calls": [self._call(TRIAL_CALL, self.call_form)]}
        trials = (
            self._trial(each, None, **options)
            for each in (answer, calling)
            for options in ({}, {"enable_thinking": True})
        )
        reads = any("trial_thought" in text for text in trials)
        return REASONING_KEYS if reads else ()

    @property
    def knows_reasoning(self) -> bool:
        return bool(self.reasoning_keys) or THINK_END in self.source

    @cached_property
    def shows_tools(self) -> bool:
        text = self._trial({"content": "trial_answer"}, [TRIAL_TOOL])
        return not text or "trial_tool" in text

    @cached_property
    def call_form(self) -> CallForm:
        """The first in which the arguments come out, neither quoted twice nor as Python prints them."""
        for form in (CallForm(blank, as_text) for blank in ("", None) for as_text in (False, True)):
            text = self._trial({"content": form.blank, "tool_calls": [self._call(TRIAL_CALL, form)]}, [TRIAL_TOOL])
            if "trial_value" in text and '\\"key' not in text and "{'key'" not in text:
                return form
        return CallForm()

    def _call(self, call: Call, form: CallForm, suffix: str = "") -> Record:
        arguments = unpacked(unpacked(call.arguments))
        if not isinstance(arguments, dict) and not (form.arguments_as_text and isinstance(call.arguments, str)):
            raise InputError(
                f"the arguments of {call.name!r:.40} are {call.arguments!r:.60}, but must be a JSON object"
            )
        if form.arguments_as_text:
            is_text = isinstance(call.arguments, str) and unpacked(call.arguments) == arguments
            arguments = call.arguments if is_text else json.dumps(arguments, ensure_ascii=False, default=str)
        return {"type": "function", **call.others, "function": {"name": call.name + suffix, "arguments": arguments}}

    def settle(self, turn: Turn) -> Turn:
        """With a role that the template knows, and the reasoning where it looks for it."""
        if turn.role == "developer" and self.source and not self.knows_developer:
            return replace(turn, role="system")
        if turn.role != "assistant":
            return turn
        thought, rest = split_reasoning(turn.content)
        if thought and self.knows_reasoning and only_mentions_the_tag(thought, rest):
            raise InputError(
                f"{turn.name} has {THINK_END} in the middle of its text, where the model would take it for the end of "
                "reasoning; reword it, or give the reasoning in reasoning_content"
            )
        if thought and bare(thought) == turn.reasoning.strip():
            turn = replace(turn, reasoning="")
        if not (turn.reasoning or thought):
            return turn
        if not self.reasoning_keys:
            return (
                replace(turn, content=think_block(turn.reasoning) + turn.content, reasoning="")
                if turn.reasoning
                else turn
            )
        if not turn.reasoning and bare(thought):
            return replace(turn, content=rest.lstrip("\n"), reasoning=bare(thought))
        return turn

    def message(self, turn: Turn, index: int | None = None) -> Record:
        """A settled turn. With its index, each of its parts is marked."""

        def part(text: str, which: Part) -> str:
            return text if index is None or not text.strip() else marked(text, number_of(index, which))

        message: Record = {**turn.others, "role": turn.role}
        answers = turn.role == "assistant"
        thought, rest = split_reasoning(turn.content) if answers and not turn.reasoning else ("", turn.content)
        message["content"] = (part(thought, Part.REASONING) if bare(thought) else thought) + part(rest, Part.CONTENT)
        if answers and turn.reasoning.strip():
            message |= dict.fromkeys(self.reasoning_keys, part(turn.reasoning, Part.REASONING))
        if turn.calls:
            form = self.call_form
            if not turn.content.strip() or (form.blank is None and not rest.strip()):
                message["content"] = form.blank
            message["tool_calls"] = [
                self._call(call, form, "" if index is None else mark(number_of(index, Part.CALL + i)))
                for i, call in enumerate(turn.calls)
            ]
        return message
