"""A conversation in one form, whether it came as OpenAI's messages, ShareGPT or Alpaca."""

import json
from dataclasses import dataclass, field
from typing import Any

from .problems import InputError
from .records import Record

#: Some templates look over the whole conversation at each message.
MAX_MESSAGES = 4096
ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "model", "bot", "ai", "function_call", "tool_call"), "assistant"),
    **dict.fromkeys(("function", "observation", "ipython", "function_response", "tool_response"), "tool"),
}
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
#: 0 or false on an answer takes its loss away.
WEIGHT_KEYS = ("weight", "train", "training", "loss", "loss_mask")
READ_KEYS = {"role", "from", "content", "value", "tool_calls", "function_call", *WEIGHT_KEYS, *REASONING_KEYS}
#: OpenAI's answers have these as nulls of their own.
USUAL_NULLS = ("content", "refusal", "audio", "annotations", "function_call")
#: They would change what is rendered, and not how.
RESERVED = ("messages", "tools", "add_generation_prompt", "continue_final_message", "chat_template", "conversations")


@dataclass
class Call:
    name: str
    #: An object, or a string that should hold one in JSON.
    arguments: Any
    #: Such as its id.
    others: Record = field(default_factory=dict)


@dataclass
class Turn:
    role: str
    content: str = ""
    reasoning: str = ""
    calls: list[Call] = field(default_factory=list)
    learnt: bool = False
    #: What messages call it: "messages[2]".
    name: str = ""
    #: Keys that only the template knows.
    others: Record = field(default_factory=dict)


@dataclass
class Chat:
    turns: list[Turn]
    tools: list[Record] | None = None
    #: The template's variables.
    options: Record = field(default_factory=dict)


def unpacked(value: Any) -> Any:
    """Tables often hold a list or an object as a string of JSON."""
    try:
        return json.loads(value, strict=False) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def without_nulls(value: Any, kept: tuple[str, ...] = ()) -> Any:
    if isinstance(value, dict):
        return {key: without_nulls(item, kept) for key, item in value.items() if item is not None or key in kept}
    return [without_nulls(item, kept) for item in value] if isinstance(value, list) else value


def read_chat(record: Record, parts: Record) -> Chat:
    """`parts` has lists of messages by their keys. Only the answers of the last are learnt."""
    turns: list[Turn] = []
    lists = {key: messages_in(key, value) for key, value in parts.items()}
    # Arrow gives every object the keys of all the others, as nulls. Elsewhere a null argument is meant.
    padded = any(
        value is None and key not in USUAL_NULLS
        for messages in lists.values()
        for m in messages
        for key, value in m.items()
    )
    for key, messages in lists.items():
        for turn in turns:
            turn.learnt = False
        turns += [read_turn(message, f"{key}[{i}]", padded) for i, message in enumerate(messages)]
    if not any(turn.role == "assistant" for turn in turns):
        for turn in turns:
            if turn.role not in ROLES:
                raise InputError(f"no turn is the assistant's, and {turn.name} has the unknown role {turn.role!r:.40}")
    system = record.get("system") or record.get("system_prompt")
    if isinstance(system, str) and not any(turn.role in ("system", "developer") for turn in turns[:1]):
        turns.insert(0, Turn("system", system, name="system"))
    return Chat(turns, read_tools(record, padded), read_options(record))


def messages_in(key: str, value: Any) -> list[Record]:
    messages = unpacked(value)
    if not isinstance(messages, list):
        raise InputError(f"{key} is {messages!r:.40}, but must be a list of messages")
    if len(messages) > MAX_MESSAGES:
        raise InputError(f"{key} has {len(messages):,} messages, but the limit is {MAX_MESSAGES:,}")
    messages = [unpacked(message) for message in messages]
    for i, message in enumerate(messages):
        if not isinstance(message, dict) or not isinstance(message.get("role") or message.get("from"), str):
            raise InputError(f"{key}[{i}] is {message!r:.60}, but must be an object with a role and content")
    return messages


def read_turn(message: Record, name: str, padded: bool) -> Turn:
    message = {key: value for key, value in message.items() if value is not None}
    typed: str = message.get("role") or message["from"]
    spelt = typed.strip().lower()
    turn = Turn(ROLES.get(spelt, typed), name=name)
    turn.others = {key: value for key, value in message.items() if key not in READ_KEYS}
    content = message.get("content", message.get("value"))
    calls = unpacked(message.get("tool_calls") or message.get("function_call") or [])
    if spelt in ("function_call", "tool_call") and not calls:
        content, calls = None, unpacked(content)
    turn.calls = [read_call(call, name, padded) for call in (calls if isinstance(calls, list) else [calls])]
    if turn.calls and turn.role != "assistant":
        raise InputError(f"{name} has tool calls, but its role is {typed!r:.40}")
    turn.reasoning = next((message[key] for key in REASONING_KEYS if message.get(key)), "")
    if not isinstance(turn.reasoning, str):
        raise InputError(f"the reasoning of {name} is {turn.reasoning!r:.40}, but must be text")
    if content is not None or not (turn.calls or turn.reasoning):
        read_content(content, turn)
    for key in WEIGHT_KEYS:
        if message.get(key, 1) not in (0, 1):
            raise InputError(f"{name}.{key} is {message[key]!r:.40}, but must be 0 or 1")
    turn.learnt = turn.role == "assistant" and all(message.get(key, 1) for key in WEIGHT_KEYS)
    return turn


def read_content(content: Any, turn: Turn) -> None:
    def text_of(part: Any) -> Any:
        return part.get("text") if part.get("text") is not None else part.get("thinking")

    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(text_of(p), str) for p in content):
        thinks = [part.get("type") in ("thinking", "reasoning") for part in content]
        turn.reasoning += "".join(text_of(part) for part, flag in zip(content, thinks, strict=True) if flag)
        turn.content = "".join(text_of(part) for part, flag in zip(content, thinks, strict=True) if not flag)
    elif isinstance(content, str):
        turn.content = content
    elif turn.role == "tool" and content is not None:
        turn.content = json.dumps(content, ensure_ascii=False, default=str)
    else:
        raise InputError(f"{turn.name}.content is {content!r:.40}, but must be text")


def read_call(value: Any, name: str, padded: bool) -> Call:
    call = unpacked(value)
    function = call.get("function") or call if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str) or not function["name"]:
        raise InputError(f"a tool call of {name} is {call!r:.60}, but must be an object with a name and arguments")
    arguments: Any = next((function[key] for key in ("arguments", "parameters", "args") if function.get(key)), {})
    others = {key: item for key, item in call.items() if key not in ("function", "name", "arguments")}
    return Call(function["name"], without_nulls(arguments) if padded else arguments, without_nulls(others))


def read_tools(record: Record, padded: bool) -> list[Record] | None:
    tools = unpacked(record.get("tools") or record.get("functions"))
    if not tools:
        return None
    if not isinstance(tools, list) or not all(isinstance(unpacked(tool), dict) for tool in tools):
        raise InputError(f"tools is {tools!r:.40}, but must be a list of objects")
    kept = () if padded else ("default", "const")
    return [unpacked(tool) if isinstance(tool, str) else without_nulls(tool, kept) for tool in tools]


def read_options(record: Record) -> Record:
    options = unpacked(record.get("chat_template_kwargs") or {})
    if not isinstance(options, dict):
        raise InputError(f"chat_template_kwargs is {options!r:.40}, but must be an object")
    options = {key: value for key, value in options.items() if value is not None}
    for key in RESERVED:
        if key in options:
            raise InputError(f"chat_template_kwargs has {key!r}, which is not the data's to set")
    documents = record.get("documents")
    if isinstance(documents, list) and documents and all(isinstance(each, dict) for each in documents):
        options.setdefault("documents", documents)
    return options


def alpaca_messages(record: Record) -> list[Record]:
    """With LLaMA-Factory's `history`, a list of earlier questions and answers."""
    history = unpacked(record.get("history") or [])
    if not isinstance(history, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in history):
        raise InputError(f"history is {history!r:.40}, but must be a list of pairs of a question and its answer")
    for key in ("instruction", "context", "input", "output"):
        if not isinstance(record.get(key), str | None) or (key == "output" and record[key] is None):
            raise InputError(f"{key} is {record[key]!r:.40}, but must be a string")
    question = "\n\n".join(filter(None, (record["instruction"], record.get("context"), record.get("input"))))
    messages: list[Record] = [
        {"role": role, "content": content}
        for pair in [*history, (question, record["output"])]
        for role, content in zip(("user", "assistant"), pair, strict=True)
    ]
    messages[-1] |= {key: record.get(key) for key in REASONING_KEYS}
    return messages
