"""Runs the program. A call shares nothing with another, so threads may make them at once."""

import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from caravan._api.errors import InputError, RunError
from caravan._api.records import Json
from caravan._program import program

_FAILED = 1
_BAD_INPUT = 2
_NOTHING_FITS = 3


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="caravan-") as folder:
        yield Path(folder)


def _execute(words: list[str]) -> "subprocess.CompletedProcess[bytes]":
    environment = {**os.environ, "CARAVAN_PROGRESS": "off", "NO_COLOR": "1"}
    try:
        child = subprocess.Popen(
            [program(), *words],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
        )
    except OSError as error:
        raise RunError(f"cannot start the caravan program: {error}") from error
    with child:
        try:
            output, said = child.communicate()
        finally:
            # After an interrupt, subprocess.run would not wait for the end.
            child.kill()
            child.wait()
    done = subprocess.CompletedProcess(words, child.returncode, output, said)
    # Python raises this in the main thread alone, but the terminal interrupts every thread's program.
    if done.returncode in (-signal.SIGINT, 128 + signal.SIGINT):
        raise KeyboardInterrupt
    return done


def _messages(said: str) -> list[str]:
    return [message.strip() for message in re.split(r"^caravan: ", said, flags=re.MULTILINE) if message.strip()]


def _failure(command: str, code: int, messages: list[str]) -> Exception:
    if code in (_FAILED, _BAD_INPUT) and messages:
        return (InputError if code == _BAD_INPUT else RunError)("\n".join(messages))
    end = f"was ended by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"
    return RunError("\n".join([f"caravan {command} {end}, without an answer", *messages]))


def run_json(words: list[str], scratch: Path) -> tuple[Json, bool, list[str]]:
    """Gives the answer, whether anything fits, and the messages, which name files in `scratch` without it."""
    done = _execute([*words, "--json"])
    messages = _messages(done.stderr.decode(errors="replace").replace(f"{scratch}{os.sep}", ""))
    if done.returncode not in (0, _NOTHING_FITS):
        raise _failure(words[0], done.returncode, messages)
    try:
        return json.loads(done.stdout), done.returncode == 0, messages
    except ValueError:
        raise _failure(words[0], done.returncode, messages) from None


def version() -> str:
    done = _execute(["--version"])
    if done.returncode != 0:
        raise _failure("--version", done.returncode, _messages(done.stderr.decode(errors="replace")))
    return done.stdout.decode().split()[1]
