"""Hugging Face ids as MODEL, with huggingface_hub as the oracle for the cache and the environment."""

import base64
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import mock_hub
import pytest
from driver import ROOT, answer, command, refusal, run
from mock_hub import TOKEN, ask_library
from plans import TWO_CPUS, cpu_cluster, export, save

ID = "acme/Tiny-1.5"
CACHED = "hf/hub/models--acme--Tiny-1.5"
BEARER = f"Bearer {TOKEN}"


def config(layers=4, preset="tiny-moe"):
    fields = json.loads((ROOT / f"presets/models/{preset}.json").read_text())
    return {"config.json": json.dumps(fields | {"num_hidden_layers": layers}).encode()}


def layers(model=ID):
    return int(run("model", model).stdout.split(" layers")[0].split()[-1])


def tree(folder):
    files = [path for path in Path(folder).rglob("*") if not path.is_dir() and "trees" not in path.parts]
    return {str(path): os.readlink(path) if path.is_symlink() else path.read_bytes() for path in files}


@pytest.mark.parametrize("revision", ["main", "refs/pr/7", "v1+#é"])
def test_the_cache_is_as_the_library_writes_it(hub, monkeypatch, revision):
    hub.publish(ID, config(), revision)
    ask_library(f"hf.hf_hub_download({ID!r}, 'config.json', revision={revision!r})")
    theirs, asked = tree(CACHED), hub.requests[0].path
    hub.requests.clear()
    with monkeypatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        assert layers(f"{ID}@{revision}") == 4
    assert hub.requests == []

    shutil.rmtree("hf")
    assert answer("model", f"{ID}@{revision}") | {"name": "tiny-moe"} == answer("model tiny-moe")
    assert (tree(CACHED), hub.requests[0].path) == (theirs, asked)


def test_many_writers_leave_a_sound_cache(hub):
    hub.publish(ID, config())
    jobs = [subprocess.Popen(command("model", ID), stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) for _ in range(8)]
    assert {(job.communicate()[1], job.returncode) for job in jobs} == {(b"", 0)}
    assert len(tree(CACHED)) == 3
    assert ask_library("[hf.scan_cache_dir().warnings, [r.nb_files for r in hf.scan_cache_dir().repos]]") == [[], [1]]


def test_a_branch_is_followed_and_a_commit_needs_no_hub(hub, monkeypatch):
    first = hub.publish(ID, config(2))
    assert layers() == 2
    hub.publish(ID, config(3))
    assert layers() == 3
    hub.requests.clear()
    assert layers(f"{ID}@{first}") == 2
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert (layers(), hub.requests) == (3, [])


def test_planning_does_not_hide_cached_weights_from_offline_programs(hub):
    first = hub.publish(ID, config(2))
    layers()
    Path(CACHED, "snapshots", first, "model.safetensors").touch()
    hub.publish(ID, config(3))
    assert layers() == 3
    assert first in ask_library(f"hf.try_to_load_from_cache({ID!r}, 'model.safetensors')")


@pytest.mark.parametrize("headers", [{}, {"X-Repo-Commit": "../../../out"}, {"ETag": "../../../out"}])
def test_a_careless_mirror_serves_and_writes_only_in_the_cache(hub, monkeypatch, headers):
    for count in (2, 3):
        named = {"X-Repo-Commit": str(count) * 40} if "ETag" in headers else {}
        reply = (200, named | headers, config(count)["config.json"])
        hub.override = lambda _, reply=reply: reply
        assert layers() == count
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert layers() == 3
    assert all(path.startswith("hf/") and "out" not in path for path in tree("."))


def test_a_mirror_may_name_the_commit_to_head_alone(hub):
    named = {"X-Repo-Commit": "7" * 40, "ETag": '"' + "8" * 40 + '"'}
    hub.override = lambda request: (200, named if request.method == "HEAD" else {}, config(3)["config.json"])
    assert layers() == 3
    assert any(path.endswith(f"snapshots/{'7' * 40}/config.json") for path in tree("."))


def test_a_cache_that_cannot_be_written_is_a_warning(hub):
    hub.publish(ID, config())
    Path("hf").mkdir()
    Path("hf/hub").touch()
    Path("hf/assets").touch()
    assert "is not cached" in run("model", ID).stderr


@pytest.mark.parametrize(
    "variables",
    [
        {"HF_HOME": None, "XDG_CACHE_HOME": None, "HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "1"},
        {"HF_HOME": None, "XDG_CACHE_HOME": "~/xdg", "HF_TOKEN": " \n", "HF_HUB_OFFLINE": "2"},
        {"HF_HOME": "$HOME/${PART}/$UNSET", "HF_TOKEN": "", "HUGGING_FACE_HUB_TOKEN": "older"},
        {"HF_HUB_CACHE": "~/a", "HUGGINGFACE_HUB_CACHE": "b", "HF_TOKEN": " new\r\n", "HUGGING_FACE_HUB_TOKEN": "x"},
        {"HUGGINGFACE_HUB_CACHE": "b", "HF_TOKEN_PATH": "~/secret"},
        {"HF_TOKEN": "unused", "HF_HUB_DISABLE_IMPLICIT_TOKEN": "Yes"},
    ],
)
def test_the_environment_is_read_as_the_library_reads_it(hub, tmp_path, monkeypatch, variables):
    hub.publish(ID, config())
    for path in ("secret", "hf/token", "xdg/huggingface/token", ".cache/huggingface/token"):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(f"in-{path}\n")
    for name, value in ({"HOME": str(tmp_path), "PART": "p", "HF_ENDPOINT": hub.url + "//"} | variables).items():
        monkeypatch.delenv(name) if value is None else monkeypatch.setenv(name, value)
    layers()
    sent = {request.authorization for request in hub.requests}
    header = "hf.utils.build_hf_headers().get('authorization')"
    cached, expected = ask_library(f"[hf.try_to_load_from_cache({ID!r}, 'config.json'), {header}]")
    assert (Path(cached).read_bytes(), sent) == (config()["config.json"], {expected})


@pytest.mark.parametrize(("name", "value"), [("HF_HUB_OFFLINE", "oN"), ("TRANSFORMERS_OFFLINE", "true")])
def test_offline_asks_nothing(hub, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    message = refusal("model Qwen/Qwen3-8B")
    assert all(words in message for words in (name, "not in the cache", "The preset qwen3-8b"))
    assert hub.requests == []


@pytest.mark.parametrize(
    ("status", "code", "token", "exit_code", "words"),
    [
        (401, "GatedRepo", "", 2, "accept its terms"),
        (403, "GatedRepo", TOKEN, 2, "check that the token in HF_TOKEN"),
        (401, "RepoNotFound", "", 2, "misspelt, or if it is private or gated, set HF_TOKEN"),
        (404, "RepoNotFound", TOKEN, 2, "misspelt"),
        (404, "", "", 2, "not found"),
        (401, "", TOKEN, 2, "refuses the token in HF_TOKEN"),
        (403, "", TOKEN, 2, "forbids"),
        (429, "", TOKEN, 1, "try again later"),
        (503, "", TOKEN, 1, "answered 503"),
        (200, "", TOKEN, 1, "not a JSON object"),
    ],
)
def test_a_failure_is_explained_and_a_cached_copy_serves(hub, monkeypatch, status, code, token, exit_code, words):
    hub.publish(ID, config())
    layers()
    monkeypatch.setenv("HF_TOKEN", token)
    hub.override = lambda _: (status, {"X-Error-Code": code, "X-Error-Message": TOKEN}, TOKEN.encode())
    for model, expected in (("acme/other", exit_code), (ID, 0)):
        done = run("model", model, code=expected)
        assert words in done.stderr
        assert TOKEN not in done.stdout + done.stderr
    assert not Path("hf/hub/models--acme--other").exists()


def test_a_missing_revision_or_config_is_named(hub):
    hub.publish(ID, {"model.gguf": b""})
    assert "no branch, tag or commit 'v9'" in refusal("model", f"{ID}@v9")
    assert "has no config.json" in refusal("model", ID)


def test_a_hub_that_is_down_or_stalls_leaves_the_cache(hub, monkeypatch):
    hub.publish(ID, config())
    layers()
    monkeypatch.setenv("HF_HUB_ETAG_TIMEOUT", "1")
    monkeypatch.setenv("HF_HUB_DOWNLOAD_TIMEOUT", "1")
    over = threading.Event()
    hub.override = lambda _: over.wait() and None
    assert "Timeout" in run("model", ID).stderr
    over.set()
    hub.stop()
    assert "the cached copy" in run("model", ID).stderr
    assert "no answer came" in run("model acme/other", code=1).stderr


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ((200, {}, itertools.repeat(b" " * 65536)), "larger than 32 MiB"),
        ((200, {"Content-Length": 99}, [b"{}"]), "no answer came"),
        ((302, {"Location": "/again"}, b""), "TooManyRedirects"),
        ((302, {"Location": f"file://{ROOT}/presets/models/tiny-moe.json"}, b""), "no answer came"),
    ],
)
def test_an_answer_without_an_end_is_given_up(hub, reply, words):
    hub.override = lambda _: reply
    assert words in run("model", ID, code=1).stderr
    assert tree(".") == {}


@pytest.mark.parametrize("place", ["relative", "same", "other port", "other host", "other port, no scheme"])
def test_the_token_stays_with_the_endpoint(hub, monkeypatch, place):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    with mock_hub.serving() as other:
        start = {
            "relative": "",
            "same": hub.url,
            "other port": other.url,
            "other host": hub.url.replace("127.0.0.1", "localhost"),
            "other port, no scheme": other.url.removeprefix("http:"),
        }[place]
        moves = {f"/{ID}/resolve/main/config.json": f"{start}/moved", "/moved": f"{hub.url}/back"}
        other.requests = hub.requests
        hub.override = other.override = lambda request: (
            (302, {"Location": moves[request.path]}, b"")
            if request.path in moves
            else (200, {}, config()["config.json"])
        )
        assert layers() == 4
    assert {(request.path, request.authorization) for request in hub.requests if request.path != "/back"} == {
        (f"/{ID}/resolve/main/config.json", BEARER),
        ("/moved", None if "other" in place else BEARER),
    }


def test_no_secret_is_printed_saved_or_on_a_command_line(hub, tmp_path, monkeypatch):
    hub.publish(ID, config(preset="qwen3-8b"))
    Path("python").write_text(f'#!/bin/sh\necho "$@" >> arguments\nexec {sys.executable} "$@"\n')
    Path("python").chmod(0o755)
    monkeypatch.setenv("CARAVAN_PYTHON", f"{tmp_path}/python")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    printed = [run("estimate", ID, "--cluster dgx-h100 --gpus 8 --json -o plan.json --html page.html")]
    printed += [run("export plan.json --to", target) for target in ("trl", "slurm")]
    monkeypatch.setenv("HF_ENDPOINT", hub.url.replace("//", f"//me:{TOKEN}@"))
    printed += [run("model", ID), run("model acme/other", code=2)]
    assert hub.requests[-1].authorization == "Basic " + base64.b64encode(f"me:{TOKEN}".encode()).decode()
    monkeypatch.setenv("HF_ENDPOINT", f"me:{TOKEN}@127.0.0.1")
    printed.append(run("model acme/other", code=2))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    monkeypatch.setenv("HF_TOKEN", f"{TOKEN}\x1b")
    printed.append(run("model acme/other", code=2))
    assert "arguments" in tree(".")
    assert TOKEN not in repr(tree(".")) + "".join(done.stdout + done.stderr for done in printed)


@pytest.mark.parametrize(
    "model",
    [
        *("models/foo.json", "models/foo.TOML", "./x/y", "./x", "../x", "/x/y", "~/x", "a/b/c", "a/b/", "here/x", "x"),
        *("a/..", "a/b..c", "a--b/c", "a/b.git", "a/-b", "a/é", "a/b?c", "a/b c", "a/" + "b" * 97),
        *("hf.co/gpt2/tree/main", "hf.co/datasets/a/b", "hf.co/collections/a/b", "hf.co/a/b/tree/%2E%2E", "hf.co/a/"),
        *("a/b@", "a/b@..", "a/b@../../x", "a/b@/x", "a/b@x//y", "a/b@x/.", "a/b@x y", "a/b@x\ny"),
    ],
)
def test_a_path_or_a_bad_id_never_reaches_the_network(hub, model):
    Path("here").mkdir()
    done = subprocess.run([*command("model"), model], capture_output=True, text=True, check=False)
    assert (done.returncode, hub.requests, tree(".")) == (2, [], {})
    assert "no such file" in done.stderr


@pytest.mark.parametrize(
    ("address", "meant"),
    [
        (f"https://huggingface.co/{ID}", ID),
        (f"hf.co/{ID}/?library=transformers", ID),
        (f"https://huggingface.co/{ID}/blob/main/config.json", ID),
        (f"https://www.huggingface.co/{ID}.git", ID),
        (f"https://huggingface.co/{ID}/tree/v2", f"{ID}@v2"),
        (f"https://huggingface.co/{ID}/raw/v2/config.json", f"{ID}@v2"),
        (f"hf.co/{ID}@v2", f"{ID}@v2"),
        (f"hf.co/{ID}/commit/{'a' * 40}", f"{ID}@{'a' * 40}"),
        (f"hf.co/{ID}/tree/refs%2Fpr%2F3", f"{ID}@refs/pr/3"),
        (f"hf.co/{ID}/resolve/refs/pr/3/config.json", f"{ID}@refs/pr/3"),
    ],
)
def test_a_pasted_address_is_answered_with_its_id(hub, address, meant):
    assert refusal("model", address).endswith(f"write its id: {meant}\n")
    Path("text.txt").write_text("camels")
    assert refusal("tokenize tiny-moe --data text.txt -o shards --tokenizer", address).endswith(f"id: {meant}\n")
    assert hub.requests == []


def test_a_python_without_the_library_is_told_what_to_install(hub, monkeypatch):
    Path("python").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    Path("python").chmod(0o755)
    monkeypatch.setenv("CARAVAN_PYTHON", os.path.abspath("python"))
    assert "-m pip install huggingface_hub" in run("model", ID, code=1).stderr
    assert "no such file" in refusal("model python/typo")


def test_a_parent_that_ignores_its_children_does_not_stop_a_download(hub):
    hub.publish(ID, config(3))
    subprocess.run(["env", "--ignore-signal=CHLD", *command("model", ID)], check=True)


def test_a_local_folder_wins_and_a_revision_asks_for_the_hub(hub):
    hub.publish(ID, config(3))
    Path("acme").mkdir()
    assert f"write {ID}@main" in refusal("model", ID)
    Path(ID).mkdir()
    Path(ID, "config.json").write_bytes(config(2)["config.json"])
    assert (layers(), hub.requests) == (2, [])
    assert (layers(f"{ID}@main"), layers()) == (3, 2)


@pytest.mark.parametrize(
    "words",
    [
        "plan MODEL --cluster dgx-h100 --gpus 1 --global-batch 8",
        "inference MODEL --cluster dgx-h100 --context 128",
        "diagnose --model MODEL --cluster dgx-h100 --gpus 8 --seq 128 --global-batch 8 --step-time 1s",
        f"rent MODEL --teacher MODEL --offers {ROOT}/examples/dearer_gpu.csv --tokens 1M --global-batch 8 --top 1",
    ],
)
def test_each_command_answers_as_for_the_same_config_and_asks_once(hub, words):
    hub.publish(ID, config())
    texts = [run(words.replace("MODEL", model), "--json").stdout for model in (ID, "tiny-moe")]
    by_id, by_preset = (re.sub(r'"age_s": [\d.]+', "", text) for text in texts)
    assert by_id.replace(ID, "tiny-moe") == by_preset
    assert hub.downloads() == ["config.json"]


def test_a_saved_plan_needs_neither_hub_nor_cache_and_its_exports_name_the_id(hub, tmp_path):
    hub.publish(ID, config(preset="qwen3-8b"), "v2")
    slurm = export(tmp_path, "slurm", f"{ID}@v2 --cluster", cpu_cluster(tmp_path), job=TWO_CPUS)
    assert f"train $'{ID}@v2' --plan" in slurm["text"]
    assert not any("random weights" in note for note in slurm["notes"])
    plan = save(tmp_path, f"{ID}@v2")
    hub.requests.clear()
    shutil.rmtree("hf")
    assert answer("estimate --plan", plan)["model"] == f"{ID}@v2"
    assert f'MODEL = "{ID}"\nREVISION = "v2"\n' in run("export", plan, "--to trl").stdout
    assert "./assets/hf/Tiny-1.5" in run("export", plan, "--to torchtitan").stdout
    assert hub.requests == []
