"""Training and tokenizing from a Hugging Face id."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import corpora
import mock_hub
import oracle
import pytest
from driver import command, read_lines, refusal, run
from jobs import TEXT
from mock_hub import TOKEN, ask_library

ID = "acme/tiny"
SNAPSHOTS = Path("hf/hub/models--acme--tiny/snapshots")


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Two versions of a model with its tokenizer, the first in shards."""
    made = [tmp_path_factory.mktemp("model") for _ in range(2)]
    for seed, (folder, size) in enumerate(zip(made, ("100KB", "1GB"), strict=True)):
        oracle.make_model(seed, vocab_size=corpora.VOCABULARY).save_pretrained(folder, max_shard_size=size)
        corpora.make_tokenizer(folder)
    return made


def files_of(folder, *patterns):
    return {path.name: path.read_bytes() for pattern in patterns or "*" for path in folder.glob(pattern)}


@pytest.fixture
def job(any_cpu):
    flags = "--seq 32 --global-batch 2 --threads 1 --lr-schedule constant --warmup 0 --checkpoint-every 1 --pp 1"
    return ["--data", TEXT, "--cluster", any_cpu, flags]


def losses(out):
    return [line["loss"] for line in read_lines(f"{out}/metrics.jsonl")]


@pytest.mark.slow
def test_an_id_trains_as_its_folder_and_resumes_whatever_the_hub_does(hub, folders, job, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    needed = files_of(folders[0])
    first = hub.publish(ID, needed | {"pytorch_model.bin": b"", "consolidated.safetensors": b"", "README.md": b""})
    run("model", ID)
    done = run("train", ID, *job, "--out out --steps 1 --ranks 2")
    assert hub.downloads() == sorted(needed)
    assert (Path("out/final/tokenizer.json").read_bytes(), TOKEN in done.stderr) == (needed["tokenizer.json"], False)
    assert not any(TOKEN.encode() in path.read_bytes() for path in Path("out").rglob("*") if path.is_file())

    second = hub.publish(ID, files_of(folders[1]))
    run("train", ID, *job, "--out newer --steps 1")
    refusal("train", ID, *job, "--out out --steps 1 --fresh --tp 3")
    hub.requests.clear()
    run("train", ID, *job, "--out out --steps 2")
    assert hub.requests == []
    shutil.rmtree(SNAPSHOTS / first)
    run("train", ID, *job, "--out out --steps 3")
    assert ask_library(f"hf.try_to_load_from_cache({ID!r}, 'model.safetensors')").split("/")[-2] == second

    run("train", folders[0], *job, "--out local --steps 3")
    assert losses("out") == pytest.approx(losses("local"), rel=1e-5)


def test_the_ranks_of_a_launcher_ask_once(hub, folders, job):
    if not shutil.which("mpirun"):
        pytest.skip("there is no mpirun")
    hub.publish(ID, files_of(folders[1]))
    mpirun = "mpirun --allow-run-as-root --oversubscribe --mca btl self,vader --mca oob_tcp_if_include lo -n 2"
    subprocess.run([*mpirun.split(), *command("train", ID, *job, "--out out --steps 1")], timeout=300, check=True)
    asked = [(request.method, request.path) for request in hub.requests]
    assert asked.count(("HEAD", f"/{ID}/resolve/main/config.json")) == 2, "one for the commit, one in the download"
    assert hub.downloads() == sorted(files_of(folders[1]))


def test_offline_needs_every_shard_in_the_cache(hub, folders, job, monkeypatch):
    commit = hub.publish(ID, files_of(folders[0]))
    run("model", ID)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    words = ["train", ID, *job, "--out out --steps 1"]
    assert "the cache has no weights" in refusal(*words)
    shutil.copytree(folders[0], SNAPSHOTS / commit, dirs_exist_ok=True)
    last = max((SNAPSHOTS / commit).glob("*.safetensors"))
    last.rename("aside")
    assert last.name in refusal(*words)
    os.rename("aside", last)
    assert "from its stored weights" in run(*words).stderr


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"pytorch_model.bin": b""}, "does not read 'pytorch_model.bin'"),
        ({"model.safetensors.index.json": json.dumps({"weight_map": {"a": "../a.safetensors"}}).encode()}, "beside it"),
    ],
)
def test_weights_that_cannot_be_read_are_refused(hub, folders, job, files, words):
    hub.publish(ID, files_of(folders[0], "config.json") | files)
    assert words in refusal("train", ID, *job, "--out out --steps 1")


def test_gated_weights_are_explained_without_a_secret(hub, folders, job, monkeypatch):
    hub.publish(ID, files_of(folders[1]))
    monkeypatch.setenv("HF_ENDPOINT", hub.url.replace("//", f"//me:{TOKEN}@"))
    gate = (403, {"X-Error-Code": "GatedRepo", "X-Error-Message": TOKEN, "X-HF-Warning": TOKEN}, b"")
    hub.override = lambda request: gate if "safetensors" in request.path else None
    message = refusal("train", ID, *job, "--out out --steps 1")
    assert ("it is gated (403)" in message, TOKEN in message) == (True, False)


def test_a_repository_without_weights_says_so_and_takes_another_s_tokenizer(hub, folders, job, monkeypatch):
    hub.publish(ID, files_of(folders[0], "config.json"))
    hub.publish("acme/words", files_of(folders[0], "tokenizer*"))
    words = ["train", ID, *job, "--out out --tokenizer acme/words"]
    assert "has no weights, so the run starts from random ones" in run(*words, "--steps 1").stderr
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    run(*words, "--steps 2")
    assert Path("out/final/tokenizer.json").read_bytes() == (folders[0] / "tokenizer.json").read_bytes()


def test_an_adapter_names_the_id_and_keeps_every_template(hub, folders, job):
    template = "additional_chat_templates/rag.jinja"
    commit = hub.publish(ID, files_of(folders[1]) | {template: corpora.MARKED.encode()})
    run("train", ID, *job, "--out out --steps 1 --method lora")
    adapter = json.loads(Path("out/final/adapter_config.json").read_text())
    assert (adapter["base_model_name_or_path"], adapter["revision"]) == (ID, commit)
    assert Path("out/final", template).read_text() == corpora.MARKED


def test_a_start_from_scratch_fetches_no_weights(hub, folders, job):
    hub.publish(ID, files_of(folders[1]))
    run("train", ID, *job, "--out out --steps 1 --from-scratch")
    assert ("tokenizer.json" in hub.downloads(), "model.safetensors" in hub.downloads()) == (True, False)


def test_tokenize_fetches_no_weights_and_keeps_the_token_from_a_file_server(hub, folders, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.publish(ID, files_of(folders[0]))
    with mock_hub.serving() as storage:
        storage.commits = hub.commits
        moved = lambda path: (302, {"Location": storage.url + path}, b"")  # noqa: E731
        hub.override = lambda request: moved(request.path) if request.path.startswith("/content/") else None
        run("tokenize", ID, "--data", TEXT, "-o shards")
    assert {request.authorization for request in storage.requests} == {None}
    assert {request.authorization for request in hub.requests} == {f"Bearer {TOKEN}"}
    assert storage.downloads() == sorted(files_of(folders[0]).keys() - files_of(folders[0], "model*").keys())

    hub.stop()
    run("tokenize", folders[0], "--tokenizer", ID, "--data", TEXT, "-o again")
    assert files_of(Path("shards")) == files_of(Path("again"))
    ids = corpora.make_tokenizer(Path("words"))(TEXT.read_text()).input_ids
    assert [ids] == [found for found, _ in corpora.read_shards(Path("shards"))]
