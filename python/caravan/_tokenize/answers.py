"""Renders a chat, checks that all of it reached the text, and finds the answers in it.

The chat is rendered once with marks in its messages. Each answer is rendered again as the last turn of a short
excerpt, after its generation prompt: that is what the model will have to write, and it shows where the answer starts
and ends in the whole. So the work grows with the chat, and not with its square.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator
from dataclasses import replace

from .chats import Chat, Turn, unpacked
from .examples import Example, Span
from .marks import Part, Rendering, number_of
from .problems import InputError
from .records import Record
from .stops import Stops
from .templates import THINK, THINK_END, Template, bare, split_reasoning

#: A tag, a word or a character. An answer never starts inside one.
ATOM = re.compile(r"<[^<>\s]{1,60}>|\[[^\[\]\s]{1,60}\]|\w+|.", re.DOTALL)
REASONING, BESIDE_CALL = "reasoning", "text beside the tool call"
REMEDY = "change the data, or give a --chat-template that writes it"

EARLIER_REASONING = (
    "the chat template drops the reasoning before the user's last message, as it does in use. To learn that too, give "
    "each round a line of its own, with weight 0 on the answers before it. Answers learnt without their reasoning"
)
ADDED_REASONING = f"the chat template would drop reasoning, so it is learnt in {THINK} tags before the answer. Answers"
UNSHOWN_TOOLS = "the chat template has no place for tools, in training or in use; describe them in a message. Chats"
ADDED_STOP = "the chat template ends an answer with no stop token, so one is added. Answers"


def agreeing(expected: str, text: str, start: int, end: int) -> int:
    """Where `text` stops following `expected`, which it begins at `start`."""
    if text.startswith(expected, start, end):
        return start + len(expected)
    return start + next(a.start() for a in ATOM.finditer(expected) if not text.startswith(a[0], start + a.start(), end))


def parts_of(turn: Turn) -> dict[int, str]:
    """The marks that it is given, and what each stands for."""
    thought, rest = "", turn.content
    if turn.role == "assistant" and not turn.reasoning:
        thought, rest = split_reasoning(turn.content)
    parts: dict[int, str] = {}
    if turn.role == "assistant" and (turn.reasoning.strip() or bare(thought)):
        parts |= dict.fromkeys((Part.REASONING, Part.REASONING_END), REASONING)
    if rest.strip():
        what = BESIDE_CALL if turn.calls else "content"
        parts |= dict.fromkeys((Part.CONTENT, Part.CONTENT_END), what)
    return parts | {Part.CALL + i: f"tool call {i + 1}" for i in range(len(turn.calls))}


def words_in(value: object) -> Iterator[str]:
    """A word of each key and string, which no way of quoting changes."""
    if isinstance(value, dict | list):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from words_in(item)
    elif isinstance(value, str) and (word := re.search(r"[A-Za-z0-9]+", value)):
        yield word[0]


class Conversation:
    def __init__(self, chat: Chat, template: Template, stops: Stops) -> None:
        self.chat, self.template, self.stops = chat, template, stops
        self.turns = [template.settle(turn) for turn in chat.turns]
        self.notes: list[str] = []
        #: The text so far, and whether each piece is learnt. It reaches to `done` in the whole.
        self.pieces: list[tuple[str, bool]] = []
        self.done = 0

    def example(self) -> Example:
        learnt = [i for i, turn in enumerate(self.turns) if turn.learnt and parts_of(turn)]
        if not learnt:
            return Example("", [])
        self.messages = [self.template.message(turn, i) for i, turn in enumerate(self.turns)]
        self.whole = self._render_whole()
        if self.chat.tools and not self.template.shows_tools:
            self.notes.append(UNSHOWN_TOOLS)
        last_question = max((i for i in range(learnt[-1]) if self.turns[i].role == "user"), default=-1)
        question = answer = -1
        for i, turn in enumerate(self.turns):
            if turn.learnt and parts_of(turn):
                self._add_answer(
                    i,
                    self._excerpt(i, question, answer),
                    is_current=i > last_question or not self.template.knows_reasoning,
                )
            elif turn.role != "assistant":
                self._require(i, self._missing(i, self.whole))
            elif any(what != REASONING for what in self._missing(i, self.whole)):
                self._require(
                    i, self._missing(i, self._render_last(i, self._excerpt(i, question, answer))) - {REASONING}
                )
            question, answer = (i if turn.role == "user" else question), (i if turn.role == "assistant" else answer)
        self._copy_to(len(self.whole.text))
        del self.messages, self.whole  # they may be long
        spans, at = [], 0
        for text, is_learnt in self.pieces:
            if is_learnt and text:
                spans.append((at, at + len(text)))
            at += len(text)
        return Example("".join(text for text, _ in self.pieces), spans, templated=True)

    def _render_whole(self) -> Rendering:
        for _ in range(2):  # a template may write the time
            plain = hash(self.template.render([*map(self.template.message, self.turns)], self.chat, marks=False))
            whole = self.template.rendering(self.messages, self.chat)
            if hash(whole.text) == plain:
                return whole
        raise InputError(
            f"the chat template {self.template.name} rewrites the messages, so that the answers cannot be found in "
            "its text; give a --chat-template that writes them as they are"
        )

    def _missing(self, i: int, rendering: Rendering) -> set[str]:
        return {what for part, what in parts_of(self.turns[i]).items() if number_of(i, part) not in rendering.places}

    def _require(self, i: int, missing: set[str]) -> None:
        if missing:
            turn = self.turns[i]
            raise InputError(
                f"the chat template {self.template.name} drops the {min(missing)} of {turn.name}, whose role is "
                f"{turn.role!r:.40}; {REMEDY}"
            )

    def _excerpt(self, i: int, question: int, answer: int) -> list[Record]:
        """What turn `i` answers: the system's message, the last question, and all from the last answer after that."""
        system = [0] if question > 0 and self.turns[0].role in ("system", "developer") else []
        chosen = (
            [*system, question, *range(max(question + 1, answer), i)] if question >= 0 else range(max(0, answer), i)
        )
        return [self.messages[j] for j in chosen]

    def _render_last(self, i: int, excerpt: list[Record]) -> Rendering:
        if len(excerpt) + 1 == len(self.messages):
            return self.whole
        return self.template.rendering([*excerpt, self.messages[i]], self.chat)

    def _lead(self, excerpt: list[Record]) -> tuple[int | None, str]:
        """The last mark of the generation prompt, and what follows it there."""
        if not excerpt:
            return None, ""
        prompt = self.template.rendering(excerpt, self.chat, prompting=True)
        anchor = next(reversed(prompt.places), None)
        return anchor, prompt.text[0 if anchor is None else prompt.places[anchor] :]

    def _copy_to(self, place: int) -> None:
        self.pieces.append((self.whole.text[self.done : place], False))
        self.done = max(self.done, place)

    def _add_answer(self, i: int, excerpt: list[Record], is_current: bool) -> None:
        """Only an answer of an earlier round, which is not current, may lose its reasoning."""
        whole, alone = self.whole, self._render_last(i, excerpt)
        lost, always_lost = self._missing(i, whole), self._missing(i, alone)
        if i not in whole.bounds or i not in alone.bounds:
            self._require(i, lost | always_lost)
        self._require(i, (lost & always_lost) - (set() if self.template.reasoning_keys else {REASONING}))
        anchor, lead = self._lead(excerpt)
        last = alone.bounds[i][1]
        tail = alone.text[last:]
        if lead and tail.endswith(lead):  # it may prompt for another answer whether or not it is asked to
            tail = tail[: len(tail) - len(lead) + self.stops.through_first_token(lead)]
        spans, own = (self._spans(i, rendering, anchor, lead, tail) for rendering in (whole, alone))
        start, end = spans[-1]
        if not self.template.marks_answers and end - start != own[-1][1] - own[-1][0]:
            # It is written otherwise once another turn follows, so only its stop token surely belongs to it.
            written = whole.text[whole.bounds[i][1] : end]
            end -= len(written) - len(written.rstrip()) if self.stops.token.search(written.rstrip()) else 0
            spans = [(start, end)]
        self._check_place(i, spans[0][0])
        by_rule = set() if is_current else {REASONING, BESIDE_CALL}

        # Where the whole chat has less than the model will write, or no prompt for it, the excerpt's text is taken.
        source, at, rest = whole, self.done, ""
        if anchor in whole.places and anchor in alone.places:
            unprompted = spans[0][0] == whole.places[anchor] and own[0][0] > alone.places[anchor]
            if unprompted or lost - always_lost - by_rule:
                self._copy_to(whole.places[anchor])
                source, at, rest, lost = alone, alone.places[anchor], whole.text[whole.bounds[i][1] : end], always_lost
                spans = [(first, min(stop, last)) for first, stop in own if first <= last]
        for first, stop in spans:
            self.pieces.append((source.text[at:first], False))
            if is_current and REASONING in lost and not self.template.reasoning_keys:
                self._add_reasoning(self.turns[i], lead, source.text[at:first])
                lost = lost - {REASONING}
            self.pieces.append((source.text[max(at, first) : stop], True))
            at = max(at, stop)
        self.pieces.append((rest, True))
        self.done = max(self.done, end)
        self._require(i, lost - by_rule)
        if lost:
            self.notes.append(EARLIER_REASONING)
        if self.turns[i].calls:
            self._check_arguments(i, source.text[spans[0][0] : spans[-1][1]] + rest)
        self._end_answer(i, excerpt, tail)

    def _spans(self, i: int, rendering: Rendering, anchor: int | None, lead: str, tail: str) -> list[Span]:
        """What has a loss, short of a stop token that the template leaves out."""
        first, last = rendering.bounds[i]
        before = min(first, 0 if anchor is None else rendering.places.get(anchor, first))
        limit = rendering.next_turn(last)
        if not self.template.marks_answers:
            start = first if anchor is None and not lead else agreeing(lead, rendering.text, before, first)
            return [(start, agreeing(tail, rendering.text, last, limit))]
        generated = rendering.generated
        near = generated[bisect_left(generated, (before, 0)) : bisect_left(generated, (limit + 1, 0))]
        spans = [span for span in near if span[0] <= last or span[1] < limit or limit == len(rendering.text)]
        for part, what in parts_of(self.turns[i]).items():
            place = rendering.places.get(number_of(i, part))
            if place is not None and not any(start <= place <= end for start, end in spans):
                raise InputError(
                    f"the chat template {self.template.name} has the {what} of {self.turns[i].name} outside "
                    "{% generation %}, so it would not be learnt; give a --chat-template that encloses it, or has no "
                    "such tags"
                )
        return spans

    def _add_reasoning(self, turn: Turn, lead: str, before: str) -> None:
        thought = split_reasoning(turn.content)[0].lstrip().removeprefix(THINK)
        opening = THINK
        if lead.rstrip().endswith(THINK):
            # The generation prompt opens the reasoning itself.
            self.pieces.append(("" if before.rstrip().endswith(THINK) else lead[lead.rindex(THINK) :], False))
            opening, thought = "", thought.lstrip("\n")
        self.pieces.append((opening + thought, True))
        self.notes.append(ADDED_REASONING)

    def _check_place(self, i: int, start: int) -> None:
        whole, turn = self.whole, self.turns[i]
        first, last = whole.bounds[i]
        if whole.next_turn(first) < last:
            raise InputError(
                f"the chat template {self.template.name} writes another message inside {turn.name}; {REMEDY} apart"
            )
        if REASONING in parts_of(turn).values() and whole.text[max(0, start - 32) : start].rstrip().endswith(THINK_END):
            raise InputError(
                f"{turn.name} has reasoning, but the chat template {self.template.name} prompts for an answer without; "
                'turn thinking on, with "chat_template_kwargs": {"enable_thinking": true} or the like'
            )

    def _check_arguments(self, i: int, answer: str) -> None:
        for number, call in enumerate(self.turns[i].calls, 1):
            if any(word not in answer for word in words_in(unpacked(unpacked(call.arguments)))):
                self._require(i, {f"arguments of tool call {number}"})

    def _end_answer(self, i: int, excerpt: list[Record], tail: str) -> None:
        """Sees to it that the answer ends in a stop token with a loss."""
        whole, stops = self.whole, self.stops
        last = whole.bounds[i][1]
        written = whole.text[last : self.done]
        following = whole.text[self.done : whole.next_turn(last)]
        if stops.ends(written):
            return
        if closing := stops.closing(following):
            # The next turn's first token, as in GLM, or one that {% generation %} leaves out.
            self.done += len(closing)
        elif written == tail and (closing := self._closing_before_more(i, excerpt, tail)):
            pass
        elif tail.startswith(written) and stops.adopt(written):
            return
        elif stops.adopt(closing := tail[(shared := agreeing(tail, written, 0, len(written))) :]):
            # Only the last answer ends in it, as in gpt-oss, where an earlier one ends like any other message.
            if shared < len(written):
                self._take_back(len(written) - shared)
            else:
                self.done += len(closing) if following.startswith(closing) else stops.leading_token(following)
        else:
            closing = stops.fallback(self.template.name)
            self.notes.append(ADDED_STOP)
        self.pieces.append((closing, True))

    def _take_back(self, length: int) -> None:
        while length > 0:
            text, learnt = self.pieces.pop()
            if len(text) > length:
                self.pieces.append((text[:-length], learnt))
            length -= len(text)

    def _closing_before_more(self, i: int, excerpt: list[Record], tail: str) -> str:
        """The way to a stop token that the template writes only if another turn follows, or after a second call."""
        turn = self.turns[i]
        key = self.template.name, self.template.source, bool(turn.calls)
        if key not in self.stops.closings:
            reply = Turn("tool", "trial", others={"tool_call_id": "trial"}) if turn.calls else Turn("user", "trial")
            trials = [[self.messages[i], self.template.message(reply)]]
            if turn.calls:
                trials.append([self.template.message(replace(turn, calls=turn.calls * 2), i)])
            self.stops.closings[key] = ""
            for trial in trials:
                try:
                    longer = self.template.rendering([*excerpt, *trial], self.chat)
                except InputError:
                    continue
                rest = longer.text[longer.bounds[i][1] :] if i in longer.bounds else ""
                if rest.startswith(tail) and (closing := self.stops.closing(rest[len(tail) :])):
                    self.stops.closings[key] = closing
                    break
        closing = self.stops.closings[key]
        self.stops.ends(closing)
        return closing
