"""The Python API with a program that fails or is interrupted."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import caravan
from caravan._api import process


@pytest.fixture
def double(tmp_path, monkeypatch):
    """Puts a shell script in the program's place."""

    def install(script):
        path = tmp_path / "double"
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setattr(process, "program", lambda: path)

    return install


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ('echo "caravan: progress is $CARAVAN_PROGRESS" >&2; exit 1', "^progress is off$"),
        ("kill -KILL $$", "signal 9"),
        ("echo half an answer", "exited with 0, without an answer"),
    ],
)
def test_a_failure_is_an_error(double, script, message):
    double(script)
    with pytest.raises(caravan.RunError, match=message):
        caravan.model("tiny-moe")


def test_a_missing_program_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(process, "program", lambda: tmp_path / "absent")
    with pytest.raises(caravan.RunError, match=r"cannot start.*absent"):
        caravan.model("tiny-moe")


def test_an_interrupt_ends_the_program_and_leaves_no_file(double, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # The program waits for its standard output to be read, which shows that Python is waiting for it.
    double('echo $$ "$2" > started; head -c 1000000 /dev/zero; kill -INT $PPID; exec sleep 600')
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            caravan.model({})
    finally:
        signal.signal(signal.SIGINT, before)
    pid, config = Path("started").read_text().split(maxsplit=1)
    assert not Path(config).parent.exists()
    with pytest.raises(ProcessLookupError):
        os.kill(int(pid), 0)


def test_an_interrupted_program_interrupts_its_thread(double):
    double("exit 130")
    with ThreadPoolExecutor() as threads:
        assert isinstance(threads.submit(caravan.model, "tiny-moe").exception(), KeyboardInterrupt)
