"""`caravan tokenize`, with transformers as the oracle."""

import gzip
import json
import random

import pytest
from corpora import (
    MARKED,
    PROSE,
    UNMARKED,
    VOCABULARY,
    encode_chat,
    make_chats,
    make_tokenizer,
    read_shards,
    write_lines,
)
from driver import answer, refusal, run

from caravan._tokenize import long_text


def make_model(folder, vocabulary=VOCABULARY, **keys):
    tokenizer = make_tokenizer(folder, **keys)
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "vocab_size": vocabulary}))
    return tokenizer


@pytest.fixture
def tokenize(tmp_path):
    return lambda *data, model=tmp_path / "model": ["tokenize", model, "-o", tmp_path / "shards", "--data", *data]


def awkward_text(pieces):
    rng = random.Random(0)
    runs = [" " * 3001, "\n" * 77, "s" * 2500, "é😀" * 700, "</s>", "12345" * 500]
    return "".join(rng.choice(runs) + PROSE[rng.randrange(len(PROSE)) :][: rng.randrange(3000)] for _ in range(pieces))


@pytest.mark.parametrize("kind", ["bytes", "pieces"])
def test_windows_give_the_ids_of_the_whole_text(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(long_text, "WINDOW", 2500)
    backend = make_tokenizer(tmp_path, kind).backend_tokenizer
    text = awkward_text(60)
    (tmp_path / "text").write_text(text)
    with (tmp_path / "text").open() as file:
        parts = list(long_text.encode_long(backend, file.read, "text"))
    assert len(parts) > 20
    assert [i for part in parts for i in part] == backend.encode(text, add_special_tokens=False).ids


def test_a_text_file_is_what_the_tokenizer_makes_of_it_however_it_was_saved(tokenize, tmp_path):
    tokenizer = make_model(tmp_path / "model", kind="pieces")
    text = awkward_text(40) + "."
    (tmp_path / "a.txt").write_text(text, encoding="utf-16", newline="\r\n")
    (tmp_path / "b.txt.gz").write_bytes(gzip.compress(text.encode("utf-8-sig")))
    made = answer(*tokenize(tmp_path / "a.txt", tmp_path / "b.txt.gz"), "--shard-size 50kB")
    ids = tokenizer(text).input_ids
    assert [i for part, _ in read_shards(tmp_path / "shards") for i in part] == [*ids, tokenizer.eos_token_id, *ids]
    assert (made["documents"], made["tokens"]) == (2, 2 * len(ids) + 1)
    assert max(path.stat().st_size for path in tmp_path.glob("shards/*.bin")) == 50_000


@pytest.mark.quick
def test_texts_and_completions_end_with_eos_and_prompts_have_no_loss(tokenize, tmp_path):
    tokenizer = make_model(tmp_path / "model", kind="pieces")
    records = [{"text": "the Work"}, {"text": ""}, {"prompt": "Say:", "completion": "You may"}]
    done = run(*tokenize(write_lines(tmp_path / "a.jsonl", records)))
    assert "left out: 1, from" in done.stderr
    text, both = ([*tokenizer(words).input_ids, tokenizer.eos_token_id] for words in ("the Work", "Say:You may"))
    prompt = len(tokenizer("Say:").input_ids)
    masks = [1] * len(text), [0] * prompt + [1] * (len(both) - prompt)
    assert read_shards(tmp_path / "shards") == [(text, masks[0]), (both, masks[1])]


# Like Qwen3's, it writes the last answer differently from the same answer in the middle.
THINKING = UNMARKED.replace("{{ m.content", "{{ '<unk>' if loop.last }}{{ m.content", 1)
THINKING_MARKED = MARKED.replace(
    "{{ m.content + '</s>\n' }}{% endgeneration %}",
    "{{ '<unk>' + m.content + '</s>\n' if loop.last else m.content + '</s>' }}{% endgeneration %}"
    "{{ '\n' if not loop.last }}",
)


@pytest.mark.parametrize(
    ("template", "marked"),
    [(UNMARKED, MARKED), (THINKING, THINKING_MARKED), (MARKED.replace("'</s>\n' }}{% end", "'</s>' }}{% end"), None)],
    ids=["unmarked", "rewriting", "marked"],
)
def test_only_the_answers_of_a_chat_have_a_loss(tokenize, tmp_path, template, marked):
    tokenizer = make_model(tmp_path / "model", template=template)
    chats = make_chats(30)
    run(*tokenize(write_lines(tmp_path / "a.jsonl", [{"messages": chat} for chat in chats])), "--shard-size 1kB")
    assert read_shards(tmp_path / "shards") == [encode_chat(tokenizer, chat, marked or template) for chat in chats]


def test_a_model_of_bytes_needs_no_tokenizer(tokenize, tmp_path):
    turns = [{"role": "user", "content": "é"}, {"role": "assistant", "content": "b"}]
    data = write_lines(tmp_path / "a.jsonl", [{"text": "é"}, {"prompt": turns, "completion": turns[1:]}])
    run(*tokenize(data, model="tiny-moe"))
    chat = list("user: é\nassistant: b\nassistant: b\n".encode())
    assert read_shards(tmp_path / "shards") == [(list("é\n".encode()), [1] * 3), (chat, [0] * (len(chat) - 2) + [1, 1])]
    assert "already" in run(*tokenize(data, model="tiny-moe")).stderr
    assert "holds something else" in refusal(*tokenize(data, data, model="tiny-moe"))
    assert "add --tokenizer" in refusal(*tokenize(data, model="deepseek-v3"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_marked_text_and_retyped_roles_give_the_same_bytes(tokenize, tmp_path, encoding):
    (tmp_path / "a.txt").write_text("é\n", encoding=encoding, newline="\r\n")
    chat = {"messages": [{"role": "User", "content": "a"}, {"role": "ASSISTANT", "content": "b"}], "x": float("inf")}
    (tmp_path / "b.jsonl").write_text(json.dumps(chat), encoding=encoding)
    run(*tokenize(tmp_path / "a.txt", tmp_path / "b.jsonl", model="tiny-moe"))
    assert [bytes(ids).decode() for ids, _ in read_shards(tmp_path / "shards")] == ["é\n", "user: a\nassistant: b\n"]


def test_packed_data_under_a_texts_name_is_refused(tokenize, tmp_path):
    (tmp_path / "a.txt").write_bytes(gzip.compress(b"text"))
    for data in (tmp_path / "a.txt", tmp_path):
        assert "a.txt is compressed" in refusal(*tokenize(data, model="tiny-moe"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": "cut', "line 3 is not JSON"),
        ('[{"text": "a"}]', "line 3 starts a list"),
        ('{"body": "a"}', "line 3: it has 'body', but needs 'text'"),
        pytest.param('{"text": ' + "[" * 10**6, "line 3 is nested too deeply", id="nested"),
        pytest.param(json.dumps({"messages": [{}] * 4097}), "the limit is 4,096", id="messages"),
        ('{"text": 7}', "line 3: text is 7"),
        ('{"text": "\\ud83d"}', "half of a character"),
        ('{"messages": [{"role": "user"}]}', "messages[0].content is None"),
    ],
)
def test_a_bad_line_is_named_and_leaves_nothing(tokenize, tmp_path, line, cause):
    (tmp_path / "a.jsonl").write_text('{"text": "fine"}\n\n' + line)
    assert cause in refusal(*tokenize(tmp_path / "a.jsonl", model="tiny-moe"))
    assert [path.name for path in tmp_path.iterdir()] == ["a.jsonl"]


def test_a_tokenizer_that_does_not_suit_is_refused(tokenize, tmp_path, monkeypatch):
    make_model(tmp_path / "model", vocabulary=300, template=None)
    text = write_lines(tmp_path / "a.jsonl", [{"text": PROSE}])
    assert "vocab_size is 300" in refusal(*tokenize(text))
    assert "no chat template" in refusal(*tokenize(write_lines(tmp_path / "b.jsonl", [{"messages": make_chats(1)[0]}])))
    monkeypatch.setenv("CARAVAN_PYTHON", str(tmp_path / "absent"))
    assert "set CARAVAN_PYTHON" in run(*tokenize(text), code=1).stderr
