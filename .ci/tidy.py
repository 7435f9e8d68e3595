"""Runs clang-tidy over a build's sources, and skips those that passed before with the very same inputs.

tidy.py BUILD_FOLDER
"""

import functools
import hashlib
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PASSED = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "caravan" / "clang-tidy"


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def dependencies(build: Path) -> dict[str, list[Path]]:
    """The files that went into each object, as the compiler reported them to Ninja."""
    by_object = {}
    for block in output_of("ninja", "-C", build, "-t", "deps").strip().split("\n\n"):
        heading, *files = block.splitlines()
        by_object[heading.split(": #deps")[0]] = [build / file.strip() for file in files]
    return by_object


def check(build: Path, entry: dict[str, str], inputs: list[Path], tool: str) -> bool:
    facts = [tool, entry["command"].replace(str(ROOT), ""), *sorted(map(digest, inputs))]
    stamp = PASSED / hashlib.sha256("\n".join(facts).encode()).hexdigest()
    if stamp.exists():
        return True
    # ATen's headers want OpenMP's, which are GCC's own here; no check needs them.
    command = ["clang-tidy", "--quiet", "-p", str(build), "--extra-arg=-fno-openmp", entry["file"]]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode == 0:
        stamp.touch()
    else:
        print(done.stdout or done.stderr, flush=True)
    return done.returncode == 0


def main(build: Path) -> int:
    PASSED.mkdir(parents=True, exist_ok=True)
    configs = [ROOT / ".clang-tidy", *ROOT.glob("src/**/.clang-tidy"), *ROOT.glob("tests/**/.clang-tidy")]
    tool = output_of("clang-tidy", "--version") + "".join(map(digest, [Path(__file__), *sorted(configs)]))
    inputs = dependencies(build)
    entries = json.loads((build / "compile_commands.json").read_text())

    def run(entry: dict[str, str]) -> bool:
        target = entry["command"].split(" -o ")[1].split(" -c ")[0]
        return check(build, entry, inputs[target], tool)

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(run, entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve()))
