"""Context parallelism gives the run that one rank makes."""

import json

import pytest
import recent
from driver import answer
from jobs import TEXT
from recent import assert_same_run, caravan


@pytest.fixture
def documents(tmp_path):
    path = tmp_path / "documents.jsonl"
    lines = [line.strip()[: 3 + 5 * (i % 7)] for i, line in enumerate(TEXT.read_text().splitlines()) if line.strip()]
    path.write_text("".join(json.dumps({"text": line}) + "\n" for line in lines))
    return path


@pytest.mark.parametrize(
    ("name", "keys", "layout"),
    [
        ("gpt_oss", {}, "--ranks 4 --cp 4 --ep 4 --micro-batch 2"),
        ("qwen3_next", {"num_nextn_predict_layers": 1}, "--ranks 4 --cp 2 --pp 2 --ep 2 --micro-batch 2"),
        ("deepseek_v3", {"num_nextn_predict_layers": 2}, "--ranks 4 --cp 2 --ep 4 --zero 3 --recompute full"),
        ("mixtral", {"attention_dropout": 0.2}, "--ranks 4 --cp 2 --tp 2"),
    ],
)
def test_with_packed_documents_windows_and_balancing(tmp_path, device, documents, name, keys, layout):
    (tmp_path / "model.json").write_text(json.dumps(recent.config(name, **keys)))

    def steps(out, more):
        flags = "--steps 4 --separate-documents --aux-loss 0.3 --router-z-loss 0.01 --validation 10%"
        return caravan(tmp_path / "model.json", tmp_path / out, flags, *device.flags(), more, data=[documents])

    alone, spread = steps("alone", "--micro-batch 8"), steps("spread", layout)
    assert_same_run(spread, alone, rel=1e-4)
    recent.assert_follows(spread, alone, ["aux_loss"], rel=1e-4)
    assert spread[-1]["validation_loss"] == pytest.approx(alone[-1]["validation_loss"], rel=1e-5)


def test_linear_attention_starts_anew_with_each_document(tmp_path, any_cpu):
    model = recent.save(tmp_path / "model", "qwen3_5_text")
    texts = ["The first one", "and a second", "third"]
    (tmp_path / "texts.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    shards = tmp_path / "shards"
    tokens = answer("tokenize", tmp_path / "model", "--data", tmp_path / "texts.jsonl", "-o", shards)["tokens"]
    ending = b"\n" * ((tokens - sum(map(len, texts))) // len(texts))
    rows = [recent.torch.tensor([list(text.encode() + ending)]) for text in texts]
    total = sum(recent.plain_loss(model, row)[0].item() * (row.numel() - 1) for row in rows)
    result = answer(
        "evaluate", tmp_path / "model", "--data", shards, "--separate-documents --seq", tokens - 1, "--cluster", any_cpu
    )
    assert result["tokens"] == tokens - len(texts)
    assert result["loss"] == pytest.approx(total / result["tokens"], rel=1e-5)


def test_the_planner_takes_it_for_sequences_that_need_it():
    job = "plan qwen3-30b-a3b --cluster dgx-h100 --gpus 32 --seq 512k --global-batch 8 --framework caravan --top 1"
    assert answer(job)["plans"][0]["layout"]["cp"] > 1
