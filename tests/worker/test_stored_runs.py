"""The checkpoint in tests/stored/ resumes, and the shards and the plan there train."""

import json
import shutil

import pytest
from corpora import write_shard
from driver import ROOT, answer, read_lines, run

STORED = ROOT / "tests/stored"
RUN = STORED / "checkpoint"
JOB = "--seq 8 --global-batch 4 --lr 0.03 --lr-schedule constant --warmup 0 --bias-rate 0.01 --threads 1"
#: The words in capitals have a loss.
CHATS = [
    "<user> where is the well <end> <assistant> FAR EAST <END>",
    "<user> how many camels <end> <assistant> NINE <END> <user> thanks <end> <assistant> GO EAST <END>",
    "<user> is the well far <end> <assistant> THE WELL IS FAR <END>",
]


def losses(out):
    return {str(step["step"]): step["loss"] for step in read_lines(out / "metrics.jsonl")}


def starts(out):
    return json.loads((out / "run.json").read_text())["starts"]


def assert_goes_on_as_it_did(out):
    assert losses(out) == pytest.approx(json.loads((RUN / "losses.json").read_text()), rel=2e-5)


@pytest.fixture
def resume(tmp_path, any_cpu):
    shutil.copytree(RUN / "checkpoints", tmp_path / "checkpoints")
    return ["train", RUN / "config.json", "--data", RUN / "text.txt", "--out", tmp_path, "--cluster", any_cpu]


@pytest.mark.parametrize("layout", ["--ranks 1", "--ranks 2 --ep 2 --zero 1"])
def test_version_1_resumes_with_the_losses_of_its_own_run(resume, tmp_path, layout):
    assert answer("checkpoint verify", tmp_path)["checkpoints"][0]["status"] == "pass"
    run(*resume, JOB, layout, "--steps 6")
    assert_goes_on_as_it_did(tmp_path)


def test_a_resume_keeps_the_record_and_inherits_its_settings(resume, tmp_path):
    shutil.copy(RUN / "run.json", tmp_path)
    run(*resume)
    assert_goes_on_as_it_did(tmp_path)
    first, second = starts(tmp_path)
    assert [first] == starts(RUN)
    assert second["settings"]["layout"].pop("shard_degree") == 0  # a later setting
    assert {key: second["settings"][key] for key in first["settings"]} == first["settings"]
    assert (second["first_step"], second["data_fingerprint"]) == (3, first["data_fingerprint"])


@pytest.mark.parametrize(("job", "out"), [("config.json --data text.txt", "full"), ("base --data tokens.bin", "lora")])
def test_a_run_of_the_release_goes_on_as_it_did_under_the_release(tmp_path, monkeypatch, job, out):
    monkeypatch.chdir(shutil.copytree(STORED / "runs", tmp_path / "runs"))
    run("train", job, "--out", out, "--steps 5")
    expected = json.loads((STORED / "runs/losses.json").read_text())[out]
    assert losses(tmp_path / "runs" / out) == pytest.approx(expected, rel=2e-5)
    assert starts(tmp_path / "runs" / out)[:1] == starts(STORED / "runs" / out)
    assert starts(tmp_path / "runs" / out)[1]["first_step"] == 3


def test_a_stored_command_is_read_however_it_was_spelt(resume, tmp_path):
    held = [shutil.copy(RUN / "text.txt", tmp_path / name) for name in ("a.txt", "b.txt", "c.txt")]
    (first,) = starts(RUN)
    more = ["--lr=2e-2", "--validation", *held[:2], "--no-overlap", "--timeout", "1h", "--validation", held[2]]
    unsaved = first | {"first_step": 3, "command": [*first["command"], *map(str, more)]}
    (tmp_path / "run.json").write_text(json.dumps({"version": 1, "starts": [first, unsaved]}))
    run(*resume, "--ranks 1 --steps 3")
    stored = starts(tmp_path)[-1]["inheritable"]
    assert [stored[key] for key in ("lr", "overlap", "timeout_s")] == [0.02, False, 3600]
    assert stored["validation"] == [str(path) for path in held]


@pytest.fixture
def epoch(train, tmp_path):
    """Each step's loss, which depends on every token, on its mask and on where documents end."""

    def over(data, *flags):
        one_pass = "--epochs 1 --global-batch 1 --no-shuffle --separate-documents --threads 1"
        run(*train(RUN / "config.json", "--data", data, one_pass, *flags))
        return losses(tmp_path / "out")

    return over


def test_shards_give_a_text_that_spans_two_of_them(epoch, tmp_path):
    write_shard(tmp_path / "expected", [list((RUN / "text.txt").read_bytes() * 12)])
    flags = "--tokenizer bytes --seq 121"  # 11 of these make all of the 1,332 tokens
    found = epoch(STORED / "shards/text", flags)
    assert len(found) == 11
    assert found == epoch(tmp_path / "expected.bin", flags)


def test_shards_give_chats_with_their_masks_and_know_their_tokenizer(epoch, tmp_path):
    ids = json.loads((STORED / "tokenizer/tokenizer.json").read_text())["model"]["vocab"]
    write_shard(tmp_path / "expected", [[ids[word] for word in chat.lower().split()] for chat in CHATS])
    (tmp_path / "expected.mask").write_bytes(bytes(word.isupper() for chat in CHATS for word in chat.split()))
    flags = ["--seq 16 --tokenizer", STORED / "tokenizer"]
    found = epoch(STORED / "shards/chats", *flags)
    assert len(found) == len(CHATS)
    assert found == epoch(tmp_path / "expected.bin", *flags)


def test_a_plan_for_the_trainer_is_run_as_planned(train, tmp_path):
    path = STORED / "plans/trainer.json"
    run(*train("tiny-moe", "--plan", path, "--ranks 2 --threads 1 --steps 1"))
    plan, settings = json.loads(path.read_text()), starts(tmp_path / "out")[0]["settings"]
    assert {key: settings["layout"][key] for key in plan["layout"]} == plan["layout"]
    assert (settings["seq"], settings["global_batch"]) == (plan["job"]["seq"], plan["job"]["global_batch"])
