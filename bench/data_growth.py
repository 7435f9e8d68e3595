"""CPU time and peak memory of `caravan tokenize`, for an input and for one ten times as large.

.venv/bin/python bench/data_growth.py MODEL_FOLDER

The folder needs a config, a tokenizer and a chat template. It exits with 1 if ten times the input takes over 15 times
the time, or a long line over 500 MB. "Net" leaves out the time of an input of one word, which is that of starting.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PROSE = " ".join((ROOT / "LICENSE").read_text().split())
MAX_RATIO = 15
MAX_BYTES = 500e6


def prose(characters: int) -> str:
    return (PROSE * (characters // len(PROSE) + 1))[:characters]


def write_files(folder: Path, count: int) -> None:
    for i in range(count):
        (folder / f"{i}.txt").write_text(f"{i} {PROSE[:200]}")


def write_line(folder: Path, characters: int) -> None:
    (folder / "a.jsonl").write_text(json.dumps({"text": prose(characters)}))


def write_turns(folder: Path, contents: list[str]) -> None:
    messages = [{"role": ("user", "assistant")[i % 2], "content": content} for i, content in enumerate(contents)]
    (folder / "a.jsonl").write_text(json.dumps({"messages": messages}))


def write_answer(folder: Path, characters: int) -> None:
    write_turns(folder, ["Recite it", prose(characters)])


def write_chat(folder: Path, messages: int) -> None:
    write_turns(folder, [f"{i} {PROSE[:200]}" for i in range(messages)])


def measure(model: str, write: Callable[[Path, int], None], size: int) -> tuple[float, int]:
    """User and system time of the program and its children, and the peak resident bytes of the largest."""
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        data.mkdir()
        write(data, size)
        words = [str(ROOT / "build/bin/caravan"), "tokenize", model, "--data", str(data), "-o", f"{scratch}/shards"]
        with subprocess.Popen(words, stdout=subprocess.DEVNULL) as child:
            _, status, usage = os.wait4(child.pid, 0)
        if status != 0:
            sys.exit("tokenizing failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = parser.parse_args().model
    start, _ = measure(model, write_chat, 2)
    print(f"Starting takes {start:.1f} s")
    print(f"{'':>32}  {'A tenth':>8}  {'All':>8}  {'Ratio':>5}  {'Net':>5}  {'Memory':>7}")
    passed = True
    for name, write, size in [
        ("files", write_files, 60_000),
        ("characters in a text", write_line, 20_000_000),
        ("characters in an answer", write_answer, 20_000_000),
        ("messages", write_chat, 2000),
        ("messages", write_chat, 4096),
    ]:
        (small, _), (large, peak) = measure(model, write, size // 10), measure(model, write, size)
        # Below a fifth of a second, the difference is noise.
        net = f"{(large - start) / (small - start):5.1f}" if small - start > 0.2 else f"{'-':>5}"
        label = f"{size:,} {name}"
        print(f"{label:>34}{small:8.1f} s{large:8.1f} s  {large / small:5.1f}  {net}  {peak / 1e6:4.0f} MB", flush=True)
        passed = passed and large / small <= MAX_RATIO and peak < MAX_BYTES
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
