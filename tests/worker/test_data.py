"""What `train` makes of each kind of data."""

import math
import os
import shlex
import shutil
import struct
import subprocess
import sys
import time
from pathlib import Path

import oracle
import pytest
import torch
from corpora import DTYPES, PROSE, VOCABULARY, encode_chat, make_chats, make_tokenizer, write_lines, write_shard
from driver import answer, command, read_lines, refusal, run
from jobs import ENDLESS, SHORT, TEXT, running_job

STEADY = "--lr 1e-3 --lr-schedule constant --warmup 0 --no-shuffle --threads 1"
SEQUENCES = [list(TEXT.read_bytes()[first : first + 100]) for first in range(0, TEXT.stat().st_size, 100)]


def losses(tmp_path):
    return [step["loss"] for step in read_lines(tmp_path / "out/metrics.jsonl")]


def make_pretrained(folder):
    model = oracle.make_model(model_type="llama", vocab_size=VOCABULARY, num_hidden_layers=2)
    model.save_pretrained(folder)
    return model, make_tokenizer(folder)


def test_shards_of_every_type_train_as_the_same_bytes_do(train, tmp_path):
    run(*train("tiny-moe", SHORT))
    expected = losses(tmp_path)
    (tmp_path / "shards").mkdir()
    for i, code in enumerate(DTYPES):
        write_shard(tmp_path / f"shards/part-{i}", SEQUENCES[20 * i : 20 * i + 20], code)
    write_shard(tmp_path / "whole", SEQUENCES)
    for name in ("shards", "whole"):
        run(*train("tiny-moe", SHORT, "--data", tmp_path / name, "--read-ahead 0"))
        assert losses(tmp_path) == expected


def overwrite(path, offset, form, value):
    with path.open("r+b") as file:
        file.seek(offset, os.SEEK_END if offset < 0 else os.SEEK_SET)
        file.write(struct.pack(form, value))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda idx, ids: os.truncate(idx, 20), "a.idx is cut short"),
        (lambda idx, ids: os.truncate(idx, 500), "a.idx is cut short"),
        (lambda idx, ids: os.truncate(ids, 500), "a.bin is cut short"),
        (lambda idx, ids: os.truncate(ids, 10**6), "a.bin has 1000000"),
        (lambda idx, ids: idx.unlink(), "a.idx is missing"),
        (lambda idx, ids: overwrite(idx, 0, "B", 0), "not a Megatron index"),
        (lambda idx, ids: overwrite(idx, 9, "<Q", 2), "has version 2"),
        (lambda idx, ids: overwrite(idx, 17, "B", 7), "dtype code 7"),
        (lambda idx, ids: overwrite(idx, 18, "<Q", 2**64 - 1), "18446744073709551615 sequences"),
        (lambda idx, ids: overwrite(idx, 34, "<i", -1), "negative length -1"),
        (lambda idx, ids: overwrite(idx, 34, "<i", 99), "sequence 1 starts at byte 400"),
        (lambda idx, ids: overwrite(idx, -8, "<q", 10**6), "starts with sequence 1000000"),
        (lambda idx, ids: overwrite(ids, -4, "<i", 256), "token id 256"),
        (lambda idx, ids: overwrite(ids, 8, "<i", -3), "token id -3 at token 2"),
        (lambda idx, ids: ids.with_suffix(".mask").write_bytes(b"\1"), "needs one for each"),
    ],
)
def test_a_damaged_shard_is_refused_before_any_work(train, tmp_path, damage, cause):
    write_shard(tmp_path / "a", SEQUENCES, code=4)
    damage(tmp_path / "a.idx", tmp_path / "a.bin")
    assert cause in refusal(*train("tiny-moe", SHORT, "--data", tmp_path / "a.bin"))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.zip", "unpack it"), ("a.tar.gz", "unpack it"), ("a.npy", "convert it"), ("a.bin.gz", "convert it")],
)
def test_archives_and_arrays_are_not_learnt_as_text(train, tmp_path, name, cause):
    assert cause in refusal(*train("tiny-moe", SHORT, "--data", Path(shutil.copy(TEXT, tmp_path / name))))


def test_a_completion_that_is_no_string_is_named(train, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"prompt": "1 + 2 =", "completion": 3}')
    assert "line 1: completion is 3" in refusal(*train("tiny-moe", SHORT, "--data", tmp_path / "a.jsonl"))


def test_a_lone_tokenizer_file_is_saved_with_the_model(train, tmp_path):
    make_pretrained(tmp_path / "model")
    lone = (tmp_path / "model/tokenizer.json").rename(tmp_path / "mine.json")
    run(*train(tmp_path / "model", SHORT, STEADY, "--tokenizer", lone))
    assert (tmp_path / "out/final/tokenizer.json").read_bytes() == lone.read_bytes()


def test_text_is_tokenized_once_for_all_ranks_and_for_a_resumed_run(train, tmp_path, monkeypatch):
    model, tokenizer = make_pretrained(tmp_path / "model")
    words = [word for word in train(tmp_path / "model", SHORT, STEADY) if word != "--fresh"]
    run(*words, "--ranks 2")
    batch = torch.tensor(tokenizer(PROSE).input_ids).unfold(0, 33, 32)[:4].contiguous()
    assert losses(tmp_path)[0] == pytest.approx(model(batch, labels=batch).loss.item(), abs=2e-5)

    monkeypatch.setenv("CARAVAN_PYTHON", str(tmp_path / "absent"))
    run(*words, "--steps 4")
    (shards,) = (tmp_path / "out/tokens").iterdir()
    run(*(shards if word == TEXT else word for word in words), "--steps 5")
    assert len(losses(tmp_path)) == 5
    for other in ("--validation 0.1", "--separate-documents"):
        assert "other --data" in refusal(*words, "--steps 6", other)


@pytest.mark.skipif(not shutil.which("mpirun"), reason="needs MPI")
def test_ranks_that_a_launcher_started_share_one_tokenizing(train, tmp_path):
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\necho started >>"$0.log"\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    data = write_lines(tmp_path / "a.jsonl", [{"text": line} for line in PROSE.splitlines()])
    launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"]
    words = command(*train("tiny-moe", SHORT, "--threads 1 --data", data))
    subprocess.run([*launcher, *words], check=True, timeout=300, env=os.environ | {"CARAVAN_PYTHON": str(python)})
    assert (tmp_path / "python.log").read_text() == "started\n"


@pytest.mark.parametrize("layout", ["", "--ranks 4 --pp 2 --micro-batch 2"])
def test_packed_chats_train_as_they_do_one_by_one_in_transformers(train, tmp_path, device, layout):
    model, tokenizer = make_pretrained(tmp_path / "model")
    chats = make_chats(40)
    data = write_lines(tmp_path / "chats.jsonl", [{"messages": chat} for chat in chats])
    job = "--steps 3 --seq 128 --global-batch 4 --weight-decay 0 --data"
    run(*train(tmp_path / "model", job, data, STEADY, layout, *device.flags()))

    sequences = [[]]
    for ids, mask in (encode_chat(tokenizer, chat) for chat in chats):
        if sum(len(other) for other, _ in sequences[-1]) + len(ids) > 129:
            sequences.append([])
        sequences[-1].append((ids, mask))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-3, betas=(0.9, 0.95), weight_decay=0)
    for i, step in enumerate(read_lines(tmp_path / "out/metrics.jsonl")):
        each = []
        for ids, mask in (map(torch.tensor, chat) for sequence in sequences[4 * i : 4 * i + 4] for chat in sequence):
            logits = model(ids[None, :-1]).logits[0]
            each.append(torch.nn.functional.cross_entropy(logits, ids[1:], reduction="none")[mask[1:] == 1])
        loss = torch.cat(each).mean()
        optimizer.zero_grad()
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        assert (step["loss"], step["grad_norm"]) == pytest.approx((loss.item(), norm.item()), abs=2e-4)


def test_a_batch_without_an_answer_has_no_loss(train, tmp_path):
    data = write_lines(tmp_path / "a.jsonl", [{"prompt": PROSE[:300], "completion": "Yes"}])
    done = run(*train("tiny-moe", "--epochs 1 --seq 32 --global-batch 4 --no-shuffle --data", data))
    assert "1 conversation longer than --seq 32" in done.stderr
    assert [loss > 0 for loss in losses(tmp_path)] == [False, False, True]


def test_epochs_count_the_samples_that_are_trained_on(train, tmp_path):
    (tmp_path / "a.txt").write_text(PROSE[: 20 * 16 + 1])
    words = train("tiny-moe", "--seq 16 --global-batch 4 --data", tmp_path / "a.txt")
    answer(*words, "--epochs 1.5 --validation 25%")
    assert len(losses(tmp_path)) == math.ceil(1.5 * 15 / 4)
    assert "either --steps or --epochs" in refusal(*words)
    assert "either --steps or --epochs" in refusal(*words, "--steps 1 --epochs 1")
    assert "--validation is '1.5'" in refusal(*words, "--steps 1 --validation 1.5")
    assert "cannot read absent.txt" in refusal(*words, "--steps 1 --validation absent.txt")


def test_several_paths_and_a_folder_train_as_their_texts_do_without_those_held_out(train, tmp_path):
    parts = {"a.txt": PROSE[:200], "b/c.md": PROSE[200:300], "held.txt": PROSE[300:400], "test.txt": PROSE[400:500]}
    parts = {name: text.strip() + "\n" for name, text in parts.items()}
    (tmp_path / "data/b").mkdir(parents=True)
    for name, text in parts.items():
        (tmp_path / "data" / name).write_text(text)
    (tmp_path / "whole.txt").write_text(parts["a.txt"] + parts["b/c.md"])
    write_shard(tmp_path / "second", [list(parts["b/c.md"].encode())])

    def losses_on(*flags):
        run(*train("tiny-moe", "--epochs 1 --seq 8 --global-batch 4", STEADY, *flags))
        return [step["loss"] for step in read_lines(tmp_path / "out/metrics.jsonl") if "loss" in step]

    expected = losses_on("--data", tmp_path / "whole.txt")
    assert losses_on("--data", tmp_path / "data/a.txt", "--data", tmp_path / "second") == expected
    assert losses_on("--data", tmp_path / "data", "--validation", tmp_path / "data/b/../held.txt") == expected


def test_a_run_counts_its_data_at_the_start(train, tmp_path):
    pairs = write_lines(tmp_path / "a.jsonl", [{"prompt": "ab", "completion": "c"}] * 50)
    write_shard(tmp_path / "b", SEQUENCES[:3])
    done = run(*train("tiny-moe", SHORT, "--data", pairs, tmp_path / "b"))
    assert "Data: 2 files, 53 documents, 500 tokens, 400 of them with a loss" in done.stderr


def test_shards_of_another_tokenizer_are_refused_unless_it_is_named(train, tmp_path):
    _, tokenizer = make_pretrained(tmp_path / "model")
    make_tokenizer(tmp_path / "other", kind="pieces")
    tokenizer.chat_template = "{{ messages }}"
    tokenizer.save_pretrained(tmp_path / "same")
    for name in ("other", "same"):
        run(
            "tokenize",
            tmp_path / "model",
            "--tokenizer",
            tmp_path / name,
            "--data",
            TEXT,
            "-o",
            tmp_path / f"of-{name}",
        )
    words = train(tmp_path / "model", SHORT, STEADY, "--data")
    assert "another tokenizer" in refusal(*words, tmp_path / "of-same", tmp_path / "of-other")
    run(*words, tmp_path / "of-same")
    run(*words, tmp_path / "of-other", "--tokenizer", tmp_path / "other")


def test_a_large_vocabulary_is_not_trained_on_bytes_unasked(train, tmp_path):
    oracle.make_model(model_type="llama", vocab_size=30_000, num_hidden_layers=1).config.save_pretrained(tmp_path)
    words = train(tmp_path / "config.json", SHORT)
    assert "--tokenizer bytes" in refusal(*words)
    run(*words, "--tokenizer bytes")


def test_data_that_is_rewritten_ends_the_run_and_data_that_is_touched_does_not(train, tmp_path):
    data, metrics = Path(shutil.copy(TEXT, tmp_path)), tmp_path / "out/metrics.jsonl"
    with running_job(train("tiny-moe", ENDLESS, "--data", data), metrics) as (job, _):
        data.touch()
        steps = metrics.read_text().count("\n")
        while metrics.read_text().count("\n") < steps + 8:
            assert job.poll() is None
            time.sleep(0.01)
        overwrite(data, 100, "B", 1)
        assert f"{data} changed during the run" in job.communicate(timeout=120)[1]
        assert job.returncode == 1


def test_a_resumed_run_keeps_the_tokens_that_the_first_release_made(train, tmp_path, monkeypatch):
    data = write_lines(tmp_path / "a.jsonl", [{"text": "one two three"}] * 20)
    words = [word for word in train("tiny-moe", SHORT, "--data", data) if word != "--fresh"]
    run(*words)
    (shards,) = (tmp_path / "out/tokens").iterdir()
    shards.rename(shards.with_name("22148ca49832d329"))  # what 0.1.0 calls the shards of this file
    monkeypatch.setenv("CARAVAN_PYTHON", str(tmp_path / "absent"))
    run(*words, "--steps 4")
    assert "CARAVAN_PYTHON" in run(*words, "--fresh", code=1).stderr
