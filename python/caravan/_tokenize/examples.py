"""What a record means: a text and the parts of it that are learnt, or a chat."""

from dataclasses import dataclass

from .chats import REASONING_KEYS, Chat, alpaca_messages, read_chat, unpacked
from .problems import InputError
from .records import Record

Span = tuple[int, int]

CHAT_KEYS = ("messages", "conversations", "conversation")
KEYS = ("text", "prompt", "completion", "instruction", "output", *CHAT_KEYS)


@dataclass
class Example:
    text: str
    #: In characters. With None, all of it is learnt.
    answers: list[Span] | None = None
    #: A chat template writes its special tokens itself.
    templated: bool = False


def read_example(record: Record, column: str) -> Example | Chat:
    """A key that is null is absent, as a table has every column in every row."""
    if column:
        if column not in record:
            raise InputError(f"it has {keys_of(record)}, but --text-column is {column!r}")
        if isinstance(record[column], list) or column in CHAT_KEYS:
            return read_chat(record, {column: record[column]})
        return text_in(record, column)
    for key in CHAT_KEYS:
        if record.get(key) is not None and (key == "messages" or record.get("text") is None or is_a_chat(record[key])):
            return read_chat(record, {key: record[key]})
    prompt, completion = record.get("prompt"), record.get("completion")
    if isinstance(prompt, str) and isinstance(completion, str):
        if not all(holds_messages(part) for part in (prompt, completion)):
            for key in ("system", *REASONING_KEYS):
                if record.get(key):
                    raise InputError(
                        f"it has {key!r}, for which a prompt and a completion that are plain text have no place; "
                        "write them as messages, or name them 'instruction' and 'output'"
                    )
            return Example(prompt + completion, [(len(prompt), len(prompt) + len(completion))] if completion else [])
    elif isinstance(prompt, str) and "completion" in record and "text" not in record:
        raise InputError(f"completion is {completion!r:.40}, but must be a string, since the prompt is one")
    if prompt is not None and completion is not None:
        return read_chat(record, {"prompt": prompt, "completion": completion})
    if record.get("text") is None and record.get("instruction") is not None and "output" in record:
        return read_chat(record, {"instruction": alpaca_messages(record)})
    if "text" not in record:
        if any(key.lower() in KEYS and key.lower() not in record for key in record):
            return read_example({key.lower(): value for key, value in record.items()}, column)
        raise InputError(
            f"it has {keys_of(record)}, but needs 'text', 'messages', 'conversations', 'prompt' and 'completion', or "
            "'instruction' and 'output'; name another key with --text-column"
        )
    if record["text"] is None:
        for key in ("prompt", "completion", "instruction", "output"):
            if record.get(key) is not None:
                raise InputError(f"it has {key!r}, but the other half of that pair is null")
    return text_in(record, "text")


def is_a_chat(value: object) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and all(isinstance(m, dict) and m.keys() & {"role", "from"} for m in value)
    )


def holds_messages(text: str) -> bool:
    """A cell of CSV can hold them only as JSON."""
    return text.startswith("[") and is_a_chat(unpacked(text))


def text_in(record: Record, key: str) -> Example:
    text = record[key]
    if not isinstance(text, str | None):
        raise InputError(f"{key} is {text!r:.40}, but must be a string")
    return Example(text or "")


def keys_of(record: Record) -> str:
    return ", ".join(f"{key!r:.40}" for key in list(record)[:12]) or "no keys"
