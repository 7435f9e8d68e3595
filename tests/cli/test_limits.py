"""Files past a limit are refused, and the costliest within the limits are read, in 1 GiB of memory."""

import json
import random
import resource
import subprocess
from pathlib import Path

import pytest
from driver import command

JOB = "--gpus 8 --seq 64 --global-batch 8"
LLAMA = '{"model_type": "llama", "x": %s}'
READERS = {
    "config": "model",
    "cluster": f"estimate tiny-moe {JOB} --cluster",
    "profile": f"estimate tiny-moe {JOB} --cluster dgx-h100 --framework",
    "plan": "estimate --plan",
    "loads": "balance --ep 1",
    "log": "diagnose",
}


def run_capped(*words):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))

    return subprocess.run(command(*words), preexec_fn=cap, capture_output=True, text=True, timeout=300, check=False)


@pytest.fixture(scope="module", autouse=True)
def starts_under_the_cap():
    if "Sanitizer" in run_capped("--version").stderr:
        pytest.skip("a sanitizer needs more memory than the cap")


def capped_refusal(*words):
    done = run_capped(*words)
    assert done.returncode == 2, done.stderr
    assert len(done.stderr) < 1000
    return done.stderr


@pytest.mark.parametrize("reader", READERS)
def test_endless_and_huge_files_are_refused(tmp_path, reader):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(10**10)
    for path in (Path("/dev/zero"), tmp_path / "sparse"):
        assert "the limit" in capped_refusal(READERS[reader], path)
    # Seeded, since now and then random bytes start as UTF-16 does.
    with (tmp_path / "sparse").open("r+b") as file:
        file.write(random.Random(0).randbytes(1 << 20))
    assert "not a text file" in capped_refusal(READERS[reader], tmp_path / "sparse")


def config(**keys):
    return json.dumps({"model_type": "mixtral"} | keys)


PAST = {
    "brackets in JSON": ("config", lambda: "[" * 10**6, "nested more than 64"),
    "brackets in TOML": ("cluster", lambda: "a = " + "[" * 10**6, "nested more than 64"),
    "dotted keys in lists": ("cluster", lambda: ("a." * 1000 + "a = [\n{") * 120 + "}]" * 120, "nested more than 64"),
    "values": ("config", lambda: LLAMA % ("[" + "{}," * 10**7 + "0]"), "more than 4,000,000 values"),
    "tables": ("profile", lambda: "".join(f"a{i}.b.c = 1\n" for i in range(10**5)), "larger than 256 KiB"),
    "layers": ("config", lambda: config(num_hidden_layers=10**12), "from 1 to 2,048"),
    "experts": ("config", lambda: config(num_local_experts=10**30), "from 1 to 65,536"),
    "ranks": ("cluster", lambda: 'version = 1\nbase = "dgx-h100"\ngpus = 1e12', "from 1 to 1,048,576"),
    "cells": ("loads", lambda: "1\n" * 10**7, "more than 4,000,000 cells"),
    "a layer's name": ("loads", lambda: "expert," + "x" * 10**6 + "\n" + "0,1\n" * 300, "at most 256 characters"),
    "totals alone": ("loads", lambda: "expert" + ",sum" * 10**5 + "\n0,1" * 10**5, "has no loads"),
    "notes above a wide row": ("loads", lambda: "a,b\n" * 10**5 + "x," * 10**5, "names no expert"),
}


@pytest.mark.parametrize("case", PAST)
def test_past_a_limit(tmp_path, case):
    reader, content, words = PAST[case]
    (tmp_path / "file").write_text(content())
    assert words in capped_refusal(READERS[reader], tmp_path / "file")


def test_the_most_values_are_read_also_beside_a_comment(tmp_path):
    (tmp_path / "config.json").write_text(LLAMA % ("/* many */ [" + '{"":0},' * 1_990_000 + "0]"))
    done = run_capped("model --json", tmp_path)
    assert json.loads(done.stdout)["parameters"] == 6_738_415_616  # Llama 2 7B, whose sizes are the defaults
