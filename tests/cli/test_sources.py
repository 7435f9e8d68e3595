"""All of the data is read, or what is not is named. The model is of bytes, so the shards spell what was read."""

import bz2
import csv
import gzip
import json
import lzma

import pyarrow
import pyarrow.parquet
import pytest
from corpora import read_shards, write_lines, write_shard
from driver import answer, refusal, run

ROWS = [{"id": 1, "text": 'é, "one"\nmore'}, {"id": 2, "text": None}, {"id": 3, "text": "two;"}]
TEXTS = ['é, "one"\nmore\n', "two;\n"]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS).encode()


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data"


def tokenize(data, *flags):
    return ["tokenize tiny-moe -o", data.parent / "shards", "--data", data, *flags]


def documents(data):
    return [bytes(ids).decode() for ids, _ in read_shards(data.parent / "shards")]


def fill(data, *names):
    """Each file holds its own name."""
    for name in names:
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        (data / name).write_text(json.dumps({"text": name}) if name.endswith(".jsonl") else name + "\n")


def test_every_format_gives_the_same_documents(data):
    table = pyarrow.Table.from_pylist(ROWS)
    pyarrow.parquet.write_table(table, data / "a.parquet", row_group_size=2)
    for name, writer in (("b.arrow", pyarrow.ipc.new_stream), ("c.arrow", pyarrow.ipc.new_file)):
        with writer(data / name, table.schema) as file:
            file.write_table(table)
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "XZ": lzma.compress}
    packers |= {"zst": lambda part: pyarrow.compress(part, "zstd", asbytes=True)}
    packers |= {"lz4": lambda part: pyarrow.compress(part, "lz4", asbytes=True)}
    for ending, pack in packers.items():
        (data / f"d.jsonl.{ending}").write_bytes(pack(LINES[:50]) + pack(LINES[50:]))
    (data / "e.json").write_text(json.dumps(ROWS, indent=2, ensure_ascii=False), encoding="utf-16")
    (data / "f.json").write_text("".join(json.dumps(row, indent=2) for row in ROWS))
    for name, delimiter in (("g.csv", ","), ("h.csv", ";"), ("i.tsv", "\t")):
        with (data / name).open("w", newline="", encoding="utf-8-sig") as file:
            csv.writer(file, delimiter=delimiter).writerows([["ID", "Text"], [" "], *(row.values() for row in ROWS)])
    run(*tokenize(data))
    assert documents(data) == TEXTS * len(list(data.iterdir()))


def test_a_folder_is_read_with_its_subfolders_and_without_its_tests(data):
    read = ["a.md", "b/c/d.txt", "b/latest.jsonl", "the-turing-test.txt", "wiki_00"]
    left = ["README.md", "b/code_test.jsonl", "dev/a.txt", "test-00001-of-00002.txt", "validation.jsonl"]
    fill(data, *read, *left, ".git/config")
    (data / "b/loop").symlink_to(data)
    done = run(*tokenize(data, data / "validation.jsonl"))
    assert documents(data) == [name + "\n" for name in (*read, "validation.jsonl")]
    assert all(name in done.stderr for name in left)


@pytest.mark.parametrize(
    ("read", "left"),
    [
        (["wiki.train.txt"], ["wiki.valid.txt", "wiki.test.txt"]),
        (["train.md"], ["test.md", "README", "LICENSE"]),
        (["training_data/train.jsonl"], ["training_data/test.jsonl"]),
        (["train/a.jsonl", "train/the-turing-test.txt"], ["train/validation.jsonl"]),
        (["sunset.jsonl", "trainset.jsonl"], ["testset.jsonl", "holdout.jsonl"]),
    ],
)
def test_splits_are_known_by_their_names_at_any_level(data, read, left):
    fill(data, *read, *left)
    run(*tokenize(data))
    assert documents(data) == [name + "\n" for name in read]


def test_shards_inside_the_data_are_not_taken_for_it(data):
    fill(data, "a.txt")
    words = ["tokenize tiny-moe --data", data, "-o", data / "shards"]
    assert answer(*words) == answer(*words)


def test_more_files_than_a_command_line_holds(data):
    folder = data.joinpath(*["f" * 250] * 12)
    folder.mkdir(parents=True)
    fill(folder, *(f"{i}.txt" for i in range(2500)))
    assert answer(*tokenize(data))["documents"] == 2500


def test_a_column_may_be_named(data):
    write_lines(data / "a.jsonl", [{"text": "no", "body": "yes"}])
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([{"body": chat}]), data / "b.parquet")
    assert "b.parquet, row 1: it has 'body', but needs" in (message := refusal(*tokenize(data)))
    assert "--text-column" in message
    assert "it has 'text', 'body', but --text-column is 'Body'" in refusal(*tokenize(data, "--text-column Body"))
    run(*tokenize(data, "--text-column body"))
    assert documents(data) == ["yes\n", "user: a\nassistant: b\n"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.pdf", b"%PDF-", "of no kind that is read"),
        ("b/c.py", b"print()", "of no kind that is read"),
        ("b.jsonl.zst", pyarrow.compress(LINES, "zstd", asbytes=True)[:-9], "cannot read"),
        ("b.jsonl.xz", lzma.compress(LINES)[:-30], "cannot read"),
        ("b.parquet", b"PAR1\x15 cut short", "cannot read"),
        ("b.parquet", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("b.json", b'[{"text": "a"}, {"text": "b', "is not JSON"),
        ("b.json", b'[{"text": "a"}, 7]', "item 2 is 7"),
        ("b.csv", b"id,text\n1,a,b\n", "line 2 has 3 cells"),
        ("b.jsonl", json.dumps({"text": "日本語の文章" * 4}, ensure_ascii=False).encode("shift_jis"), "iconv"),
        ("b", b"\x7fELF" + bytes(range(32)) * 9, "not a text file"),
        ("b.jsonl", b'{"system": "a", "prompt": "b", "completion": "c"}', "it has 'system'"),
        ("b.jsonl", b'{"messages": [{"role": "Bob", "content": "a"}]}', "unknown role 'Bob'"),
        ("b.jsonl", b'{"messages": [{"role": "assistant", "content": "a", "weight": 0.5}]}', "must be 0 or 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_refused_by_name(data, name, content, cause):
    fill(data, "a.txt", name)
    (data / name).write_bytes(content)
    message = refusal(*tokenize(data))
    assert str(data / name) in message
    assert cause in message


def test_a_folder_of_shards_and_texts_or_of_tests_alone_is_refused(data):
    fill(data, "test.jsonl")
    assert "holds nothing else" in refusal(*tokenize(data))
    fill(data, "a.txt")
    write_shard(data / "b", [[1, 2]])
    assert "holds shards, such as" in refusal(*tokenize(data))
