"""Runs the built program as a user would."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
CARAVAN = Path(os.environ.get("CARAVAN", ROOT / "build/bin/caravan")).resolve()
SHARED = ROOT.parent / "shared"
DEADLINE = int(os.environ.get("CARAVAN_TEST_TIMEOUT", "300"))

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside sample files are not beside the checkout")


def command(*words):
    """Text is split at spaces; paths and numbers stay whole."""
    return [
        str(CARAVAN),
        *(part for word in words for part in (word.split() if isinstance(word, str) else [str(word)])),
    ]


def run(*words, code=0):
    done = subprocess.run(command(*words), capture_output=True, text=True, timeout=DEADLINE, check=False)
    assert done.returncode in (code if isinstance(code, tuple) else (code,)), done.stdout + done.stderr
    return done


def answer(*words, code=0):
    return json.loads(run(*words, "--json", code=code).stdout)


def refusal(*words):
    done = run(*words, code=2)
    assert done.stdout == ""
    return done.stderr


def read_lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]
